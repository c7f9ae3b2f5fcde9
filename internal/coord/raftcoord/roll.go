package raftcoord

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/transport"
	"github.com/tarn-store/tarn/internal/wake"
)

const (
	heartbeatTopic    = "coord/heartbeat"
	heartbeatInterval = 500 * time.Millisecond
	absentAfter       = 6 * heartbeatInterval
)

// heartbeat is what each node sends every other, in JSON.
type heartbeat struct {
	Leads   map[string]uint64 `json:"leads,omitempty"`
	Leaving bool              `json:"leaving,omitempty"`
}

type sighting struct {
	leads map[string]uint64
	at    time.Time
}

// roll is presence by heartbeats among the members of the control group.
type roll struct {
	host      *replica.Host
	net       *transport.Transport
	announced wake.Bell

	mu    sync.Mutex
	leads map[string]uint64
	seen  map[ids.Node]sighting
}

func newRoll(host *replica.Host, net *transport.Transport) *roll {
	r := &roll{host: host, net: net, announced: wake.NewBell(), seen: map[ids.Node]sighting{}}
	net.Receive(heartbeatTopic, r.receive)
	return r
}

func (r *roll) Announce(p coord.Presence) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leads = maps.Clone(p.Leads)
	r.announced.Ring()
}

func (r *roll) Present() []coord.Presence {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.seen, func(_ ids.Node, s sighting) bool { return time.Since(s.at) > absentAfter })
	present := []coord.Presence{{Node: r.net.Self(), Leads: r.leads}}
	for node, s := range r.seen {
		present = append(present, coord.Presence{Node: node, Leads: s.leads})
	}
	slices.SortFunc(present, func(a, b coord.Presence) int { return cmp.Compare(a.Node, b.Node) })
	return present
}

func (r *roll) receive(from ids.Node, payload []byte) {
	var h heartbeat
	if json.Unmarshal(payload, &h) != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if h.Leaving {
		delete(r.seen, from)
	} else {
		r.seen[from] = sighting{h.Leads, time.Now()}
	}
}

func (r *roll) run(ctx context.Context) {
	// The last known members stand while the replica is being replaced.
	var others []ids.Node
	for ctx.Err() == nil {
		changed := r.host.Changed()
		if control := r.host.Get(ids.ControlGroup); control != nil {
			others = slices.DeleteFunc(control.Status().Members.Nodes(), func(n ids.Node) bool { return n == r.net.Self() })
		}
		var due <-chan time.Time // never, for a lone node
		if len(others) > 0 {
			r.mu.Lock()
			h := heartbeat{Leads: r.leads}
			r.mu.Unlock()
			r.send(others, h)
			due = time.After(heartbeatInterval)
		}
		select {
		case <-due:
		case <-changed:
		case <-r.announced:
		case <-ctx.Done():
		}
	}
	r.send(others, heartbeat{Leaving: true})
}

func (r *roll) send(to []ids.Node, h heartbeat) {
	payload, _ := json.Marshal(h) // Strings and integers always encode.
	for _, node := range to {
		r.net.Send(node, heartbeatTopic, payload)
	}
}
