package access

import (
	"slices"
	"strings"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/policy"
)

// CheckScope refuses a scope whose policy does not parse.
func CheckScope(scope *change.Scope) error {
	if len(scope.GetPolicy()) == 0 {
		return nil
	}
	_, err := policy.ParseIdentity(scope.Policy)
	return err
}

// inScope reports whether every limit on the caller's key admits the query.
func (j *Judge) inScope(q *Query) bool {
	scope := q.Caller.GetScope()
	switch {
	case scope == nil:
		return true
	case len(scope.Buckets) > 0 && q.Action != "s3:ListAllMyBuckets" && !namesBucket(scope, q.bucketName()),
		scope.ReadOnly && !isRead(q.Action),
		scope.Prefix != "" && !withinPrefix(q, scope):
		return false
	}
	return len(scope.Policy) == 0 || evaluate(j.policies.get("", scope.Policy), q) == policy.Allow
}

func (q *Query) bucketName() string {
	if q.Bucket != nil {
		return q.Bucket.Name
	}
	return q.BucketName
}

func namesBucket(scope *change.Scope, name string) bool {
	return slices.Contains(scope.GetBuckets(), name)
}

func isRead(action string) bool {
	return strings.HasPrefix(action, "s3:Get") || strings.HasPrefix(action, "s3:List")
}

// withinPrefix keeps a key from the bucket's settings as well as from other
// objects: a policy, a lifecycle rule or a notification would reach them all.
func withinPrefix(q *Query, scope *change.Scope) bool {
	switch q.Action {
	case "s3:ListBucket", "s3:ListBucketVersions", "s3:ListBucketMultipartUploads":
		prefixes := q.values("s3:prefix")
		return q.HeadBucket || len(prefixes) == 1 && strings.HasPrefix(prefixes[0], scope.Prefix)
	case "s3:ListAllMyBuckets", "s3:GetBucketLocation", "s3:GetBucketVersioning", "s3:GetBucketObjectLockConfiguration":
		// Clients ask these before they will do anything else.
		return true
	case "s3:CreateBucket":
		// rclone creates the bucket before it uploads. It takes "exists already"
		// in its stride, but not "denied".
		return q.Bucket != nil || len(scope.Buckets) > 0
	}
	return policy.IsObjectAction(q.Action) && strings.HasPrefix(q.Key, scope.Prefix)
}
