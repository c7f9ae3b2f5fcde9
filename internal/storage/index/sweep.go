package index

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tarn-store/tarn/internal/base/ids"
	"github.com/tarn-store/tarn/internal/base/wake"
	"github.com/tarn-store/tarn/internal/record/change"
)

// What follows deletes rows that nothing reads any more. Each replica does this
// by itself, and it is not journaled: if a crash undoes it, it is done again.

const (
	sweepBatch = 4096
	// compactAfter is how many swept bytes are worth a compaction. Fewer stay, in files that may also hold the garbage
	// which is not worth a rewrite: less than 256 KiB in all.
	compactAfter = 192 << 10
	// compactShare bounds what is rewritten, unasked, for each byte that it frees.
	compactShare = 8
	// maxDeadRows is how many dead rows a listing may step over before they are compacted away.
	maxDeadRows = 4096
	// deletesOverAfter is how long a mass delete must have stopped to count as over.
	deletesOverAfter = 500 * time.Millisecond
	// ReceiptLife is how long a rename's client token is remembered, at least.
	ReceiptLife = 24 * time.Hour
)

// Sweep frees the bodies whose last reference went at or below floor, and
// returns their size. removeBlob must accept a blob that is already gone.
// A blob that has a layout at the site stays until the journal removes that, or a
// new leader would not know which shards to delete.
func (s *State) Sweep(site ids.Site, floor uint64, removeBlob func(ids.Body) error) (freed int64, err error) {
	for from := []byte{tableDropped}; from != nil && err == nil; {
		err = s.erase(func(v View, w *writer) error {
			start, n := from, 0
			from = nil
			return v.each([]byte{tableDropped}, start, func(rest, value []byte) (bool, error) {
				key := idRow(tableDropped, rest, nil)
				if txid, _, err := splitInt(rest); err != nil || txid > floor {
					return false, err
				} else if n++; n > sweepBatch {
					from = key
					return false, nil
				}
				b, err := decode[change.Body](value)
				if err != nil {
					return false, err
				}
				if b.Blob {
					if l, _, err := v.Layout(site, b.Id); l != nil || err != nil {
						return true, firstError(err, v.forgetEarlierDrop(w, b, key))
					}
				}
				size, err := v.sweepBody(w, site, b, floor, removeBlob)
				freed += size
				w.delete(key)
				return true, err
			})
		})
	}
	s.dropped.forgetThrough(floor)
	// A compaction may rewrite every table, which a few deletes a minute must not cause.
	if dead := s.deadBytes(); err == nil && dead >= compactAfter && dead >= s.tableBytes()/compactShare {
		_, err = s.Reclaim()
	}
	return freed, err
}

// forgetEarlierDrop deletes a row of tableDropped, unless it is that of the body's last reference.
func (v View) forgetEarlierDrop(w *writer, b *change.Body, key []byte) error {
	dropped, _, err := v.LastReference(b)
	if err == nil && !bytes.Equal(key, droppedKey(dropped, b.Id)) {
		w.delete(key)
	}
	return err
}

// Reclaim gives back the space of the small bodies that have been swept, whatever
// that costs, and returns their size.
func (s *State) Reclaim() (int64, error) {
	if s.deadBytes() < compactAfter {
		return 0, nil
	}
	s.compacted.Store(true)
	// Pebble gives the space back only when the deletions meet what they delete.
	return s.swept.Swap(0), s.compact([]byte{tableContent}, []byte{tableDropped}, []byte{tableSmallRef})
}

// deadBytes estimates what Reclaim would free. A restart forgets the count, so the first sweep after one adds what was
// too little for a compaction before. Otherwise each run could leave that much more.
func (s *State) deadBytes() int64 {
	swept := s.swept.Load()
	if swept > 0 && !s.compacted.Load() {
		return swept + compactAfter
	}
	return swept
}

// tableBytes leaves out the files of bodies, which compactions do not rewrite.
func (s *State) tableBytes() int64 { return s.metrics().Total().TablesSize }

// sweepBody deletes b and its rows if all references went at or below floor.
// Nothing can refer to such a body again, so this does not race with Apply.
func (v View) sweepBody(
	w *writer, site ids.Site, b *change.Body, floor uint64, removeBlob func(ids.Body) error,
) (freed int64, err error) {
	prefix := idRow(refTable(b), b.Id, nil)
	rows, needed := 0, false
	err = View{v.s, w.batch}.each(prefix, nil, func(_, value []byte) (bool, error) {
		dropped, _, err := splitInt(value)
		rows++
		needed = dropped == 0 || dropped > floor
		return !needed, err
	})
	if err != nil || needed || rows == 0 {
		return 0, err
	}
	if b.Blob {
		if err := removeBlob(ids.Body(b.Id)); err != nil {
			return 0, err
		}
		if _, removed, err := v.Layout(site, b.Id); err != nil {
			return 0, err
		} else if removed {
			w.delete(layoutKey(site, b.Id))
		}
		if len(b.Origin) > 0 {
			w.delete(idRow(tableOrigin, b.Origin, b.Id))
		}
	} else {
		w.note(w.batch.DeleteSized(idRow(tableContent, b.Id, nil), uint32(b.Size), nil))
		v.s.swept.Add(b.Size)
	}
	return b.Size, v.each(prefix, nil, func(holder, _ []byte) (bool, error) {
		w.delete(idRow(refTable(b), b.Id, holder))
		return true, nil
	})
}

