package peer

import (
	"context"
	"slices"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/peer/wire"
	"github.com/tarn-store/tarn/internal/refusal"
)

// clashRetryEvery is how often the peer is asked about a stopped bucket.
const clashRetryEvery = 3 * time.Second

// place is a point in a copy: all buckets before this one are done, and of it
// all before the rest. It is a stored format.
type place struct {
	Bucket string        `json:"bucket,omitempty"`
	Table  op.Scan_Table `json:"table,omitempty"`
	// Key is bytes, which JSON makes only a third longer.
	Key     []byte `json:"key,omitempty"`
	Stamp   stamp  `json:"stamp,omitzero"`
	Version []byte `json:"version,omitempty"`
}

// stamp is a change.Stamp for JSON.
type stamp struct {
	Time int64  `json:"time"`
	Site uint64 `json:"site"`
	Step uint32 `json:"step,omitempty"`
}

func stampOf(s *change.Stamp) stamp { return stamp{s.GetTime(), s.GetSite(), s.GetStep()} }

func (s stamp) record() *change.Stamp {
	if s == (stamp{}) {
		return nil
	}
	return &change.Stamp{Time: s.Time, Site: s.Site, Step: s.Step}
}

// copyAll makes what is left of the first copy. The cursor was placed before the
// copy began and stays there, so the journal has whatever the scan misses, and
// the bodies of whatever it finds are kept.
func (x *sender) copyAll(ctx context.Context) error {
	from := x.state.copyPlace()
	if from == nil {
		return nil
	}
	table := op.Scan_BUCKETS
	if x.stream.Group == ids.SystemGroup {
		table = op.Scan_KEYS
	}
	note := func(at place) { x.window.mark(func() { x.state.copied(&at) }) }
	err := x.scanAll(ctx, x.stream.Group, "", &op.Scan{Table: table}, func(page *op.Registers) (err error) {
		for _, k := range page.Keys {
			if err := x.copyKey(ctx, k); err != nil {
				return err
			}
		}
		for _, b := range page.Buckets {
			switch name := b.Bucket.Name; {
			case name == from.Bucket:
				err = x.copyBucket(ctx, *from, note)
			case name > from.Bucket && x.peer.covers(name) && x.state.copies(name):
				err = x.copyBucket(ctx, place{Bucket: name, Table: op.Scan_VERSIONS}, note)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		x.window.mark(func() { x.state.copied(nil) })
	}
	return err
}

func (x *sender) copyKey(ctx context.Context, k *change.Key) error {
	c := x.copied("", "")
	if c.Type, c.KeyEffect = change.Type_KEY_MADE, (&change.KeyEffect{After: k}); k.Removed {
		c.Type = change.Type_KEY_REMOVED
	}
	_, err := x.push(ctx, c)
	return err
}

// copied returns a change for registers that come from the state.
func (x *sender) copied(bucket, owner string) *change.Change {
	return &change.Change{
		Type: change.Type_REGISTERS_COPIED, Actor: op.Server().Actor, Bucket: bucket, BucketOwner: owner,
		Route: []*change.Site{{Id: uint64(x.self.ID), Name: x.self.Name, Generation: x.self.Generation}},
	}
}

// bucketRecord returns a change with a bucket's record as it is now.
func (x *sender) bucketRecord(ctx context.Context, bucket string) (*change.Change, error) {
	page, err := x.scan(ctx, "", bucket, &op.Scan{Table: op.Scan_BUCKETS})
	if err != nil {
		return nil, err
	}
	record := page.Buckets[0].Bucket
	c := x.copied(bucket, record.Owner)
	c.BucketEffect = &change.BucketEffect{After: shared(record)}
	return c, nil
}

// copyBucket pushes a bucket's record, and its registers from a place on. It
// gives note the places from which it could go on.
func (x *sender) copyBucket(ctx context.Context, from place, note func(place)) error {
	record, err := x.bucketRecord(ctx, from.Bucket)
	if err != nil {
		return err
	}
	if _, err := x.push(ctx, record); err != nil {
		return err
	}
	q := &op.Scan{Table: from.Table, After: string(from.Key), AfterStamp: from.Stamp.record(), AfterVersion: string(from.Version)}
	for q != nil && x.peer.covers(from.Bucket) && !x.state.isStopped(from.Bucket) {
		page, err := x.scan(ctx, "", from.Bucket, q)
		if err != nil {
			return err
		}
		for rest := page.Versions; len(rest) > 0; {
			// A key's versions go oldest first, so that its last event is that of its latest.
			n := 1
			for n < len(rest) && rest[n].Key == rest[0].Key {
				n++
			}
			for _, e := range slices.Backward(rest[:n]) {
				c := x.copied(from.Bucket, record.BucketOwner)
				c.Effects = []*change.Effect{e}
				if _, err := x.push(ctx, c); err != nil {
					return err
				}
			}
			last := rest[n-1]
			at := place{Bucket: from.Bucket, Table: q.Table, Key: []byte(last.Key), Stamp: stampOf(last.After.GetStamp()), Version: []byte(last.VersionId)}
			if rest = rest[n:]; len(rest)%notePlaceEvery < n {
				note(at)
			}
		}
		if table := q.Table; page.Next == nil && table == op.Scan_VERSIONS {
			page.Next = &op.Scan{Table: op.Scan_TOMBSTONES}
		}
		q = page.Next
	}
	return nil
}

// notePlaceEvery is how many registers a copy may have to offer again.
const notePlaceEvery = 64

// retryStopped copies each stopped bucket whose owners no longer clash.
func (x *sender) retryStopped(ctx context.Context) error {
	for _, bucket := range x.state.stoppedBuckets() {
		record, err := x.bucketRecord(ctx, bucket)
		if err != nil {
			return err
		}
		results, _, err := x.exchange(ctx, []*parcel{{item: &wire.Item{Change: record, AfterClash: true}}})
		if err != nil {
			return nil //nolint:nilerr // The watch reports a peer that is down.
		}
		if err := results[0].Refusal.Err(); err != nil {
			if refusal.CodeOf(err) == refusal.Conflict {
				x.state.stopBucket(bucket, x.refusedBy(err))
			}
			continue
		}
		x.state.reopen(bucket)
		if err := x.copyBucket(ctx, place{Bucket: bucket, Table: op.Scan_VERSIONS}, func(place) {}); err != nil {
			return err
		}
		if err := x.window.drain(ctx); err != nil {
			return err
		}
		x.state.caughtUp(bucket)
	}
	return nil
}
