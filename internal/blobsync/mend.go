package blobsync

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// maxWanted is where following pauses and reads stop queueing repairs. Lost
	// blobs beyond maxLost are only logged.
	maxWanted = 4096
	maxLost   = 4096

	firstRetry = 100 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// want is a blob that needs another look.
type want struct {
	// soundThrough is the txid that the replica is complete through without it.
	soundThrough uint64
	tried        bool
}

// suspect queues the repair of a blob that this node failed to read. One that is
// thought lost is queued only if another replica has just served it.
func (s *Service) suspect(group string, ref Ref, why error, served bool) {
	f := s.follower(group)
	if r, held := s.cfg.Host.Get(group); !held || f == nil || f.replica != r {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// With more lost than are remembered, replicas would set each other off for ever.
	maybeLost := f.lost[ref] || len(f.lost) >= maxLost
	if f.wanted[ref] != nil || maybeLost && !served {
		return
	}
	s.noteDamage(group, why)
	if len(f.wanted) < maxWanted {
		// It may only be young, so it counts against the replica once a repair fails.
		f.wanted[ref] = &want{soundThrough: math.MaxUint64}
		f.bell.Ring()
	}
}

// missed records that following could not get a blob.
func (f *follower) missed(ref Ref) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if w := f.wanted[ref]; w != nil {
		w.soundThrough = min(w.soundThrough, f.checked)
	} else {
		f.wanted[ref] = &want{soundThrough: f.checked}
	}
	f.bell.Ring()
}

func (f *follower) awaitRoom(ctx context.Context) error {
	for {
		room := f.room.C()
		f.mu.Lock()
		full := len(f.wanted) >= maxWanted
		f.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-room:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// mend tries each wanted blob at once, and then ever more rarely.
func (f *follower) mend(ctx context.Context) {
	var retry <-chan time.Time
	pause := firstRetry
	for {
		select {
		case <-f.bell:
		case <-retry:
			retry, pause = nil, min(2*pause, lastRetry)
		case <-ctx.Done():
			return
		}
		due := f.due(retry == nil)
		if f.s.inSlots(ctx, due, func(ref Ref) { _, _ = f.restore(ctx, ref) }) != nil {
			return
		}
		if len(f.due(true)) == 0 {
			retry, pause = nil, firstRetry
		} else if retry == nil {
			retry = time.After(pause)
		}
	}
}

func (f *follower) due(again bool) []Ref {
	f.mu.Lock()
	defer f.mu.Unlock()
	var due []Ref
	for ref, w := range f.wanted {
		if again || !w.tried {
			due = append(due, ref)
		}
	}
	return due
}

// restore is the service's, and records the outcome.
func (f *follower) restore(ctx context.Context, ref Ref) (found, err error) {
	if f.forgetUnused(ref) {
		return nil, nil
	}
	members := f.replica.Members()
	found, err = f.s.restore(ctx, location{f.replica.Name(), ref}, members.Nodes())
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// A replica that lags may have asked nodes that have since handed the group on.
	lost := errors.Is(err, errLost) && f.replica.Barrier(ctx) == nil && f.replica.Members().Equal(members)
	if found != nil && f.forgetUnused(ref) {
		return nil, nil // swept meanwhile
	}
	f.settle(ref, err, lost)
	return found, err
}

// forgetUnused drops a blob that has no row. It looks under the lock, lest the
// row arrive and following want the blob in between.
func (f *follower) forgetUnused(ref Ref) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if used, err := f.replica.Referenced(ref.ID); used || err != nil {
		return false
	}
	delete(f.wanted, ref)
	delete(f.lost, ref)
	f.room.Notify()
	return true
}

func (f *follower) settle(ref Ref, err error, lost bool) {
	log := f.s.cfg.Logger
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.room.Notify()
	w := f.wanted[ref]
	switch {
	case err == nil:
		delete(f.wanted, ref)
		delete(f.lost, ref)
	case lost:
		delete(f.wanted, ref)
		if !f.lost[ref] {
			log.Error("a blob is lost: copy its file from a backup, or delete its object", "group", f.replica.Name(), "error", err)
		}
		if len(f.lost) < maxLost {
			f.lost[ref] = true
		}
	case w == nil: // found by a scrub
		if len(f.wanted) < maxWanted {
			f.wanted[ref] = new(want)
			f.bell.Ring()
		}
	case !w.tried:
		log.Warn("cannot get a blob yet", "group", f.replica.Name(), "blob", ref.ID, "error", err)
		if w.tried = true; w.soundThrough == math.MaxUint64 {
			w.soundThrough = 0 // nothing says which change introduced it
		}
	}
}

// counts first forgets the lost blobs that nothing refers to any more.
func (f *follower) counts() (wanted, lost int) {
	f.mu.Lock()
	refs := slices.Collect(maps.Keys(f.lost))
	f.mu.Unlock()
	for _, ref := range refs {
		f.forgetUnused(ref)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.wanted), len(f.lost)
}
