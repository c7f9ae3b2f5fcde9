package zkcoord

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/wake"
)

var errDisconnected = errors.New("the connection was lost")

// session is one connection, and all that is valid only as long as it is.
type session struct {
	conn           *zk.Conn
	ctx            context.Context
	end            context.CancelCauseFunc
	facts, present *mirror
	work           wake.Bell
	announced      []byte
	// reshaping keeps this node's proposals that make or delete facts from
	// failing each other's check of the directory.
	reshaping sync.Mutex

	mu        sync.Mutex
	refreshed chan struct{} // closed by the next refresh to start, when it ends
}

// serve runs a session with one server, and returns why it ended.
func (s *Store) serve(server string) error {
	session, err := s.connect(server)
	if err != nil {
		return err
	}
	session.end(s.follow(session))
	return context.Cause(session.ctx)
}

func (s *Store) connect(server string) (*session, error) {
	dialling, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	socket, err := s.cfg.Dial(dialling, "tcp", server)
	if err != nil {
		return nil, err
	}
	root := s.cfg.Address.Path + "/" + s.cfg.Site.String()
	session := &session{facts: newMirror(root + "/facts"), present: newMirror(root + "/present"), work: s.work, refreshed: make(chan struct{})}
	session.ctx, session.end = context.WithCancelCause(s.ctx)
	greeting := time.AfterFunc(patience, func() { session.end(errTimeout) })
	once := &oneSocket{socket: socket, server: server}
	session.conn, _, err = zk.Connect([]string{server}, s.cfg.SessionTimeout,
		zk.WithHostProvider(once), zk.WithDialer(once.dial), zk.WithLogInfo(false),
		zk.WithLogger(slog.NewLogLogger(s.cfg.Logger.Handler(), slog.LevelDebug)),
		zk.WithEventCallback(func(e zk.Event) {
			if e.State == zk.StateHasSession {
				greeting.Stop()
			}
			session.note(e)
		}))
	if err != nil {
		session.end(err)
		return nil, errors.Join(err, socket.Close())
	}
	s.tasks.Go(func() {
		<-session.ctx.Done()
		session.conn.Close()
		_ = socket.Close() // The client may have closed it already.
	})
	return session, nil
}

// note runs in the client's reader, before it reads the next reply.
func (s *session) note(e zk.Event) {
	if e.Type != zk.EventSession {
		s.facts.note(e.Path)
		s.present.note(e.Path)
		s.work.Ring()
	} else if e.State == zk.StateDisconnected || e.State == zk.StateExpired {
		s.end(errDisconnected)
	}
}

// follow keeps the mirrors, the learner and this node's presence current.
func (s *Store) follow(session *session) error {
	if err := session.makeTree(); err != nil {
		return err
	}
	for first := true; ; first = false {
		session.mu.Lock()
		refreshed := session.refreshed
		session.refreshed = make(chan struct{})
		session.mu.Unlock()
		if err := s.refresh(session, first); err != nil {
			return err
		}
		close(refreshed)
		if first {
			s.setSession(session, nil)
		}
		select {
		case <-s.work:
		case <-session.ctx.Done():
			return nil
		}
	}
}

func (s *Store) refresh(session *session, first bool) error {
	s.mu.Lock()
	own := s.own
	s.mu.Unlock()
	if err := session.announce(own); err != nil {
		return fmt.Errorf("announcing this node: %w", err)
	}
	if _, err := session.present.refresh(session.conn); err != nil {
		return fmt.Errorf("reading %s: %w", session.present.dir, err)
	}
	n, err := session.facts.refresh(session.conn)
	if err != nil {
		return fmt.Errorf("reading %s: %w", session.facts.dir, err)
	}
	a := coord.Agreement{Put: toFacts(n.written)}
	for _, name := range n.removed {
		if key, ok := toKey(name); ok {
			a.Delete = append(a.Delete, key)
		}
	}
	// A site fact may be the sign that a lost tree has been rebuilt.
	if first || slices.ContainsFunc(a.Put, func(f coord.Fact) bool { return f.Kind == coord.KindSite }) {
		s.learned.Replace(toFacts(session.facts.list("")))
	} else {
		s.learned.Update(a)
	}
	return nil
}

// awaitRefresh returns once the mirrors and the learner show all that any reply
// before the call reflected.
func (s *session) awaitRefresh(ctx context.Context) error {
	s.mu.Lock()
	refreshed := s.refreshed
	s.mu.Unlock()
	s.work.Ring()
	select {
	case <-refreshed:
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *session) makeTree() error {
	// This server may trail the last one, and the learner must not go back.
	if _, err := s.conn.Sync("/"); err != nil {
		return err
	}
	for _, dir := range []string{s.facts.dir, s.present.dir} {
		for i, c := range dir + "/" {
			if i == 0 || c != '/' {
				continue
			}
			// Asking first spares the need for a right to write above the path.
			exists, _, err := s.conn.Exists(dir[:i])
			if err == nil && !exists {
				_, err = s.conn.Create(dir[:i], nil, 0, zk.WorldACL(zk.PermAll))
			}
			if err != nil && !errors.Is(err, zk.ErrNodeExists) {
				return fmt.Errorf("making %s: %w", dir[:i], err)
			}
		}
	}
	return nil
}

func (s *session) announce(p coord.Presence) error {
	data, err := json.Marshal(presenceData{p.Leads})
	if err != nil || bytes.Equal(data, s.announced) {
		return err
	}
	path := s.present.path(p.Node.String())
	if s.announced != nil {
		_, err = s.conn.Set(path, data, anyVersion)
	} else {
		// The znode of an earlier session is replaced without a gap.
		create := &zk.CreateRequest{Path: path, Data: data, Acl: zk.WorldACL(zk.PermAll), Flags: zk.FlagEphemeral}
		if _, err = s.conn.Multi(&zk.DeleteRequest{Path: path, Version: anyVersion}, create); errors.Is(err, zk.ErrNoNode) {
			_, err = s.conn.Multi(create)
		}
	}
	s.announced = data
	return err
}

// oneSocket gives the client one connection and keeps it from making another.
type oneSocket struct {
	socket net.Conn
	server string
	used   bool
}

func (o *oneSocket) Init([]string) error  { return nil }
func (o *oneSocket) Connected()           {}
func (o *oneSocket) Len() int             { return 1 }
func (o *oneSocket) Next() (string, bool) { return o.server, o.used }

func (o *oneSocket) dial(string, string, time.Duration) (net.Conn, error) {
	if o.used {
		return nil, errDisconnected
	}
	o.used = true
	return o.socket, nil
}
