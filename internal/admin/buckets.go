package admin

import (
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

// Buckets has what S3 lacks of buckets: totals and quotas.
type Buckets struct{ Doer op.Doer }

// Routes implements Area.
func (b Buckets) Routes() []Route {
	return []Route{
		{Pattern: "GET /_tarn/v1/buckets", Access: AnyKey, Handler: JSON(b.list)},
		{Pattern: "PUT /_tarn/v1/buckets/{bucket}/quota", Access: Root, Handler: JSON(b.setQuota)},
	}
}

func (b Buckets) list(r *Request, _ None) ([]client.Bucket, error) {
	reply, err := b.Doer.Do(r.Context(), &op.Request{
		Caller: r.Caller, Action: "s3:ListAllMyBuckets", Op: &op.Request_ListBuckets{ListBuckets: &op.ListBuckets{}},
	})
	if err != nil {
		return nil, err
	}
	buckets := make([]client.Bucket, len(reply.Buckets))
	for i, info := range reply.Buckets {
		buckets[i] = describeBucket(info.Bucket, info.Totals)
	}
	return buckets, nil
}

func (b Buckets) setQuota(r *Request, quota client.Quota) (client.Bucket, error) {
	if quota.Bytes < 0 {
		return client.Bucket{}, refusal.New(refusal.InvalidArgument, "a quota cannot be negative; 0 removes it")
	}
	name := r.PathValue("bucket")
	setting := &change.Setting{Kind: change.Setting_QUOTA, QuotaBytes: quota.Bytes}
	_, err := b.Doer.Do(r.Context(), &op.Request{
		Caller: r.Caller, Action: "s3:PutBucketQuota", Bucket: name, Op: &op.Request_Configure{Configure: &op.Configure{Setting: setting}},
	})
	if err != nil {
		return client.Bucket{}, err
	}
	reply, err := b.Doer.Do(r.Context(), &op.Request{
		Caller: r.Caller, Action: "s3:ListBucket", Bucket: name, Op: &op.Request_HeadBucket{HeadBucket: &op.HeadBucket{}},
	})
	if err != nil {
		return client.Bucket{}, err
	}
	return describeBucket(reply.Bucket, reply.Totals), nil
}

func describeBucket(b *change.Bucket, totals *op.Totals) client.Bucket {
	versioning := "off"
	switch b.Versioning() {
	case change.Versioning_ENABLED:
		versioning = "enabled"
	case change.Versioning_SUSPENDED:
		versioning = "suspended"
	}
	return client.Bucket{
		Name: b.Name, Owner: b.Owner, Created: time.Unix(0, b.Created).UTC(), Versioning: versioning,
		Objects: totals.GetObjects(), Versions: totals.GetVersions(), Bytes: totals.GetBytes(),
		QuotaBytes: b.Setting(change.Setting_QUOTA).GetQuotaBytes(),
	}
}
