// Package zkcoord serves coord from ZooKeeper.
//
//	PATH/<site id>/facts/<kind>:<name>   a fact; both parts are escaped as in a URL's query
//	PATH/<site id>/present/<node id>     ephemeral: a node's presence
//
// A site sees only the tree under its own id, so another site's looks empty. A
// fact's version is the zxid of its last write. Each node watches every znode,
// so a write costs each node one read, however many facts there are.
//
// A session is never resumed: after any disconnection the next starts afresh and
// reads all again. Expiry, a missed watch and a replaced ensemble are thereby
// one case, and the common one. The client speaks neither TLS nor SASL, and its
// znodes are open to whoever can reach the ensemble.
package zkcoord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/coord/learned"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/wake"
)

const (
	defaultSessionTimeout = 6 * time.Second
	// patience bounds a call, and the opening of a session.
	patience       = 3 * time.Second
	reconnectPause = 200 * time.Millisecond
)

var (
	errClosed  = errors.New("this node is stopping")
	errTimeout = fmt.Errorf("ZooKeeper did not answer within %s", patience)
)

// Config is what a node opens the store with.
type Config struct {
	Address Address
	Site    ids.Site
	Self    ids.Node
	// FS and File are where the learned facts are kept.
	FS   disk.FS
	File string
	// SessionTimeout is how long a dead node stays present; zero for 6 s.
	SessionTimeout time.Duration
	// Dial opens a connection; nil for the real network.
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Logger *slog.Logger
}

// Store is one node's client.
type Store struct {
	coord.Learner
	cfg     Config
	learned *learned.Facts
	// work is rung when the session has something to read or to announce.
	work wake.Bell

	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	onSession wake.Signal
	mu        sync.Mutex
	session   *session // nil unless it has read the tree
	failure   error    // of the last session
	own       coord.Presence
}

var _ coord.Store = (*Store)(nil)

// Open returns at once, knowing the facts in its file, and keeps connecting in
// the background.
func Open(cfg Config) *Store {
	cfg.SessionTimeout = cmp.Or(cfg.SessionTimeout, defaultSessionTimeout)
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	facts := learned.Open(cfg.FS, cfg.File, cfg.Logger)
	s := &Store{Learner: facts, cfg: cfg, learned: facts, work: wake.NewBell(), own: coord.Presence{Node: cfg.Self}}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.tasks.Go(s.run)
	return s
}

// Close ends the session, and with it this node's presence.
func (s *Store) Close() error {
	s.stop(errClosed)
	s.tasks.Wait()
	return s.learned.Close()
}

func (s *Store) run() {
	servers := s.cfg.Address.Servers
	// Starting by node id spreads the nodes over the ensemble.
	for turn := uint(s.cfg.Self >> 1); ; turn++ {
		server := servers[turn%uint(len(servers))]
		s.setSession(nil, fmt.Errorf("ZooKeeper at %s: %w", server, s.serve(server)))
		if wake.Sleep(s.ctx, reconnectPause) != nil {
			return
		}
	}
}

func (s *Store) setSession(session *session, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ctx.Err() != nil:
	case failure != nil && s.failure == nil:
		s.cfg.Logger.Warn("the coordination store is unavailable; going on with the facts last learned", "error", failure)
	case failure == nil && s.failure != nil:
		s.cfg.Logger.Info("the coordination store is available again")
	}
	s.session, s.failure = session, failure
	s.onSession.Notify()
}

func (s *Store) awaitSession(ctx context.Context) (*session, error) {
	for {
		changed := s.onSession.C()
		s.mu.Lock()
		session, failure := s.session, s.failure
		s.mu.Unlock()
		if session != nil && session.ctx.Err() == nil {
			return session, nil
		}
		select {
		case <-changed:
		case <-s.ctx.Done():
			return nil, errClosed
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), failure)
		}
	}
}

// call runs do in a session. The client takes no context, so do is left behind
// if it takes too long; it ends with the session at the latest.
func (s *Store) call(ctx context.Context, do func(context.Context, *session) error) (*session, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errTimeout)
	defer cancel()
	session, err := s.awaitSession(ctx)
	if err == nil {
		result := make(chan error, 1)
		go func() { result <- do(ctx, session) }()
		select {
		case err = <-result:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil && !errors.Is(err, coord.ErrConflict) && !errors.Is(err, coord.ErrTooLarge) {
		err = fmt.Errorf("%w: %w", coord.ErrUnavailable, err)
	}
	return session, err
}

// current returns a mirror that shows every agreement made before the call.
func (s *Store) current(ctx context.Context) (*mirror, error) {
	session, err := s.call(ctx, func(ctx context.Context, session *session) error {
		if _, err := session.conn.Sync(session.facts.dir); err != nil {
			return err
		}
		return session.awaitRefresh(ctx)
	})
	if err != nil {
		return nil, err
	}
	return session.facts, nil
}

// Get implements coord.Reader.
func (s *Store) Get(ctx context.Context, key coord.Key) (coord.Fact, error) {
	facts, err := s.current(ctx)
	if err != nil {
		return coord.Fact{}, err
	}
	z := facts.get(znodeName(key))
	return coord.Fact{Key: key, Value: z.data, Version: coord.Version(z.zxid)}, nil
}

// List implements coord.Reader.
func (s *Store) List(ctx context.Context, kind coord.Kind) ([]coord.Fact, error) {
	facts, err := s.current(ctx)
	if err != nil {
		return nil, err
	}
	return toFacts(facts.list(znodeName(coord.Key{Kind: kind}))), nil
}

// Propose implements coord.Proposer.
func (s *Store) Propose(ctx context.Context, a coord.Agreement) error {
	if err := a.Check(); err != nil {
		return err
	}
	a = detach(a)
	_, err := s.call(ctx, func(ctx context.Context, session *session) error {
		err := session.propose(ctx, a)
		if err != nil && !errors.Is(err, coord.ErrConflict) {
			return err
		}
		refreshErr := session.awaitRefresh(ctx)
		return cmp.Or(err, refreshErr)
	})
	return err
}

// Announce implements coord.Roll.
func (s *Store) Announce(p coord.Presence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.own.Leads = maps.Clone(p.Leads)
	s.work.Ring()
}

// Present implements coord.Roll.
func (s *Store) Present() []coord.Presence {
	s.mu.Lock()
	session, present := s.session, []coord.Presence{s.own}
	s.mu.Unlock()
	if session != nil {
		for _, z := range session.present.list("") {
			if p, ok := toPresence(z); ok && p.Node != s.cfg.Self {
				present = append(present, p)
			}
		}
	}
	slices.SortFunc(present, func(a, b coord.Presence) int { return cmp.Compare(a.Node, b.Node) })
	return present
}
