// Package importer copies buckets in from another S3 store, keeping each
// version's id, place in its key's order, Last-Modified, ETag and parts.
//
// It has no record of its own: a run compares the two sides and copies what is
// missing, so the same run resumes, catches up and verifies. Content is checked
// against its ETag before it is committed. The source is only read, and is not
// trusted: what it says is bounded, and it cannot redirect a request.
//
// A run is no snapshot. What the source takes meanwhile may wait for the next.
package importer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

const (
	// DefaultParallel is how many keys are copied at once.
	DefaultParallel = 16
	maxParallel     = 256
	// maxAttempts spans about three seconds of back-off.
	maxAttempts = 7
)

// Config is what a service needs of its node.
type Config struct {
	Doer   op.Doer
	Bodies op.Bodies
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	TLS    *tls.Config
	Now    func() time.Time
}

// Service runs imports. It is safe for concurrent use.
type Service struct {
	cfg Config
	// busy has the names of the buckets that are being imported.
	busy sync.Map
}

// New returns a service.
func New(cfg Config) *Service { return &Service{cfg: cfg} }

// Check finds the mistakes in options that need no network.
func Check(o client.ImportOptions) error {
	// No message quotes the URL, which may have a password in it.
	switch u, err := url.Parse(o.URL); {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return errors.New("the source is not a URL such as https://minio.example.com:9000")
	case u.User != nil:
		return errors.New("the source's key does not go in its URL: set TARN_PEER_ACCESS_KEY and TARN_PEER_SECRET_KEY")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "":
		return errors.New("the source's URL takes no path: name buckets with --bucket")
	case o.Parallel < 0 || o.Parallel > maxParallel:
		return fmt.Errorf("from 1 to %d keys can be copied at once", maxParallel)
	case o.Buckets != nil && len(o.Buckets) == 0:
		return errors.New("the list of buckets is empty; to copy them all, leave it out")
	case slices.ContainsFunc(o.Buckets, func(name string) bool { return name == "" || strings.Contains(name, "/") }):
		return errors.New("a bucket is named alone, without s3:// or a prefix")
	}
	return nil
}

// Import copies on behalf of actor. It returns an error only if it could not
// start or was stopped; all else goes to note, one call at a time.
func (s *Service) Import(
	ctx context.Context, actor *change.Actor, o client.ImportOptions, progress func(client.Progress), note func(client.ImportNote) error,
) (client.ImportResult, error) {
	if err := Check(o); err != nil {
		return client.ImportResult{}, refusal.New(refusal.InvalidArgument, "%v", err)
	}
	o.Parallel = cmp.Or(o.Parallel, DefaultParallel)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	src := newSource(s.cfg, o)
	defer src.close()

	names := slices.Compact(slices.Sorted(slices.Values(o.Buckets)))
	if len(names) == 0 {
		var err error
		if names, err = src.buckets(ctx); err != nil {
			return client.ImportResult{}, refusal.New(refusal.InvalidArgument, "the source's buckets cannot be listed: %v", err)
		}
	}
	t := &tally{progress: progress, send: note, stop: stop}
	for _, name := range names {
		b := &bucket{name: name, options: o, src: src, here: target{s.cfg, &op.Caller{Server: true, Actor: actor}, name}, tally: t}
		// Two runs would interleave the versions of a key.
		err := errors.New("another import is at work on this bucket")
		if _, taken := s.busy.LoadOrStore(name, true); !taken {
			err = b.run(ctx)
			s.busy.Delete(name)
		}
		if ctx.Err() != nil {
			return t.result, context.Cause(ctx)
		} else if err != nil {
			b.fail(version{}, err)
		}
		t.result.Buckets++
	}
	return t.result, nil
}

// tally gathers what the workers have to say.
type tally struct {
	progress func(client.Progress)
	send     func(client.ImportNote) error
	stop     context.CancelCauseFunc

	mu     sync.Mutex
	result client.ImportResult
}

func (t *tally) count(add func(r *client.ImportResult)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	add(&t.result)
	r := t.result
	t.progress(client.Progress{Stage: "importing", Done: r.Copied + r.Updated + r.Unchanged, Unit: "versions"})
}

func (t *tally) note(n client.ImportNote) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.Failed {
		t.result.Failed++
	}
	if err := t.send(n); err != nil {
		t.stop(err)
	}
}

// passingError marks a fault that another attempt may not meet.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

func isPassing(err error) bool {
	_, marked := errors.AsType[passingError](err)
	return marked || slices.Contains([]refusal.Code{refusal.OutcomeUnknown, refusal.ServiceUnavailable, refusal.SlowDown}, refusal.CodeOf(err))
}

func retry[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	var backoff feed.Backoff
	for n := 1; ; n++ {
		value, err := attempt()
		if n == maxAttempts || !isPassing(err) || backoff.Wait(ctx) != nil {
			return value, err
		}
	}
}
