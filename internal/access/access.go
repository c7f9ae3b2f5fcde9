// Package access decides who may do what. It is the one place that does, and
// its default is no.
//
// A request must first be within the scope of its key. Then a Deny in the
// bucket's policy refuses it; failing that, ownership, an Allow in the policy or
// a grant in an ACL admits it. Root, with a key that nothing narrows, skips all
// of this.
//
// The package does no I/O and proves no identity: it trusts the caller and the
// records that it is shown.
package access

import (
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/policy"
)

// Query asks whether a caller may take one action.
type Query struct {
	Caller *op.Caller
	// Action is a policy's name for it, such as "s3:GetObject".
	Action     string
	BucketName string
	// Bucket is nil if there is none of that name. The answer is then whether
	// the caller may create one; for another action, it is no.
	Bucket *change.Bucket
	// With s3:ListBucket, a Key asks whether the caller may learn that this key
	// is absent, and stands for the listing's prefix.
	Key, VersionID string
	// Object is nil if there is none, and where a write makes a new one.
	Object *change.Object
	Now    time.Time

	// HeadBucket marks an s3:ListBucket that reveals no keys, and so is open to
	// a key with a prefix.
	HeadBucket bool
	// Initiator is the account that opened the upload concerned, if any.
	Initiator string
}

// Judge answers queries, and keeps the policies that it has parsed. It is safe
// for concurrent use.
type Judge struct {
	policies cache
}

// NewJudge returns a judge with an empty cache.
func NewJudge() *Judge { return new(Judge) }

// Allows reports whether the caller may take the action.
func (j *Judge) Allows(q Query) bool {
	if q.Caller.IsRoot() {
		return true
	}
	if !j.inScope(&q) {
		return false
	}
	account := q.Caller.Account()
	switch {
	case q.Action == "s3:CreateBucket" || q.Action == "s3:ListAllMyBuckets":
		return account != ""
	case q.Bucket == nil:
		return false
	case managesPolicy(q.Action) && account == q.Bucket.Owner && q.Caller.GetScope() == nil:
		// No policy can lock its owner out for good.
		return true
	}

	decision := j.bucketDecision(&q)
	switch {
	case decision == policy.Deny:
		return false
	case administers(q.Caller, q.Bucket), owns(&q), granted(&q):
		return true
	}
	// A bucket's owner cannot give away an object that it does not own.
	return decision == policy.Allow && ownerOf(&q) == q.Bucket.Owner
}

// ListsBucket reports whether a bucket belongs in the caller's list of buckets.
func (j *Judge) ListsBucket(caller *op.Caller, bucket *change.Bucket) bool {
	if len(caller.GetScope().GetBuckets()) > 0 {
		return namesBucket(caller.GetScope(), bucket.Name)
	}
	return administers(caller, bucket) || caller.Account() != "" && caller.Account() == bucket.Owner
}

func (j *Judge) bucketDecision(q *Query) policy.Decision {
	document := q.Bucket.Setting(change.Setting_POLICY).GetPolicy()
	if len(document) == 0 {
		return policy.Silent
	}
	p := j.policies.get(q.Bucket.Name, document)
	decision := evaluate(p, q)
	if decision == policy.Allow && p.IsPublic() && q.Bucket.PublicAccessBlock().GetRestrictPublicBuckets() {
		return policy.Silent
	}
	return decision
}

func managesPolicy(action string) bool {
	return action == "s3:GetBucketPolicy" || action == "s3:PutBucketPolicy" || action == "s3:DeleteBucketPolicy"
}

// administers reports whether the caller has the bucket and all in it, whoever
// owns them: it is root, or root gave its key this bucket.
func administers(caller *op.Caller, bucket *change.Bucket) bool {
	return caller.GetServer() || caller.Account() == change.RootAccount ||
		caller.Account() != "" && namesBucket(caller.GetScope(), bucket.GetName())
}

// owns reports whether the action concerns something of the caller's own.
func owns(q *Query) bool {
	account := q.Caller.Account()
	if account == "" {
		return false
	}
	switch q.Action {
	case "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts":
		if account == q.Initiator {
			return true
		}
	case "s3:GetObjectTagging", "s3:GetObjectVersionTagging", "s3:PutObjectTagging", "s3:PutObjectVersionTagging",
		"s3:DeleteObjectTagging", "s3:DeleteObjectVersionTagging":
		if aclsEnabled(q.Bucket) && account == q.Object.GetOwner() {
			return true
		}
	}
	return account == ownerOf(q)
}

// ownerOf returns the account in whose gift the action is. An object's content
// and ACL are its owner's; all else, deleting it included, is the bucket owner's.
func ownerOf(q *Query) string {
	if objectPermission(q.Action) != change.Grant_NO_PERMISSION && aclsEnabled(q.Bucket) && q.Object.GetOwner() != "" {
		return q.Object.Owner
	}
	return q.Bucket.Owner
}
