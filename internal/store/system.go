package store

import (
	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

// liveKey returns an access key that exists, or nil, to root.
func (t *txn) liveKey(accessKey string) (*change.Key, error) {
	if err := t.rootOnly(); err != nil {
		return nil, err
	}
	key, err := t.state.Key(accessKey)
	if key.GetRemoved() {
		return nil, err
	}
	return key, err
}

func (t *txn) putKey(p *op.PutKey) error {
	old, err := t.liveKey(p.Key.GetAccessKey())
	switch {
	case err != nil:
		return err
	case p.Key.GetAccessKey() == "" || p.Key.Account == "" || len(p.Key.SealedSecret) == 0:
		return refusal.New(refusal.InvalidArgument, "a key needs an access key, a secret and an account")
	case old != nil && !p.Replace:
		return refusal.New(refusal.Conflict, "the access key %s exists: remove it first, or choose another", old.AccessKey)
	}
	if err := access.CheckScope(p.Key.Scope); err != nil {
		return err
	}
	key := p.Key.CloneVT()
	key.Stamp, key.Removed, key.Created = t.stamp(), false, t.now.UnixNano()
	t.change.Type, t.change.KeyEffect = change.Type_KEY_MADE, &change.KeyEffect{Before: old, After: key}
	return checkText(key)
}

func (t *txn) removeKey(r *op.RemoveKey) error {
	old, err := t.liveKey(r.AccessKey)
	if err != nil {
		return err
	} else if old == nil {
		return refusal.New(refusal.NotFound, "there is no access key %q: see tarn key list", r.AccessKey)
	}
	gone := &change.Key{AccessKey: old.AccessKey, Stamp: t.stamp(), Removed: true, Account: old.Account, PeerSite: old.PeerSite}
	t.change.Type, t.change.KeyEffect = change.Type_KEY_REMOVED, &change.KeyEffect{Before: old, After: gone}
	return nil
}

func (t *txn) raiseMarks(want *change.Marks) error {
	if err := t.rootOnly(); err != nil {
		return err
	}
	old := t.state.Marks()
	marks := &change.Marks{
		Fence:          max(old.Fence, want.Fence),
		KeepTombstones: old.KeepTombstones || want.KeepTombstones,
		PrunedBefore:   max(old.PrunedBefore, want.PrunedBefore),

		PeersPrunedBefore: max(old.PeersPrunedBefore, want.PeersPrunedBefore),
	}
	if !marks.EqualVT(old) {
		t.change.Type, t.change.Marks = change.Type_MARKS_SET, marks
	}
	return nil
}
