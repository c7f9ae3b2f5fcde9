package policy

import "strings"

// The actions that a policy may name. Those of features that Tarn lacks are
// here too, so that a policy written for AWS or MinIO can be put as it is.
const (
	objectActions = `
		AbortMultipartUpload BypassGovernanceRetention DeleteObject DeleteObjectTagging DeleteObjectVersion
		DeleteObjectVersionTagging GetObject GetObjectAcl GetObjectAttributes GetObjectLegalHold
		GetObjectRetention GetObjectTagging GetObjectTorrent GetObjectVersion GetObjectVersionAcl
		GetObjectVersionAttributes GetObjectVersionForReplication GetObjectVersionTagging
		GetObjectVersionTorrent InitiateReplication ListMultipartUploadParts
		ObjectOwnerOverrideToBucketOwner PutObject PutObjectAcl PutObjectLegalHold PutObjectRetention
		PutObjectTagging PutObjectVersionAcl PutObjectVersionTagging ReplicateDelete ReplicateObject
		ReplicateTags RestoreObject`
	bucketActions = `
		CreateBucket DeleteBucket DeleteBucketPolicy DeleteBucketWebsite ForceDeleteBucket
		GetAccelerateConfiguration GetAccountPublicAccessBlock GetAnalyticsConfiguration GetBucketAcl
		GetBucketCORS GetBucketLocation GetBucketLogging GetBucketNotification
		GetBucketObjectLockConfiguration GetBucketOwnershipControls GetBucketPolicy GetBucketPolicyStatus
		GetBucketPublicAccessBlock GetBucketRequestPayment GetBucketTagging GetBucketVersioning
		GetBucketWebsite GetEncryptionConfiguration GetIntelligentTieringConfiguration
		GetInventoryConfiguration GetLifecycleConfiguration GetMetricsConfiguration
		GetReplicationConfiguration HeadBucket ListAllMyBuckets ListBucket ListBucketMultipartUploads
		ListBucketVersions ListenBucketNotification ListenNotification PutAccelerateConfiguration
		PutAccountPublicAccessBlock PutAnalyticsConfiguration PutBucketAcl PutBucketCORS PutBucketLogging
		PutBucketNotification PutBucketObjectLockConfiguration PutBucketOwnershipControls PutBucketPolicy
		PutBucketPublicAccessBlock PutBucketRequestPayment PutBucketTagging PutBucketVersioning
		PutBucketWebsite PutEncryptionConfiguration PutIntelligentTieringConfiguration
		PutInventoryConfiguration PutLifecycleConfiguration PutMetricsConfiguration
		PutReplicationConfiguration`
)

// actionIndexes numbers the actions from 1, those on objects first. It never changes.
var actionIndexes, lastObjectAction = func() (map[string]int, int) {
	indexes := make(map[string]int)
	for name := range strings.FieldsSeq(objectActions + bucketActions) {
		indexes["s3:"+name] = len(indexes) + 1
	}
	return indexes, len(strings.Fields(objectActions))
}()

// actionIndex is zero for an action that is not listed.
func actionIndex(action string) int { return actionIndexes[action] }

// IsObjectAction reports whether an action's resource is an object, not a bucket.
func IsObjectAction(action string) bool {
	i := actionIndex(action)
	return 0 < i && i <= lastObjectAction
}

// actionSet has a bit for each index. Wildcards are expanded once, when parsed.
type actionSet [2]uint64

func (s *actionSet) has(i int) bool { return s[i/64]&(1<<(i%64)) != 0 }

// add takes the actions that match a pattern, in any case, and reports whether any do.
func (s *actionSet) add(source string) bool {
	source = strings.ToLower(source)
	if source == "*" || source == "s3:*" {
		*s = actionSet{^uint64(0), ^uint64(0)}
		return true
	}
	p, err := compile(source, syntax{wildcards: true})
	if err != nil {
		return false
	}
	found := false
	for action, i := range actionIndexes {
		if p.matches(strings.ToLower(action), nil) {
			s[i/64] |= 1 << (i % 64)
			found = true
		}
	}
	return found
}
