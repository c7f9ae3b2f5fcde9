package declare

import (
	"context"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

// ensureBucket writes only what differs, so that a restart is no change to
// replicate or announce.
func ensureBucket(ctx context.Context, doer op.Doer, want config.Bucket) error {
	do := func(action string, req *op.Request) (*op.Reply, error) {
		req.Caller, req.Action, req.Bucket = op.Server(), action, want.Name
		return doer.Do(ctx, req)
	}
	_, err := do("s3:CreateBucket", &op.Request{Op: &op.Request_MakeBucket{MakeBucket: &op.MakeBucket{Owner: want.Owner}}})
	if code := refusal.CodeOf(err); err != nil && code != refusal.BucketAlreadyOwnedByYou && code != refusal.BucketAlreadyExists {
		return err
	}
	head, err := do("s3:ListBucket", &op.Request{Op: &op.Request_HeadBucket{HeadBucket: &op.HeadBucket{}}})
	if err != nil {
		return err
	}
	have := head.Bucket
	for _, step := range []struct {
		differs bool
		action  string
		setting *change.Setting
	}{
		{
			(want.Versioning || want.ObjectLock) && have.Versioning() != change.Versioning_ENABLED,
			"s3:PutBucketVersioning", &change.Setting{Kind: change.Setting_VERSIONING, Versioning: change.Versioning_ENABLED},
		},
		{
			want.ObjectLock && have.ObjectLock() == nil,
			"s3:PutBucketObjectLockConfiguration", &change.Setting{Kind: change.Setting_OBJECT_LOCK, ObjectLock: &change.ObjectLock{}},
		},
		{
			want.Quota != 0 && want.Quota != have.Setting(change.Setting_QUOTA).GetQuotaBytes(),
			"s3:PutBucketQuota", &change.Setting{Kind: change.Setting_QUOTA, QuotaBytes: want.Quota},
		},
		{
			want.Policy != "" && want.Policy != string(have.Setting(change.Setting_POLICY).GetPolicy()),
			"s3:PutBucketPolicy", &change.Setting{Kind: change.Setting_POLICY, Policy: []byte(want.Policy)},
		},
	} {
		if !step.differs {
			continue
		}
		if _, err := do(step.action, &op.Request{Op: &op.Request_Configure{Configure: &op.Configure{Setting: step.setting}}}); err != nil {
			return err
		}
	}
	return nil
}
