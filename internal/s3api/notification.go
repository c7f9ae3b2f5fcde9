package s3api

import (
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/s3xml"
)

func showNotification(_ *call, w *s3xml.Writer, b *change.Bucket) error {
	w.Notification(b.Setting(change.Setting_NOTIFICATION).GetNotification())
	return nil
}

func readNotification(c *call, data []byte) (*change.Setting, error) {
	rules, err := s3xml.ParseNotification(data)
	if err != nil {
		return nil, err
	}
	for i, r := range rules {
		if err := c.resolveRule(r); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(rules[:i], func(earlier *change.NotificationRule) bool { return repeats(earlier, r) }) {
			// mc event add --ignore-existing knows this refusal by its first sentence.
			return nil, refusal.New(refusal.InvalidArgument,
				"An object key name filtering rule defined with overlapping prefixes, overlapping suffixes, or overlapping combinations "+
					"of prefixes and suffixes for the same event types. The listener %q already gets these events.", r.Listener)
		}
	}
	return &change.Setting{Kind: change.Setting_NOTIFICATION, Notification: rules}, nil
}

// resolveRule ties a rule to its listener, and makes its filter one for raw keys.
func (c *call) resolveRule(r *change.NotificationRule) error {
	if err := checkEventNames(r.Events); err != nil {
		return err
	}
	names, minio := listenerNames(r.Arn)
	if len(names) == 0 {
		return refusal.New(refusal.InvalidArgument, "The ARN %.256q is not valid. Name a listener as arn:tarn:sqs::NAME:TYPE.", r.Arn)
	}
	r.Prefix, r.Suffix, r.Wildcards = r.GivenPrefix, r.GivenSuffix, minio
	if !minio {
		r.Prefix, r.Suffix = formDecoded(r.GivenPrefix), formDecoded(r.GivenSuffix)
	}
	if has := c.h.cfg.HasListener; has != nil {
		for _, name := range names {
			if exists, err := has(c.ctx, name); err != nil || exists {
				r.Listener = name
				return err
			}
		}
	}
	return refusal.New(refusal.InvalidArgument,
		"Unable to validate the destination %.256q: there is no listener %.64q. Add it with: tarn listener add", r.Arn, names[len(names)-1])
}

// listenerNames returns the listeners that an ARN may mean, the likeliest first.
func listenerNames(arn string) (names []string, minio bool) {
	fields := strings.Split(arn, ":")
	if len(fields) < 6 || fields[0] != "arn" {
		return nil, false
	}
	switch partition, name := fields[1], fields[4]; {
	case partition == "tarn" && name != "":
		return []string{name}, false
	case partition == "minio" && name != "":
		return []string{name + "-" + fields[5], name}, true
	case strings.HasPrefix(partition, "aws") && fields[len(fields)-1] != "":
		return fields[len(fields)-1:], false
	default:
		return nil, false
	}
}

// formDecoded leaves alone what was plainly not encoded, such as "100%".
func formDecoded(value string) string {
	if decoded, err := url.QueryUnescape(value); err == nil && utf8.ValidString(decoded) {
		return decoded
	}
	return value
}

// checkEventNames refuses a misspelt name, which would silently announce nothing.
// It accepts the families of AWS and MinIO that never fire here.
func checkEventNames(names []string) error {
	for _, name := range names {
		rest, prefixed := strings.CutPrefix(name, "s3:")
		if !prefixed || !fires(name) && !neverFires(rest) {
			return refusal.New(refusal.InvalidArgument, "The event %.64q is not supported for notifications. Use a name such as s3:ObjectCreated:*.", name)
		}
	}
	return nil
}

func neverFires(name string) bool {
	switch family, _, _ := strings.Cut(name, ":"); family {
	case "ObjectAccessed", "ObjectRestore", "ObjectTransition", "Replication", "Scanner", "LifecycleTransition",
		"IntelligentTiering", "ReducedRedundancyLostObject", "LifecycleDelMarkerExpiration", "ObjectAnnotation":
		return true
	}
	return slices.Contains([]string{"ObjectCreated:PutRetention", "ObjectCreated:PutLegalHold", "ObjectRemoved:NoOP", "ObjectRemoved:DeleteAllVersions"}, name)
}

func fires(name string) bool {
	for e := change.Event_CREATED_PUT; e <= change.Event_REMOVED_BUCKET; e++ {
		if change.NameMatches(name, e.Name()) || change.NameMatches(name, e.MinioName()) {
			return true
		}
	}
	return false
}

// repeats reports whether two rules send one listener some event for the same keys.
func repeats(a, b *change.NotificationRule) bool {
	if a.Listener != b.Listener || a.Prefix != b.Prefix || a.Suffix != b.Suffix {
		return false
	}
	for e := change.Event_CREATED_PUT; e <= change.Event_REMOVED_BUCKET; e++ {
		if key := a.Prefix + a.Suffix; a.Matches(e, key) && b.Matches(e, key) {
			return true
		}
	}
	return slices.ContainsFunc(a.Events, func(name string) bool { return slices.Contains(b.Events, name) })
}
