package store

import (
	"bytes"
	"errors"
	"slices"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/state"
)

func (t *txn) rewind(r *op.Rewind) error {
	if err := t.rootOnly(); err != nil {
		return err
	}
	if err := t.findBucket(); err != nil {
		return err
	}
	return t.each(len(r.Steps), func(i int, outcome *op.Outcome) error {
		e, err := t.rewindEffect(r.Steps[i])
		if err != nil || e == nil {
			return err
		}
		if err := t.checkQuota(e.After.GetSize(), e.Before.GetSize()); err != nil {
			return err
		}
		if err := t.carrySmallBodies(e.Key, e.After); err != nil {
			return err
		}
		t.bucket.Bytes += e.After.GetSize() - e.Before.GetSize()
		outcome.VersionId, outcome.DeleteMarker = e.VersionId, e.After.GetDeleteMarker()
		return t.record(change.Type_OBJECTS_REWOUND, e)
	})
}

func (t *txn) rewindEffect(step *op.RewindStep) (*change.Effect, error) {
	s, err := t.slot(step.Key)
	if err != nil {
		return nil, err
	}
	// This comes first, so that a step whose outcome was lost can be sent again.
	if s.visible.LooksLike(step.Restore) {
		return nil, nil
	}
	if o, seen := s.visible, step.Expect; o.GetStamp().Compare(seen.GetStamp()) != 0 ||
		o.GetTags().GetStamp().Compare(seen.GetTags().GetStamp()) != 0 || o.GetAcl().GetStamp().Compare(seen.GetAcl().GetStamp()) != 0 {
		return nil, refusal.New(refusal.PreconditionFailed, "%q has changed since the plan was made", s.key)
	}
	// With versioning suspended an ordinary write would destroy the null version.
	adds := t.versioning() != change.Versioning_UNVERSIONED
	if step.Restore == nil && !adds {
		return t.cover(s, t.stamp(), change.Event_REMOVED_DELETE, change.Event_REMOVED_MARKER)
	}
	o, event := &change.Object{DeleteMarker: true, Owner: t.bucket.Record.Owner}, change.Event_REMOVED_MARKER
	if step.Restore != nil {
		if err := t.checkKept(s.key, step.Restore); err != nil {
			return nil, err
		}
		// The old version keeps its lock. This one is new, and gets the bucket's.
		o, event = step.Restore.Shallow(), change.Event_CREATED_COPY
		o.VersionId, o.Modified, o.UploadId, o.Retention, o.LegalHold = "", 0, "", nil, nil
		t.retainByDefault(o)
	}
	if adds {
		o.VersionId = t.stamp().VersionID()
	}
	return t.create(s, o, event)
}

func (t *txn) checkKept(key string, o *change.Object) error {
	for _, p := range o.Parts {
		if p.Body.GetSize() == 0 {
			continue
		}
		if kept, err := t.view.Kept(p.Body); err != nil {
			return err
		} else if !kept {
			return notKept(key)
		}
	}
	return nil
}

func notKept(key string) error {
	return refusal.New(refusal.NoSuchKey, "the content of %q is no longer kept", key)
}

// carrySmallBodies puts the small bodies of a revived object into the change. A
// backup follows the journal with a floor of its own, and may have swept them.
func (t *txn) carrySmallBodies(key string, o *change.Object) error {
	contents, size := t.change.Contents, 0
	for _, p := range o.GetParts() {
		b := p.Body
		if b.GetSize() == 0 || b.Blob || slices.ContainsFunc(contents, func(c *change.Content) bool { return bytes.Equal(c.Id, b.Id) }) {
			continue
		}
		data, err := t.view.Content(nil, b)
		if errors.Is(err, state.ErrNoBody) {
			return notKept(key)
		} else if err != nil {
			return err
		}
		contents, size = append(contents, &change.Content{Id: b.Id, Data: data}), size+len(data)
	}
	if size == 0 {
		return nil
	}
	if err := t.store.cfg.Room(int64(size)); err != nil {
		return err
	}
	t.change.Contents, t.changeBytes = contents, t.changeBytes+size
	return nil
}
