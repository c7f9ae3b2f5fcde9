package store

import (
	"time"

	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

func (t *txn) needLock() error {
	if t.bucket.Exists() && t.bucket.Record.ObjectLock() == nil {
		return refusal.New(refusal.InvalidRequest, "the bucket has no object lock configuration")
	}
	return nil
}

// retainByDefault gives a new version the bucket's retention, if it has none in force.
func (t *txn) retainByDefault(o *change.Object) {
	if lock := t.bucket.Record.ObjectLock(); lock.GetMode() != change.Retention_NONE && !o.Retention.Active(t.now) && !o.DeleteMarker {
		o.Retention = &change.Retention{Mode: lock.Mode, UntilMs: t.now.UTC().AddDate(int(lock.Years), 0, int(lock.Days)).UnixMilli()}
	}
}

// checkUnlocked refuses to destroy a version, which may be nil, that is protected.
func (t *txn) checkUnlocked(key string, o *change.Object, bypass bool) error {
	if o.GetLegalHold().GetOn() {
		return refusal.New(refusal.AccessDenied, "Access Denied: the version is under a legal hold")
	}
	return t.checkUnretained(key, o, bypass)
}

func (t *txn) checkUnretained(key string, o *change.Object, bypass bool) error {
	r := o.GetRetention()
	if !r.Active(t.now) {
		return nil
	}
	if r.Mode == change.Retention_GOVERNANCE && bypass {
		return t.permit(access.Query{Action: "s3:BypassGovernanceRetention", Key: key, VersionID: o.VersionId, Object: o})
	}
	return refusal.New(refusal.AccessDenied, "Access Denied: the version is protected by object lock in %s mode until %s",
		r.Mode, time.UnixMilli(r.UntilMs).UTC().Format(time.RFC3339))
}

func (t *txn) setRetention(s *op.SetRetention) error {
	if err := t.needLock(); err != nil {
		return err
	}
	return t.amend(change.Type_RETENTION_SET, change.Event_NO_EVENT, func(o *change.Object) (bool, error) {
		next := &change.Retention{Stamp: t.stamp(), Mode: s.Retention.GetMode(), UntilMs: s.Retention.GetUntilMs()}
		if next.Mode != o.Retention.GetMode() || next.UntilMs < o.Retention.GetUntilMs() {
			if err := t.checkUnretained(t.req.Key, o, s.BypassGovernance); err != nil {
				return false, err
			}
		}
		o.Retention = next
		return true, nil
	})
}

func (t *txn) setLegalHold(s *op.SetLegalHold) error {
	if err := t.needLock(); err != nil {
		return err
	}
	return t.amend(change.Type_LEGAL_HOLD_SET, change.Event_NO_EVENT, func(o *change.Object) (bool, error) {
		o.LegalHold = &change.LegalHold{Stamp: t.stamp(), On: s.On}
		return true, nil
	})
}
