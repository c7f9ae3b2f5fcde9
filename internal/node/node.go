// Package node is one running Tarn: it opens the data directory, builds every
// part, hands each what it needs, and stops them in the reverse order. It is
// the only package that knows them all, and has no logic of its own.
package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/ballast"
	"github.com/tarn-store/tarn/internal/blobsync"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/httpd"
	"github.com/tarn-store/tarn/internal/keyring"
	"github.com/tarn-store/tarn/internal/metrics"
	"github.com/tarn-store/tarn/internal/peer"
	"github.com/tarn-store/tarn/internal/placement"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/retention"
	"github.com/tarn-store/tarn/internal/router"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/transport"
	"github.com/tarn-store/tarn/listener"
)

// Config is the operator's settings and the world that the node runs in. What
// is left zero of the latter is the real one.
type Config struct {
	config.Config

	FS     disk.FS
	Now    func() time.Time
	Bind   func(network, address string) (net.Listener, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Logger *slog.Logger
	// Tick is Raft's unit of time.
	Tick time.Duration
	// Sinks has listener drivers besides the built-in ones, by URL scheme.
	Sinks map[string]listener.Driver
}

// Node is safe for concurrent use once Start has returned.
type Node struct {
	cfg         Config
	log         *slog.Logger
	id          site.Identity
	madeRootKey bool
	// declared is closed once the buckets and keys in the settings exist.
	declared chan struct{}

	server    *httpd.Server
	registry  *prometheus.Registry
	nodes     site.Directory
	transport *transport.Transport
	host      *replica.Host
	coord     coord.Store
	locator   *router.Locator
	blobs     *blobsync.Service
	space     *retention.Space
	ballast   *ballast.FS
	router    *router.Router
	keys      *keyring.Keyring
	feeds     feedParts
	peers     *peer.Service
	placement *placement.Service

	// areas are the admin API's routes, as the parts add them.
	areas []admin.Area
	admin *admin.Server

	// closers undo the steps of Start, last first.
	closers []func() error
	close   func() error
	failed  context.Context
	fail    context.CancelCauseFunc
}

// Start returns a node that is serving. In a cluster it may still be waiting
// for the others. The context bounds only the start.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	cfg.setDefaults()
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	n := &Node{cfg: cfg, log: cfg.Logger, registry: metrics.NewRegistry(), declared: make(chan struct{})}
	n.failed, n.fail = context.WithCancelCause(context.Background())
	n.close = sync.OnceValue(func() (err error) {
		for _, closer := range slices.Backward(n.closers) {
			err = errors.Join(err, closer())
		}
		return err
	})
	n.ballast = ballast.New(cfg.FS, cfg.Data, n.log)
	n.cfg.FS = n.ballast
	for _, step := range []func(context.Context) error{
		n.lock,
		n.listen,
		n.identify,
		n.openGroups,
		n.openCoord,
		n.checkGroups,
		n.finishRecovery,
		n.openStore,
		n.openFeeds,
		n.openPeers,
		n.runFeeds,
		n.openRewind,
		n.openBackup,
		n.openCluster,
		n.runLifecycle,
		n.openImport,
		n.openStatus,
		n.serve,
		n.finishFirstStart,
		n.forgetRestored,
		n.layBallast,
		n.keepRegistered,
		n.stepDownFirst,
		n.applyDeclared,
	} {
		if err := step(ctx); err != nil {
			_ = n.close() // The first error is the one to act on.
			return nil, err
		}
	}
	return n, nil
}

func (c *Config) setDefaults() {
	if c.FS == nil {
		c.FS = disk.OS()
	}
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Dial == nil {
		c.Dial = (&net.Dialer{Timeout: 5 * time.Second}).DialContext
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
}

// onClose has Close call f before it undoes anything that was done earlier.
func (n *Node) onClose(f func() error) { n.closers = append(n.closers, f) }

// background runs work until Close comes back to this point, and waits for it there.
func (n *Node) background(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	n.onClose(func() error {
		cancel()
		running.Wait()
		return nil
	})
}

// Close stops the node cleanly. It can be called again, and after a failure.
func (n *Node) Close() error { return n.close() }

// Failed is closed when the node cannot go on, as after a failed sync. The
// owner should then report Err and Close it.
func (n *Node) Failed() <-chan struct{} { return n.failed.Done() }

// Err says why the node has failed, or nil.
func (n *Node) Err() error { return context.Cause(n.failed) }

// URL is where clients on this machine reach S3.
func (n *Node) URL() string { return n.server.URL() }

// AdminURL is where clients on this machine reach /_tarn/.
func (n *Node) AdminURL() string { return n.server.AdminURL() }

// Identity says which node of which site this is.
func (n *Node) Identity() site.Identity { return n.id }

// RootKey returns the root key, and whether this start made it.
func (n *Node) RootKey() (key config.Credentials, made bool) { return n.cfg.RootKey, n.madeRootKey }

// Router serves requests without HTTP, for tests and benchmarks.
func (n *Node) Router() *router.Router { return n.router }

// Replicas gives tests this node's groups.
func (n *Node) Replicas() *replica.Host { return n.host }

// AdminRoutes lists the admin API, for the test that tries each route.
func (n *Node) AdminRoutes() []admin.Route { return n.admin.Routes() }
