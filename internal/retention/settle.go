package retention

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/wake"
)

const (
	// worthFreeing is the least space for which an idle group writes anything.
	worthFreeing = 64 << 10
	// worthDropping is less, since the operator asked, but more than a nudge adds.
	worthDropping = 512
	maxRefreshes  = 2

	// fenceLag is how long a finished blob has to be journaled.
	fenceLag = 10 * time.Minute
	// Looking for orphans reads every blob's name, and forgetting every receipt.
	orphansEvery = 10 * time.Minute
	forgetEvery  = time.Hour
)

// settle rolls and takes images, if that frees real space. A busy group gets
// there by its own timers, but an idle one would keep its last writes for good.
func (c *Cleaner) settle(ctx context.Context, r *replica.Replica, d demand, m *memo, s *situation) error {
	worth := int64(worthFreeing)
	if d.Before != 0 {
		worth = worthDropping
	}
	at, now := r.State().Position(), c.cfg.Now().UnixNano()
	gain, err := historyGain(r, decide(*s).floor, decide(s.withFreshImages(at.Txid, at.Time, now)).floor, worth)
	if err != nil {
		return err
	}
	from := at.Txid
	if gain < worth {
		// What was swept since the images were taken is still in their files.
		if from++; m.hasDropped(at.Time) {
			now = at.Time
		}
		stale := decide(s.withFreshImages(from, now, now)).surplus
		if m.refreshes == 0 || c.unsharedBytes(r, stale) < worthFreeing {
			return nil
		}
		m.refreshes--
	}
	if err := c.renewImages(ctx, r, m, from, s.keepImages); err != nil {
		return fmt.Errorf("taking an image to free space: %w", err)
	}
	*s, err = c.clean(ctx, r, d, m)
	return err
}

// awaitCompaction gives the state a moment to shrink after a sweep.
func awaitCompaction(ctx context.Context, r *replica.Replica) {
	const quiet, patience = 500 * time.Millisecond, 5 * time.Second
	for began := time.Now(); time.Since(began) < patience; {
		size := r.State().DiskBytes()
		if wake.Sleep(ctx, quiet) != nil || r.State().DiskBytes() >= size {
			return
		}
	}
}

// historyGain returns what raising the floor after a roll would free, or at
// least enough if it is that much.
func historyGain(r *replica.Replica, floor, raised uint64, enough int64) (int64, error) {
	var gain int64
	segments := r.Segments()
	for i, s := range segments {
		if open := i == len(segments)-1; s.First <= s.Last && s.Last <= raised && (s.Last > floor || open) {
			gain += s.Size
		}
	}
	if raised <= floor || gain >= enough {
		return gain, nil
	}
	// A follower may be waiting for its leader's floor, which no image changes.
	waiting, err := r.State().Droppable(floor, enough)
	if err != nil || waiting >= enough {
		return gain, err
	}
	bodies, err := r.State().Droppable(raised, waiting+enough)
	return gain + bodies - waiting, err
}

// renewImages starts a segment, and sees to it that n images are at or after a
// txid. No two images have the same txid, so it may have to write entries.
func (c *Cleaner) renewImages(ctx context.Context, r *replica.Replica, m *memo, from uint64, n int) error {
	if err := r.Roll(); err != nil {
		return err
	}
	for range n {
		images, applied := r.Images(), r.Status().Applied
		if len(slices.DeleteFunc(slices.Clone(images), func(i image.Info) bool { return i.Txid < from })) >= n {
			break
		}
		if applied < from || len(images) > 0 && images[len(images)-1].Txid >= applied {
			if err := c.nudge(ctx, r, m); err != nil {
				return err
			}
		}
		if _, err := r.SaveImage(); err != nil {
			return err
		}
	}
	return nil
}

// nudge commits an entry that changes nothing of note, and waits for it.
func (c *Cleaner) nudge(ctx context.Context, r *replica.Replica, m *memo) (err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	before := r.State().Position()
	if r.Name() == ids.ControlGroup {
		fact := feed.Retentions.Fact(ids.ControlGroup, feed.Retention{})
		err = c.cfg.Store.Propose(ctx, coord.Agreement{Put: []coord.Fact{fact}})
	} else {
		err = c.raiseFence(ctx, r, r.State().Marks().GetFence()+1)
	}
	if err == nil {
		err = r.Barrier(ctx)
	}
	// If all of the group's history was dropped, this entry goes with it.
	if after := r.State().Position(); m.hasDropped(before.Time) && after.Txid == before.Txid+1 {
		m.dropped = max(m.dropped, after.Time)
	}
	return err
}

func (c *Cleaner) raiseFence(ctx context.Context, r *replica.Replica, to int64) error {
	_, err := c.cfg.Doer.Do(ctx, &op.Request{
		Caller: op.Server(), Group: r.Name(), Op: &op.Request_RaiseMarks{RaiseMarks: &change.Marks{Fence: to}},
	})
	return err
}

// tidy removes what no history refers to: orphans, receipts and pruned tombstones.
func (c *Cleaner) tidy(ctx context.Context, r *replica.Replica, d demand, m *memo) error {
	now, asked := c.cfg.Now(), d.Before != 0
	if asked || now.Sub(m.forgot).Abs() >= forgetEvery {
		m.forgot = now
		if err := r.State().Forget(now); err != nil {
			return err
		}
	}
	if !ids.IsDataGroup(r.Name()) || !asked && now.Sub(m.orphans).Abs() < orphansEvery {
		return nil
	}
	m.orphans = now
	fence := now.Add(-fenceLag)
	found, err := c.cfg.Blobs.RemoveOrphans(ctx, r.Name())
	if err != nil || found.Young == 0 || !found.Oldest.Before(fence) {
		return err
	}
	raising, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err = c.raiseFence(raising, r, fence.UnixNano()); err == nil {
		err = r.Barrier(raising)
	}
	if err != nil {
		return fmt.Errorf("raising the fence for orphans: %w", err)
	}
	_, err = c.cfg.Blobs.RemoveOrphans(ctx, r.Name())
	return err
}
