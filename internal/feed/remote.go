package feed

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
)

// The calls between the managers of a site. Requests and replies are JSON.
const (
	methodFind    = "feed.find"
	methodRefresh = "feed.refresh"
	methodReport  = "feed.report"
	methodSkip    = "feed.skip"
)

// askTimeout bounds the wait for a node that may have just died.
const askTimeout = 2 * time.Second

type findRequest struct {
	Group string `json:"group"`
	Start Start  `json:"start"`
}

type skipRequest struct {
	Feed  string `json:"feed"`
	Group string `json:"group"`
}

func (m *Manager) handleCalls() {
	handle(m, methodFind, func(ctx context.Context, q findRequest) (Place, error) { return m.findHere(ctx, q.Group, q.Start) })
	handle(m, methodRefresh, m.refresh)
	handle(m, methodReport, func(context.Context, struct{}) ([]report, error) { return m.reports(), nil })
	handle(m, methodSkip, m.skipHere)
}

func handle[Request, Reply any](m *Manager, method string, serve func(context.Context, Request) (Reply, error)) {
	m.cfg.Network.Handle(method, func(ctx context.Context, _ ids.Node, data []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(data, &request); err != nil {
			return nil, err
		}
		reply, err := serve(ctx, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	})
}

func ask[Reply, Request any](ctx context.Context, m *Manager, node ids.Node, method string, request Request) (reply Reply, err error) {
	data, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if data, err = m.cfg.Network.Call(ctx, node, method, data); err == nil {
		err = json.Unmarshal(data, &reply)
	}
	return reply, err
}

// askOthers returns the replies of the nodes that answer.
func askOthers[Reply, Request any](ctx context.Context, m *Manager, method string, request Request) []Reply {
	var (
		mu      sync.Mutex
		wg      sync.WaitGroup
		replies []Reply
	)
	for _, node := range m.cfg.Others() {
		wg.Go(func() {
			if reply, err := ask[Reply](ctx, m, node, method, request); err == nil {
				mu.Lock()
				defer mu.Unlock()
				replies = append(replies, reply)
			}
		})
	}
	wg.Wait()
	return replies
}

// refresh waits until this node has learned a feed's present definition, and
// acts on it.
func (m *Manager) refresh(ctx context.Context, name string) (struct{}, error) {
	return struct{}{}, within(ctx, askTimeout, func(ctx context.Context) error {
		for backoff := (Backoff{}); ; {
			fact, err := m.cfg.Store.Get(ctx, Definitions.Key(name))
			if err != nil {
				return err
			}
			known := m.cfg.Store.Known(coord.KindFeed)
			i := slices.IndexFunc(known, func(f coord.Fact) bool { return f.Name == name })
			if i < 0 && fact.Version == 0 || i >= 0 && known[i].Version == fact.Version {
				m.reconcile()
				return nil
			}
			if err := backoff.Wait(ctx); err != nil {
				return err
			}
		}
	})
}

// Place is a point in one group's journal.
type Place struct {
	// Txid is the last entry before the point.
	Txid uint64 `json:"txid"`
	// Head is at least the last txid committed before Find was called.
	Head uint64 `json:"head"`
	// Backlog is the size of the entries from the point to Head.
	Backlog int64 `json:"backlog,omitempty"`
	// Clipped says that the point asked for is older than the journal reaches.
	Clipped bool `json:"clipped,omitempty"`
}

// Find says where a Start is in a group, which this node need not hold.
func (m *Manager) Find(ctx context.Context, group string, at Start) (Place, error) {
	p, err := m.findHere(ctx, group, at)
	for _, node := range m.cfg.Others() {
		if err == nil {
			break
		}
		p, err = ask[Place](ctx, m, node, methodFind, findRequest{group, at})
	}
	if err != nil {
		return p, refusal.New(refusal.ServiceUnavailable, "no node can read the group %s now: %v", group, err)
	}
	return p, nil
}

func (m *Manager) findHere(ctx context.Context, group string, at Start) (Place, error) {
	journal := m.cfg.Journals.Journal(group)
	if journal == nil {
		return Place{}, errors.New("the node does not hold it")
	}
	err := journal.Barrier(ctx)
	head := journal.Applied()
	txid := head
	if at.Oldest {
		txid = 0
	} else if !at.Time.IsZero() && err == nil {
		txid, err = journal.TxidAt(at.Time.Add(-time.Nanosecond))
	}
	p := Place{Txid: min(max(txid+1, journal.First())-1, head), Head: head, Clipped: errors.Is(err, ErrTrimmed)}
	if p.Txid < head {
		p.Backlog = journal.BytesAfter(p.Txid)
	}
	if p.Clipped {
		return p, nil
	}
	return p, err
}

// Skip gives up one event that the other end has rejected, and names it.
func (m *Manager) Skip(ctx context.Context, kind Kind, name string) (string, error) {
	status, err := m.StatusOf(ctx, kind, name)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(status.Cursors, func(c CursorStatus) bool { return c.Rejected })
	if i < 0 && status.State == Failing {
		return "", refusal.New(refusal.Conflict, "nothing was skipped, since the sink has not singled out an event: "+
			"%s %s is failing with %q; mend that, or give up events with `seek --to TIME` or `--to now`", kind, name, status.LastError)
	}
	var what string
	if i >= 0 {
		request := skipRequest{name, status.Cursors[i].Group}
		if owner := status.Cursors[i].Owner; owner == m.cfg.Self {
			what, err = m.skipHere(ctx, request)
		} else {
			what, err = ask[string](ctx, m, owner, methodSkip, request)
		}
	}
	if what == "" && err == nil {
		return "", refusal.New(refusal.Conflict, "no event holds %s %s, which is %s, so none was skipped", kind, name, status.State)
	}
	return what, asRefusal(err)
}

func (m *Manager) skipHere(ctx context.Context, q skipRequest) (string, error) {
	if r := m.runner(q.Feed, q.Group); r != nil {
		return r.skip(ctx)
	}
	return "", nil
}
