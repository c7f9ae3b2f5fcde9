package router

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/transport"
)

const (
	methodLocate = "router/locate"
	// trustFor is how long another node's word is used before it is asked again.
	trustFor   = 2 * time.Second
	askTimeout = 300 * time.Millisecond
)

// Locator finds the leader and members of any group. For one that this node
// does not follow it asks the other nodes, and not the coordination store, so
// that requests never depend on that.
type Locator struct {
	host  *replica.Host
	net   *transport.Transport
	nodes *site.Directory

	asking singleflight.Group
	mu     sync.Mutex
	heard  map[string]location
}

type location struct {
	Leader  ids.Replica   `json:"leader"`
	Term    uint64        `json:"term"`
	Members group.Members `json:"members"`
	at      time.Time
}

// NewLocator returns a locator, which answers the other nodes from now on.
func NewLocator(host *replica.Host, net *transport.Transport, nodes *site.Directory) *Locator {
	l := &Locator{host: host, net: net, nodes: nodes, heard: map[string]location{}}
	net.Handle(methodLocate, func(_ context.Context, _ ids.Node, name []byte) ([]byte, error) {
		here, _ := l.here(string(name))
		return json.Marshal(here)
	})
	return l
}

// Leader returns the node that is thought to lead a group.
func (l *Locator) Leader(ctx context.Context, name string) (ids.Node, bool) {
	at := l.locate(ctx, name)
	return at.Leader.Node(), at.Leader != 0
}

// Members returns a group's membership, which may be out of date.
func (l *Locator) Members(name string) (group.Members, bool) {
	at := l.locate(context.Background(), name)
	if len(at.Members.Voters) == 1 {
		// If the group has grown since, a blob sent to that voter alone would not outlast its restart.
		l.Doubt(name)
		at = l.locate(context.Background(), name)
	}
	return at.Members, len(at.Members.Voters) > 0
}

// Doubt says that what was heard of a group has proved wrong.
func (l *Locator) Doubt(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := l.heard[name]
	at.at = time.Time{}
	l.heard[name] = at
}

func (l *Locator) here(name string) (at location, sure bool) {
	r := l.host.Get(name)
	if r == nil {
		return at, false
	}
	s := r.Status()
	return location{Leader: s.Leader, Term: s.Term, Members: s.Members}, following(s)
}

func (l *Locator) locate(ctx context.Context, name string) location {
	if here, sure := l.here(name); sure {
		return here
	}
	l.mu.Lock()
	at := l.heard[name]
	l.mu.Unlock()
	if time.Since(at.at) < trustFor && at.Leader != 0 {
		return at
	}
	select {
	case answer := <-l.asking.DoChan(name, func() (any, error) { return l.ask(name, at), nil }):
		return answer.Val.(location)
	case <-ctx.Done():
		return at
	}
}

// ask believes a leader that speaks for itself. Failing one, it keeps the
// latest membership that it has heard of.
func (l *Locator) ask(name string, best location) location {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	others := l.nodes.Others(l.net.Self())
	answers := make(chan location, len(others))
	for _, node := range others {
		go func() {
			var at location
			if encoded, err := l.net.Call(ctx, node, methodLocate, []byte(name)); err != nil || json.Unmarshal(encoded, &at) != nil {
				at = location{}
			} else if at.Leader.Node() != node {
				at.Leader = 0
			}
			answers <- at
		}()
	}
	best.Leader = 0
	for range others {
		if at := <-answers; at.Leader != 0 {
			best = at
			break
		} else if at.Term >= best.Term && len(at.Members.Voters) > 0 {
			best = at
		}
	}
	best.at = time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.heard[name] = best
	return best
}
