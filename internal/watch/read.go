package watch

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/tarn-store/tarn/internal/events"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/listener"
)

const (
	methodRead = "watch.read"
	// pageBytes bounds what one read takes from the journal, and so what a slow
	// watcher holds in each group.
	pageBytes = 128 << 10
	// longPoll is how long a read waits for a commit.
	longPoll = 5 * time.Second
	// outage is how long a group may be unreadable before its watches end.
	outage = 30 * time.Second
)

// read asks for the next messages of one group, here or at another node.
type read struct {
	Group string
	After feed.Position
	// Through is the last txid wanted, if there is one.
	Through   *uint64
	Format    events.Format
	Filter    events.Filter
	NotBefore time.Time
}

// page answers a read. It holds whole changes.
type page struct {
	Lost     feed.Gap
	Messages []listener.Message
	Through  feed.Position

	group string
	last  bool
	err   error
}

// follow sends a group's pages until the last, which may hold an error.
func (s *Service) follow(ctx context.Context, r read, pages chan<- page) {
	for {
		p := page{Through: r.After}
		if r.Through == nil || r.After.Txid < *r.Through {
			p = s.readPatiently(ctx, r)
		}
		r.After = p.Through
		p.group, p.last = r.Group, p.err != nil || r.Through != nil && r.After.Txid >= *r.Through
		select {
		case pages <- p:
		case <-ctx.Done():
			return
		}
		if p.last {
			return
		}
	}
}

// readPatiently reads here if it can, else wherever it can, through a change of
// replicas.
func (s *Service) readPatiently(ctx context.Context, r read) page {
	for backoff, began := (feed.Backoff{}), time.Now(); ; {
		p, err := s.readHere(ctx, r)
		if err != nil {
			for _, node := range s.cfg.Others() {
				if p, err = s.readAt(ctx, node, r); err == nil {
					break
				}
			}
		}
		if err == nil {
			return p
		}
		if time.Since(began) > outage || backoff.Wait(ctx) != nil {
			return page{err: refusal.New(refusal.ServiceUnavailable, "no node can read the group %s now: %v", r.Group, err)}
		}
	}
}

func (s *Service) readAt(ctx context.Context, node ids.Node, r read) (p page, err error) {
	data, err := json.Marshal(r)
	if err != nil {
		return p, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*longPoll)
	defer cancel()
	if data, err = s.cfg.Network.Call(ctx, node, methodRead, data); err == nil {
		err = json.Unmarshal(data, &p)
	}
	return p, err
}

func (s *Service) serveRead(ctx context.Context, _ ids.Node, request []byte) ([]byte, error) {
	var r read
	if err := json.Unmarshal(request, &r); err != nil {
		return nil, err
	}
	p, err := s.readHere(ctx, r)
	if err != nil {
		return nil, err
	}
	return json.Marshal(p)
}

func (s *Service) readHere(ctx context.Context, r read) (page, error) {
	journal := s.cfg.Journals.Journal(r.Group)
	if journal == nil {
		return page{}, errors.New("the node does not hold it")
	}
	p, from := page{Through: r.After}, r.After.Txid+1
	poll, cancel := context.WithTimeout(ctx, longPoll)
	defer cancel()
	if err := journal.WaitApplied(poll, from); err != nil {
		if poll.Err() != nil && ctx.Err() == nil {
			return p, nil
		}
		return p, err
	}
	entries, err := journal.Read(from, pageBytes)
	if first := journal.First(); errors.Is(err, feed.ErrTrimmed) && first > from {
		return page{Lost: feed.Gap{From: from, To: first - 1}, Through: feed.Position{Txid: first - 1}}, nil
	}
	for _, e := range entries {
		if r.Through != nil && e.Txid > *r.Through {
			break
		}
		if e.Change != nil && !time.Unix(0, e.Change.Time).Before(r.NotBefore) {
			p.Messages = s.encode(p.Messages, r, events.Entry{Group: r.Group, Txid: e.Txid, Change: e.Change})
		}
		p.Through = feed.Position{Txid: e.Txid}
	}
	for len(p.Messages) > 0 && after(p.Messages[0].Position).Compare(r.After) <= 0 {
		p.Messages = p.Messages[1:]
	}
	return p, err
}

func (s *Service) encode(messages []listener.Message, r read, en events.Entry) []listener.Message {
	if r.Format != Listen {
		messages, _ = events.Encoder{Format: r.Format, Filter: r.Filter, Region: s.cfg.Region}.Append(messages, en)
		return messages
	}
	r.Filter.MinioNames = true
	for e := range r.Filter.Select(en) {
		messages = append(messages, listener.Message{Position: e.Position(), Payload: events.AppendListenLine(nil, s.cfg.Region, e)})
	}
	return messages
}
