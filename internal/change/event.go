package change

import (
	"slices"
	"strings"
)

// Name returns the event's name on AWS, without "s3:".
func (e Event) Name() string {
	switch e {
	case Event_CREATED_PUT:
		return "ObjectCreated:Put"
	case Event_CREATED_POST:
		return "ObjectCreated:Post"
	case Event_CREATED_COPY:
		return "ObjectCreated:Copy"
	case Event_CREATED_MULTIPART:
		return "ObjectCreated:CompleteMultipartUpload"
	case Event_REMOVED_DELETE:
		return "ObjectRemoved:Delete"
	case Event_REMOVED_MARKER:
		return "ObjectRemoved:DeleteMarkerCreated"
	case Event_TAGGING_PUT:
		return "ObjectTagging:Put"
	case Event_TAGGING_DELETE:
		return "ObjectTagging:Delete"
	case Event_ACL_PUT:
		return "ObjectAcl:Put"
	case Event_EXPIRED_DELETE:
		return "LifecycleExpiration:Delete"
	case Event_EXPIRED_MARKER:
		return "LifecycleExpiration:DeleteMarkerCreated"
	case Event_CREATED_BUCKET:
		return "BucketCreated:*"
	case Event_REMOVED_BUCKET:
		return "BucketRemoved:*"
	default:
		return ""
	}
}

// MinioName returns the event's name under MinIO, without "s3:".
func (e Event) MinioName() string {
	switch e {
	case Event_TAGGING_PUT:
		return "ObjectCreated:PutTagging"
	case Event_TAGGING_DELETE:
		return "ObjectCreated:DeleteTagging"
	case Event_EXPIRED_DELETE:
		return Event_REMOVED_DELETE.Name()
	case Event_EXPIRED_MARKER:
		return Event_REMOVED_MARKER.Name()
	default:
		return e.Name()
	}
}

// NameMatches reports whether a pattern such as "s3:ObjectCreated:*" covers an
// event's name. The pattern's "s3:" is optional.
func NameMatches(pattern, name string) bool {
	pattern = strings.TrimPrefix(pattern, "s3:")
	if family, ok := strings.CutSuffix(pattern, "*"); ok {
		return name != "" && strings.HasPrefix(name, family)
	}
	return name != "" && pattern == name
}

// Matches reports whether the rule wants an event on a raw key. A rule under a
// MinIO ARN knows events by MinIO's names too.
func (r *NotificationRule) Matches(e Event, key string) bool {
	named := slices.ContainsFunc(r.Events, func(pattern string) bool {
		return NameMatches(pattern, e.Name()) || r.Wildcards && NameMatches(pattern, e.MinioName())
	})
	if r.Wildcards {
		return named && Glob(r.Prefix+"*", key) && Glob("*"+r.Suffix, key)
	}
	return named && strings.HasPrefix(key, r.Prefix) && strings.HasSuffix(key, r.Suffix)
}

// Glob reports whether text fits a pattern in which * stands for anything.
func Glob(pattern, text string) bool {
	head, rest, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == text
	}
	text, ok := strings.CutPrefix(text, head)
	for ok {
		var piece string
		if piece, rest, wild = strings.Cut(rest, "*"); !wild {
			return strings.HasSuffix(text, piece)
		}
		_, text, ok = strings.Cut(text, piece)
	}
	return false
}
