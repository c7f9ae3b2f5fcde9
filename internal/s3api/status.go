package s3api

import (
	"net/http"

	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// The S3 codes that arise only here.
const (
	accessForbidden       refusal.Code = "AccessForbidden"
	badRequest            refusal.Code = "BadRequest"
	headersTooLarge       refusal.Code = "RequestHeaderSectionTooLarge"
	invalidDigest         refusal.Code = "InvalidDigest"
	invalidPartNumber     refusal.Code = "InvalidPartNumber"
	invalidRange          refusal.Code = "InvalidRange"
	invalidStorageClass   refusal.Code = "InvalidStorageClass"
	malformedPOST         refusal.Code = "MalformedPOSTRequest"
	messageTooLong        refusal.Code = "MaxMessageLengthExceeded"
	metadataTooLarge      refusal.Code = "MetadataTooLarge"
	missingSecurityHeader refusal.Code = "MissingSecurityHeader"
	preambleTooLong       refusal.Code = "MaxPostPreDataLengthExceededError"
	unexpectedContent     refusal.Code = "UnexpectedContent"

	noCORS              refusal.Code = "NoSuchCORSConfiguration"
	noConfiguration     refusal.Code = "NoSuchConfiguration"
	noEncryption        refusal.Code = "ServerSideEncryptionConfigurationNotFoundError"
	noLifecycle         refusal.Code = "NoSuchLifecycleConfiguration"
	noLockOnBucket      refusal.Code = "ObjectLockConfigurationNotFoundError"
	noLockOnObject      refusal.Code = "NoSuchObjectLockConfiguration"
	noOwnership         refusal.Code = "OwnershipControlsNotFoundError"
	noPolicy            refusal.Code = "NoSuchBucketPolicy"
	noPublicAccessBlock refusal.Code = "NoSuchPublicAccessBlockConfiguration"
	noReplication       refusal.Code = "ReplicationConfigurationNotFoundError"
	noTags              refusal.Code = "NoSuchTagSet"
	noWebsite           refusal.Code = "NoSuchWebsiteConfiguration"

	// clientGone is Tarn's own. A client that has only half closed still sees it.
	clientGone refusal.Code = "RequestCanceled"
)

func statusOf(code refusal.Code) int {
	switch code {
	case refusal.AccessDenied, refusal.InvalidAccessKeyID, refusal.QuotaExceeded, accessForbidden,
		sigv4.RequestTimeTooSkewed, sigv4.SignatureDoesNotMatch:
		return http.StatusForbidden
	case refusal.NoSuchBucket, refusal.NoSuchKey, refusal.NoSuchUpload, refusal.NoSuchVersion, refusal.NotFound,
		noCORS, noConfiguration, noEncryption, noLifecycle, noLockOnBucket, noLockOnObject, noOwnership,
		noPolicy, noPublicAccessBlock, noReplication, noTags, noWebsite:
		return http.StatusNotFound
	case refusal.MethodNotAllowed:
		return http.StatusMethodNotAllowed
	case refusal.BucketAlreadyExists, refusal.BucketAlreadyOwnedByYou, refusal.BucketNotEmpty,
		refusal.InvalidBucketState, refusal.Conflict:
		return http.StatusConflict
	case sigv4.MissingContentLength:
		return http.StatusLengthRequired
	case refusal.PreconditionFailed:
		return http.StatusPreconditionFailed
	case invalidRange, invalidPartNumber:
		return http.StatusRequestedRangeNotSatisfiable
	case refusal.InternalError:
		return http.StatusInternalServerError
	case refusal.NotImplemented:
		return http.StatusNotImplemented
	case refusal.ServiceUnavailable, refusal.SlowDown, clientGone:
		return http.StatusServiceUnavailable
	case refusal.StorageFull:
		return http.StatusInsufficientStorage
	default:
		return http.StatusBadRequest
	}
}