// Droppable estimates the bytes that a Sweep to floor would free, up to limit.
func (s *State) Droppable(floor uint64, limit int64) (total int64, err error) {
	err = s.Read(func(v View) error {
		return v.each([]byte{tableDropped}, nil, func(rest, value []byte) (bool, error) {
			txid, _, err := splitInt(rest)
			if err != nil || txid > floor {
				return false, err
			}
			size, err := v.droppedSize(txid, value)
			total += size
			return total < limit, err
		})
	})
	return total, err
}

// Forget deletes old receipts, pruned tombstones, marks of lost bodies and other sites' layouts. It reads
// all of them, so it is for calling now and then.
func (s *State) Forget(site ids.Site, now time.Time) error {
	if err := s.forgetOtherSites(site); err != nil {
		return err
	}
	receipts := s.forget(tableReceipt, func(value []byte) (bool, error) {
		r, err := decode[change.Receipt](value)
		return r.Time < now.Add(-ReceiptLife).UnixNano(), err
	})
	if s.Marks().PrunedBefore == 0 {
		return errors.Join(receipts, s.forgetLost())
	}
	return errors.Join(receipts, s.forgetLost(), s.forget(tableTombstone, func(value []byte) (bool, error) {
		stamp, err := s.decodeTombstone(value)
		return stamp == nil, err
	}))
}

func (s *State) forget(table byte, stale func(value []byte) (bool, error)) (err error) {
	from := []byte{table} // It is not read after an error, when a page may still be under way.
	for err == nil && from != nil {
		err = s.eraseBetweenApplies(func(v View, w *writer) error {
			start, n := from, 0
			from = nil
			return v.each([]byte{table}, start, func(rest, value []byte) (bool, error) {
				if n++; n > sweepBatch {
					from = idRow(table, rest, nil)
					return false, nil
				}
				gone, err := stale(value)
				if gone && err == nil {
					w.delete(idRow(table, rest, nil))
				}
				return true, err
			})
		})
	}
	return err
}

// eraseBetweenApplies is for rows that Apply could write anew between the read and the delete. It is guarded, since an
// Apply that waits for a flush which has failed never ends.
func (s *State) eraseBetweenApplies(f func(View, *writer) error) error {
	return s.use(func() error {
		s.applying.Lock()
		defer s.applying.Unlock()
		return s.erase(f)
	})
}

// erase commits the writes that f makes, which are not journaled.
func (s *State) erase(f func(View, *writer) error) error {
	return s.Read(func(v View) error {
		w := &writer{batch: s.db.NewIndexedBatch()}
		if err := firstError(f(v, w), w.err); err != nil || w.batch.Empty() {
			return errors.Join(err, w.batch.Close())
		}
		// Only this can stall. f stays out of it, or it could outlive its caller.
		return s.use(func() error { return errors.Join(w.batch.Commit(pebble.NoSync), w.batch.Close()) })
	})
}

// compact compacts the rows under each prefix.
func (s *State) compact(prefixes ...[]byte) error {
	for _, p := range prefixes {
		if err := s.compactRange(p, successor(p)); err != nil {
			return err
		}
	}
	return nil
}

func (s *State) compactRange(from, to []byte) error {
	// Compact would flush too, but wait for good on a full disk.
	if err := s.Flush(); err != nil {
		return err
	}
	// Pebble can panic if a compaction is cancelled while it waits for its turn.
	return s.use(func() error { return s.db.Compact(context.Background(), from, to, false) })
}

// compactInBackground runs one compaction at a time in the background, so that listings do
// not keep stepping over deleted rows. It reports whether it started.
func (s *State) compactInBackground(compact func() error) bool {
	if s.opts.ReadOnly || !s.compacting.CompareAndSwap(false, true) {
		return false
	}
	go func() {
		defer s.compacting.Store(false)
		if err := compact(); err != nil && s.life.Err() == nil {
			s.opts.Logger.Warn("could not compact deleted rows", "error", err)
		}
	}()
	return true
}

// compactBucketLater compacts a bucket's rows once a mass delete is over: to do it
// meanwhile would slow the delete, and leave the rest of it. It reports whether
// it has taken the job.
func (s *State) compactBucketLater(name string) bool {
	if s.opts.ReadOnly || !s.awaitingCompaction.CompareAndSwap(false, true) {
		return false
	}
	go func() {
		defer s.awaitingCompaction.Store(false)
		compact := func() error { return s.compact(inBucket(tableVisible, name, 0), inBucket(tableHidden, name, 0)) }
		for {
			before := s.Bucket(name).Versions
			if wake.Sleep(s.life, deletesOverAfter) != nil ||
				s.Bucket(name).Versions >= before && s.compactInBackground(compact) {
				return
			}
		}
	}()
	return true
}
