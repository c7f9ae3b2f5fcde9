// Package refusal is the error that a request is answered with: one of S3's
// codes and a sentence for the user. It knows no HTTP status.
//
// A refused write has certainly not happened, unless the code is OutcomeUnknown.
package refusal

import (
	"errors"
	"fmt"
)

// Code is an S3 error code, or one of Tarn's own.
type Code string

// The codes that the layers below HTTP give.
const (
	AccessControlListNotSupported Code = "AccessControlListNotSupported"
	AccessDenied                  Code = "AccessDenied"
	BadDigest                     Code = "BadDigest"
	BucketAlreadyExists           Code = "BucketAlreadyExists"
	BucketAlreadyOwnedByYou       Code = "BucketAlreadyOwnedByYou"
	BucketNotEmpty                Code = "BucketNotEmpty"
	EntityTooLarge                Code = "EntityTooLarge"
	EntityTooSmall                Code = "EntityTooSmall"
	IdempotencyParameterMismatch  Code = "IdempotencyParameterMismatch"
	IncompleteBody                Code = "IncompleteBody"
	InternalError                 Code = "InternalError"
	InvalidAccessKeyID            Code = "InvalidAccessKeyId"
	InvalidArgument               Code = "InvalidArgument"
	InvalidBucketACLWithOwnership Code = "InvalidBucketAclWithObjectOwnership"
	InvalidBucketName             Code = "InvalidBucketName"
	InvalidBucketState            Code = "InvalidBucketState"
	InvalidPart                   Code = "InvalidPart"
	InvalidPartOrder              Code = "InvalidPartOrder"
	InvalidRequest                Code = "InvalidRequest"
	KeyTooLong                    Code = "KeyTooLongError"
	MalformedPolicy               Code = "MalformedPolicy"
	MethodNotAllowed              Code = "MethodNotAllowed"
	NoSuchBucket                  Code = "NoSuchBucket"
	NoSuchKey                     Code = "NoSuchKey"
	NoSuchUpload                  Code = "NoSuchUpload"
	NoSuchVersion                 Code = "NoSuchVersion"
	NotImplemented                Code = "NotImplemented"
	PreconditionFailed            Code = "PreconditionFailed"
	ServiceUnavailable            Code = "ServiceUnavailable"
	SlowDown                      Code = "SlowDown"
	TooManyBuckets                Code = "TooManyBuckets"

	// QuotaExceeded says that the bucket is at its quota.
	QuotaExceeded Code = "QuotaExceeded"
	// StorageFull says that the disk has no room for more data.
	StorageFull Code = "StorageFull"
	// OutcomeUnknown says that a write may or may not have committed. Clients
	// see it as ServiceUnavailable.
	OutcomeUnknown Code = "OutcomeUnknown"
	// NoSuchCall is for a path under /_tarn/ that is not served.
	NoSuchCall Code = "NoSuchCall"
	// NotFound and Conflict concern keys, feeds, nodes and other things of Tarn's own.
	NotFound Code = "NotFound"
	Conflict Code = "Conflict"
)

// Error is a refusal.
type Error struct {
	Code    Code
	Message string
	// DeleteMarker says that the request met one, and VersionID which.
	DeleteMarker bool
	VersionID    string
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// New returns a refusal with a formatted message.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of err: none for nil, and InternalError for an error
// that is no refusal.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return InternalError
}

// Certain reports whether err shows that a write did not happen.
func Certain(err error) bool {
	code := CodeOf(err)
	return code != "" && code != OutcomeUnknown && code != InternalError
}
