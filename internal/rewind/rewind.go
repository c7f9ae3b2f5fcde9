// Package rewind makes a bucket, or a prefix of it, look as it did at an earlier
// time, by ordinary writes that copy no blob.
//
// A plan is a pure function of a stretch of the journal: for each key, what was
// visible before its first change and after its last. So its cost follows the
// changes and not the bucket, and nothing is kept between showing a plan and
// applying it: the same stretch gives the same plan again, on any node.
//
// A rewind is not atomic. Each write is conditional on its key being as the plan
// saw it, so a newer write is never overwritten, and a rewind can be run again.
package rewind

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

const (
	// maxRunning rewinds of a node hold sortMemory each. Others wait their turn.
	maxRunning = 4
	sortMemory = 16 << 20
	// clockSlack is how far ahead a caller's "now" may be.
	clockSlack = time.Minute
)

// Leases finds times in the journal, and keeps history from the cleaner.
type Leases interface {
	Find(ctx context.Context, group string, at feed.Start) (feed.Place, error)
	Hold(ctx context.Context, purpose string, after map[string]uint64, work func(context.Context) error) error
}

// Config is what a service needs of its node.
type Config struct {
	DataGroups int
	Doer       op.Doer
	Leases     Leases
	Journals   feed.Journals
	// History is asked only to word a refusal.
	History func(ctx context.Context) client.History
	Network feed.Network
	Others  func() []ids.Node
	// Dir is for the scratch files of large plans. The service owns it.
	FS  disk.FS
	Dir string
	Now func() time.Time
}

// Service plans and applies rewinds. It is safe for concurrent use.
type Service struct {
	cfg     Config
	running chan struct{}
}

// New returns a service, which answers the other nodes from now on. It removes
// the scratch files that a crash left.
func New(cfg Config) (*Service, error) {
	s := &Service{cfg: cfg, running: make(chan struct{}, maxRunning)}
	cfg.Network.Handle(methodRead, s.serveRead)
	return s, cfg.FS.RemoveAll(cfg.Dir)
}

// withPlan gives use the plan of an order, while a lease keeps the bodies that
// it names. An order without a txid is planned up to the present.
func (s *Service) withPlan(ctx context.Context, order client.RewindOrder, progress func(client.Progress), use func(context.Context, *plan) error) error {
	switch {
	case order.Bucket == "" || order.To.IsZero():
		return refusal.New(refusal.InvalidArgument, "a rewind needs a bucket and a time")
	case order.To.After(s.cfg.Now().Add(clockSlack)):
		return refusal.New(refusal.InvalidArgument, "%s is in the future: give an earlier time", formatTime(order.To))
	}
	select {
	case s.running <- struct{}{}:
		defer func() { <-s.running }()
	case <-ctx.Done():
		return ctx.Err()
	}

	group := ids.DataGroups(s.cfg.DataGroups)[ids.GroupIndex(order.Bucket, s.cfg.DataGroups)]
	place, err := s.cfg.Leases.Find(ctx, group, feed.Start{Time: order.To.Add(time.Nanosecond)})
	switch {
	case err != nil:
		return err
	case place.Clipped:
		return s.outOfReach(ctx, group, order)
	case order.Through > place.Head:
		return refusal.New(refusal.InvalidArgument, "that plan was not made at this site: make a new one")
	case order.Through == 0:
		order.Through = place.Head
	}
	leased := false
	err = s.cfg.Leases.Hold(ctx, "rewind", map[string]uint64{group: place.Txid}, func(ctx context.Context) (err error) {
		leased = true
		p := &plan{order: order, group: group, head: place.Head, keys: newSorter(s.cfg.FS, s.cfg.Dir, sortMemory)}
		defer func() { err = errors.Join(err, p.keys.close()) }()
		if err := s.readSince(ctx, group, place.Txid, p, progress); err != nil {
			return err
		}
		if err := s.checkBucket(ctx, p); err != nil {
			return err
		}
		return use(ctx, p)
	})
	if !leased && refusal.CodeOf(err) == refusal.Conflict {
		return s.outOfReach(ctx, group, order)
	}
	return err
}

func (s *Service) outOfReach(ctx context.Context, group string, order client.RewindOrder) error {
	for _, g := range s.cfg.History(ctx).Groups {
		if g.Group == group && !g.Since.IsZero() {
			return refusal.New(refusal.InvalidArgument, "%s is out of reach: the history of %q reaches from %s to now. For an earlier time, restore a backup",
				formatTime(order.To), order.Bucket, formatEarliest(g.Since))
		}
	}
	return refusal.New(refusal.InvalidArgument, "%s is out of reach: `tarn history show` says how far back history reaches", formatTime(order.To))
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// formatEarliest rounds up, so that the time can be pasted back.
func formatEarliest(t time.Time) string {
	return formatTime(t.Add(time.Millisecond - 1).Truncate(time.Millisecond))
}
