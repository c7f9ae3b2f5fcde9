version: "2"

run:
  timeout: 15m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    errcheck:
      exclude-functions:
        # Where these write to a file or a connection, its Flush or Close is checked.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      disabled-checks: [appendAssign, ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    reassign:
      patterns: [".*"] # no package changes another's variables
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
    sloglint:
      no-global: all # a logger is always passed in

    # Imports point one way. Each layer's rule denies the layers above it.
    depguard:
      rules:
        zookeeper:
          files: [$all, "!**/zkcoord/**"]
          deny:
            - { pkg: github.com/go-zookeeper/zk, desc: only zkcoord knows ZooKeeper }
        raft:
          files: [$all, "!**/internal/group/**"]
          deny:
            - { pkg: go.etcd.io/raft, desc: only group knows Raft }
        test-tools:
          files: [$all, "!$test", "!**/internal/testkit/**", "!**/*test/**"]
          deny:
            - { pkg: testing, desc: test code stays out of the binary }
            - { pkg: github.com/tarn-store/tarn/internal/testkit, desc: test code stays out of the binary }
        below-node:
          files: ["**/internal/**", "!$test", "!**/internal/node/**", "!**/internal/demo/**", "!**/*test/**"]
          deny:
            - { pkg: github.com/tarn-store/tarn/internal/node$, desc: "node wires the parts, and none of them knows it" }
            - { pkg: github.com/tarn-store/tarn$, desc: the root package is above everything }
        readers-of-changes:
          files:
            - "!$test"
            - "**/internal/{events,peer,archive,backup,restore,rewind,lifecycle,check,dump}/**"
          deny:
            - &s3api { pkg: github.com/tarn-store/tarn/internal/s3api, desc: HTTP is above this layer }
            - &admin { pkg: github.com/tarn-store/tarn/internal/admin, desc: HTTP is above this layer }
            - &console { pkg: github.com/tarn-store/tarn/internal/console, desc: HTTP is above this layer }
        cursors-and-placement:
          files:
            - "!$test"
            - "**/internal/{feed,retention,placement}/**"
          deny:
            - *s3api
            - *admin
            - *console
            - &events { pkg: github.com/tarn-store/tarn/internal/events, desc: readers of changes are above this layer }
            - &peer { pkg: github.com/tarn-store/tarn/internal/peer, desc: readers of changes are above this layer }
            - &backup { pkg: github.com/tarn-store/tarn/internal/backup, desc: readers of changes are above this layer }
            - &rewind { pkg: github.com/tarn-store/tarn/internal/rewind, desc: readers of changes are above this layer }
            - &lifecycle { pkg: github.com/tarn-store/tarn/internal/lifecycle, desc: readers of changes are above this layer }
            - &check { pkg: github.com/tarn-store/tarn/internal/check$, desc: readers of changes are above this layer }
        routing:
          files:
            - "!$test"
            - "**/internal/{router,blobsync}/**"
          deny:
            - *s3api
            - *admin
            - *console
            - *events
            - *peer
            - *backup
            - *rewind
            - *lifecycle
            - *check
            - &feed { pkg: github.com/tarn-store/tarn/internal/feed, desc: cursors are above this layer }
            - &retention { pkg: github.com/tarn-store/tarn/internal/retention, desc: retention is above this layer }
            - &placement { pkg: github.com/tarn-store/tarn/internal/placement, desc: placement is above this layer }
        semantics-and-consensus:
          files:
            - "!$test"
            - "**/internal/{store,coord,replica,group,transport}/**"
          deny:
            - *s3api
            - *admin
            - *console
            - *events
            - *peer
            - *backup
            - *rewind
            - *lifecycle
            - *check
            - *feed
            - *retention
            - *placement
            - { pkg: github.com/tarn-store/tarn/internal/router, desc: routing is above this layer }
            - { pkg: github.com/tarn-store/tarn/internal/blobsync, desc: routing is above this layer }
        files-and-tables:
          list-mode: lax
          files:
            - "!$test"
            - "**/internal/{journal,image,state,blob}/**"
          deny:
            - { pkg: github.com/tarn-store/tarn/, desc: "files and tables know only records, the disk and each other" }
            - { pkg: net/http, desc: files and tables know no network }
          allow:
            - github.com/tarn-store/tarn/internal/change
            - github.com/tarn-store/tarn/internal/disk
            - github.com/tarn-store/tarn/internal/ids
            - github.com/tarn-store/tarn/internal/image
            - github.com/tarn-store/tarn/internal/journal
            - github.com/tarn-store/tarn/internal/merge
            - github.com/tarn-store/tarn/internal/op
            - github.com/tarn-store/tarn/internal/refusal
            - github.com/tarn-store/tarn/internal/wake
        records-and-rules:
          list-mode: lax
          files:
            - "!$test"
            - "**/internal/{access,change,ids,merge,op,policy,refusal,seal,sigv4,units}/**"
          deny:
            - { pkg: github.com/tarn-store/tarn/, desc: records and rules know only each other }
          allow:
            - github.com/tarn-store/tarn/internal/access
            - github.com/tarn-store/tarn/internal/change
            - github.com/tarn-store/tarn/internal/checksum
            - github.com/tarn-store/tarn/internal/ids
            - github.com/tarn-store/tarn/internal/op
            - github.com/tarn-store/tarn/internal/policy
            - github.com/tarn-store/tarn/internal/refusal
            - github.com/tarn-store/tarn/internal/sigv4

  exclusions:
    generated: strict
    rules:
      # Closing what was only read cannot lose anything.
      - { linters: [errcheck], source: '\.Body\.Close\(\)' }
      - { linters: [bodyclose], path: '_test\.go$' }

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
