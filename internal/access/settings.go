package access

import (
	"slices"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/policy"
	"github.com/tarn-store/tarn/internal/refusal"
)

// CheckSetting refuses a setting that the bucket's access rules cannot take: a
// policy that does not parse or is blocked as public, or enforced ownership
// while the bucket's ACL still has grants to others.
func CheckSetting(bucket *change.Bucket, s *change.Setting) error {
	switch {
	case s.GetKind() == change.Setting_POLICY && len(s.Policy) > 0:
		p, err := policy.ParseBucket(s.Policy, bucket.Name)
		if err != nil {
			return err
		}
		if p.IsPublic() && bucket.PublicAccessBlock().GetBlockPublicPolicy() {
			return refusal.New(refusal.AccessDenied, "The bucket's BlockPublicPolicy setting forbids a public policy.")
		}
	case s.GetKind() == change.Setting_OWNERSHIP && s.Ownership == change.Ownership_BUCKET_OWNER_ENFORCED:
		if slices.ContainsFunc(bucketACL(bucket).GetGrants(), func(g *change.Grant) bool { return g.Account != bucket.Owner }) {
			return refusal.New(refusal.InvalidBucketACLWithOwnership,
				"Bucket cannot have ACLs set with ObjectOwnership's BucketOwnerEnforced setting. Make its ACL private first.")
		}
	}
	return nil
}

// IsPublic reports whether the bucket has a public policy, or a public grant in
// its own ACL that is in force. The ACLs of its objects are not looked at.
func IsPublic(bucket *change.Bucket) bool {
	if aclsEnabled(bucket) && !bucket.PublicAccessBlock().GetIgnorePublicAcls() &&
		slices.ContainsFunc(bucketACL(bucket).GetGrants(), isPublicGrant) {
		return true
	}
	p, err := policy.ParseBucket(bucket.Setting(change.Setting_POLICY).GetPolicy(), bucket.GetName())
	return err == nil && p.IsPublic()
}
