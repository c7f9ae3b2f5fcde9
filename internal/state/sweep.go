package state

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/wake"
)

// What follows deletes rows that nothing reads any more. It is each replica's
// own business and is not journaled: if a crash undoes it, it is done again.

const (
	sweepBatch = 4096
	// compactAfter is how many swept bytes are worth a compaction.
	compactAfter = 256 << 10
	// compactShare bounds what is rewritten, unasked, for each byte that it frees.
	compactShare = 8
	// tidyAfter is how many dead rows a listing may step over before they are compacted away.
	tidyAfter = 4096
	// tidyPause is how long a mass delete must have stopped to count as over.
	tidyPause = 500 * time.Millisecond
	// ReceiptLife is how long a rename's client token is remembered, at least.
	ReceiptLife = 24 * time.Hour
)

// Sweep frees the bodies whose last reference went at or below floor, and
// returns their size. removeBlob must accept a blob that is already gone.
func (s *State) Sweep(floor uint64, removeBlob func(ids.Body) error) (freed int64, err error) {
	for from := []byte{tableDropped}; from != nil && err == nil; {
		err = s.erase(func(v View, w *writer) error {
			start, n := from, 0
			from = nil
			return v.each([]byte{tableDropped}, start, func(rest, value []byte) (bool, error) {
				key := idRow(tableDropped, rest, nil)
				if binary.BigEndian.Uint64(rest) > floor {
					return false, nil
				} else if n++; n > sweepBatch {
					from = key
					return false, nil
				}
				b, err := decode[change.Body](value)
				if err != nil {
					return false, err
				}
				size, err := v.sweepBody(w, b, floor, removeBlob)
				freed += size
				w.delete(key)
				return true, err
			})
		})
	}
	// A compaction may rewrite every table, which a few deletes a minute must not cause.
	if swept := s.swept.Load(); err == nil && swept >= compactAfter && swept >= s.tableBytes()/compactShare {
		_, err = s.Reclaim()
	}
	return freed, err
}

// Reclaim gives back the space of the small bodies that have been swept, whatever
// that costs, and returns their size.
func (s *State) Reclaim() (int64, error) {
	if s.swept.Load() < compactAfter {
		return 0, nil
	}
	// Pebble gives the space back only when the deletions meet what they delete.
	return s.swept.Swap(0), s.compact([]byte{tableContent}, []byte{tableDropped}, []byte{tableSmallRef})
}

// tableBytes leaves out the files of bodies, which compactions do not rewrite.
func (s *State) tableBytes() int64 { return s.metrics().Total().TablesSize }

// sweepBody deletes b and its rows if all references went at or below floor.
// Nothing can refer to such a body again, so this does not race with Apply.
func (v View) sweepBody(w *writer, b *change.Body, floor uint64, removeBlob func(ids.Body) error) (freed int64, err error) {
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
			if binary.BigEndian.Uint64(rest) > floor {
				return false, nil
			}
			b, err := decode[change.Body](value)
			if err != nil {
				return false, err
			}
			needed := false
			err = v.each(idRow(refTable(b), b.Id, nil), nil, func(_, value []byte) (bool, error) {
				dropped, _, err := splitInt(value)
				needed = dropped == 0 || dropped > binary.BigEndian.Uint64(rest)
				return !needed, err
			})
			if !needed {
				total += b.Size
			}
			return total < limit, err
		})
	})
	return total, err
}

// Forget deletes old receipts and pruned tombstones. It reads all of both, so
// it is for calling now and then.
func (s *State) Forget(now time.Time) error {
	receipts := s.forget(tableReceipt, func(value []byte) (bool, error) {
		r, err := decode[change.Receipt](value)
		return r.Time < now.Add(-ReceiptLife).UnixNano(), err
	})
	if s.Marks().PrunedBefore == 0 {
		return receipts
	}
	return errors.Join(receipts, s.forget(tableTombstone, func(value []byte) (bool, error) {
		stamp, err := s.decodeTombstone(value)
		return stamp == nil, err
	}))
}

func (s *State) forget(table byte, stale func(value []byte) (bool, error)) (err error) {
	for from := []byte{table}; from != nil && err == nil; {
		// Apply could write one of these rows anew between the read and the delete.
		s.applying.Lock()
		err = s.erase(func(v View, w *writer) error {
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
		s.applying.Unlock()
	}
	return err
}

// erase commits the deletions that f makes.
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

// tidy runs one compaction at a time in the background, so that listings do
// not keep stepping over deleted rows. It reports whether it started.
func (s *State) tidy(compact func() error) bool {
	if s.opts.ReadOnly || !s.tidying.CompareAndSwap(false, true) {
		return false
	}
	go func() {
		defer s.tidying.Store(false)
		if err := compact(); err != nil && s.life.Err() == nil {
			s.opts.Logger.Warn("could not compact deleted rows", "error", err)
		}
	}()
	return true
}

// tidyBucket compacts a bucket's rows once a mass delete is over: to do it
// meanwhile would slow the delete, and leave the rest of it. It reports whether
// it has taken the job.
func (s *State) tidyBucket(name string) bool {
	if s.opts.ReadOnly || !s.awaitingTidy.CompareAndSwap(false, true) {
		return false
	}
	go func() {
		defer s.awaitingTidy.Store(false)
		compact := func() error { return s.compact(inBucket(tableVisible, name, 0), inBucket(tableHidden, name, 0)) }
		for {
			before := s.Bucket(name).Versions
			if wake.Sleep(s.life, tidyPause) != nil || s.Bucket(name).Versions >= before && s.tidy(compact) {
				return
			}
		}
	}()
	return true
}
