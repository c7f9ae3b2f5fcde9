package placement

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/replica"
)

// callTimeout bounds a call, and so is how long a node has to show that it is up.
const callTimeout = time.Second

// method is a call between nodes, in JSON.
type method[In, Out any] string

type nothing struct{}

const (
	// enlist asks a leader to take the caller's replica as a learner.
	enlist method[enlistment, nothing] = "placement/enlist"
	// membersOf asks a leader for its group's membership, confirmed by a majority.
	membersOf method[string, group.Members] = "placement/members"
	// offerLead asks a voter whether it is willing to lead.
	offerLead method[offer, nothing] = "placement/offer"
	// farewell says that the caller leads no more, and is about to stop.
	farewell method[nothing, nothing] = "placement/farewell"
	// wasRemoved asks whether the caller has been removed. Any answer shows life.
	wasRemoved method[nothing, bool] = "placement/removed"
)

type enlistment struct {
	Group   string      `json:"group"`
	Replica ids.Replica `json:"replica"`
}

type offer struct {
	Group string `json:"group"`
	// Plan, unless zero, is the version that the taker must know too. Otherwise two
	// nodes with different plans could pass the lead to and fro.
	Plan coord.Version `json:"plan"`
}

func (m method[In, Out]) call(ctx context.Context, s *Service, to ids.Node, in In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	encoded, err := json.Marshal(in)
	if err == nil {
		encoded, err = s.cfg.Transport.Call(ctx, to, string(m), encoded)
	}
	if err == nil {
		err = json.Unmarshal(encoded, &out)
	}
	return out, err
}

// callLeader calls whichever node leads a group.
func (m method[In, Out]) callLeader(ctx context.Context, s *Service, name string, in In) (out Out, err error) {
	leader, err := s.leaderOf(ctx, name)
	if err != nil {
		return out, err
	}
	if out, err = m.call(ctx, s, leader, in); err != nil {
		s.cfg.Locator.Doubt(name)
	}
	return out, err
}

// callAll returns the answers of the nodes that gave one.
func (m method[In, Out]) callAll(ctx context.Context, s *Service, nodes []ids.Node, in In) map[ids.Node]Out {
	var mu sync.Mutex
	var calling sync.WaitGroup
	answers := map[ids.Node]Out{}
	for _, node := range nodes {
		calling.Go(func() {
			if out, err := m.call(ctx, s, node, in); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[node] = out
			}
		})
	}
	calling.Wait()
	return answers
}

func (m method[In, Out]) handle(s *Service, serve func(context.Context, ids.Node, In) (Out, error)) {
	s.cfg.Transport.Handle(string(m), func(ctx context.Context, from ids.Node, encoded []byte) ([]byte, error) {
		var in In
		if err := json.Unmarshal(encoded, &in); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		out, err := serve(ctx, from, in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	})
}

func (s *Service) handleCalls() {
	enlist.handle(s, s.serveEnlist)
	membersOf.handle(s, s.serveMembers)
	offerLead.handle(s, s.serveOffer)
	farewell.handle(s, func(context.Context, ids.Node, nothing) (nothing, error) {
		for _, name := range s.cfg.Groups {
			s.cfg.Locator.Doubt(name)
		}
		return nothing{}, nil
	})
	wasRemoved.handle(s, func(_ context.Context, from ids.Node, _ nothing) (bool, error) {
		return slices.Contains(s.known.Load().Value.Removed, from), nil
	})
}

func (s *Service) leaderOf(ctx context.Context, name string) (ids.Node, error) {
	leader, ok := s.cfg.Locator.Leader(ctx, name)
	if !ok {
		return 0, fmt.Errorf("%s has no leader that this node can reach", name)
	}
	return leader, nil
}

func (s *Service) lead(name string) (*replica.Replica, group.Lease, error) {
	r := s.cfg.Host.Get(name)
	if r == nil {
		return nil, group.Lease{}, group.ErrNotLeader
	}
	lease, err := r.Lead()
	return r, lease, err
}

func (s *Service) serveMembers(ctx context.Context, _ ids.Node, name string) (group.Members, error) {
	r, lease, err := s.lead(name)
	if err == nil {
		err = r.Confirm(ctx, lease)
	}
	if err != nil {
		return group.Members{}, err
	}
	return r.Status().Members, nil
}

func (s *Service) serveEnlist(ctx context.Context, from ids.Node, e enlistment) (nothing, error) {
	r, _, err := s.lead(e.Group)
	if err != nil {
		return nothing{}, err
	}
	now := r.Status().Members
	if slices.Contains(now.All(), e.Replica) {
		return nothing{}, nil
	}
	if seats, _ := s.seats(e.Group); !seats.Has(from) || e.Replica.Node() != from {
		return nothing{}, fmt.Errorf("the leader's plan does not have node %s in %s", from, e.Group)
	}
	// A node has one replica of a group, so any other of its own is gone. If that
	// one votes, it stays until the new one can take its place.
	learners := slices.DeleteFunc(slices.Clone(now.Learners), func(l ids.Replica) bool { return l.Node() == from })
	return nothing{}, r.Reconfigure(ctx, now, group.Members{Voters: now.Voters, Learners: append(learners, e.Replica)})
}

func (s *Service) serveOffer(_ context.Context, _ ids.Node, o offer) (nothing, error) {
	r := s.cfg.Host.Get(o.Group)
	switch {
	case s.stopping.Load():
		return nothing{}, fmt.Errorf("it is stopping, and will not lead %s", o.Group)
	case o.Plan != 0 && o.Plan != s.known.Load().Version:
		return nothing{}, fmt.Errorf("it knows another plan for %s", o.Group)
	case r == nil:
		return nothing{}, fmt.Errorf("it does not hold %s", o.Group)
	}
	// Raft lets no replica campaign before it has applied its own promotion.
	if status := r.Status(); !status.Members.Votes(status.Self) || status.Members.Joint() || status.Applied+maxLag < status.Committed {
		return nothing{}, fmt.Errorf("it has not caught up with %s", o.Group)
	}
	return nothing{}, nil
}
