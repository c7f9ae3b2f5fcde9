package s3api

import (
	"net/http"
	"strings"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

// conditionHeaders names the four preconditions on one object.
type conditionHeaders struct{ match, noneMatch, modifiedSince, unmodifiedSince string }

func onTarget() conditionHeaders {
	return conditionHeaders{"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"}
}

// onWrite leaves out the dates, which S3 does not apply to an upload.
func onWrite() conditionHeaders {
	return conditionHeaders{match: "If-Match", noneMatch: "If-None-Match"}
}

func onSource(prefix string) conditionHeaders {
	h := onTarget()
	return conditionHeaders{prefix + h.match, prefix + h.noneMatch, prefix + h.modifiedSince, prefix + h.unmodifiedSince}
}

// conditions returns nil if the request has none.
func (c *call) conditions(names conditionHeaders) *op.Conditions {
	match, noneMatch := strings.Join(c.header[names.match], ","), strings.Join(c.header[names.noneMatch], ",")
	modified, unmodified := unixSeconds(c.get(names.modifiedSince)), unixSeconds(c.get(names.unmodifiedSince))
	if match == "" && noneMatch == "" && modified == nil && unmodified == nil {
		return nil
	}
	return &op.Conditions{IfMatch: []byte(match), IfNoneMatch: []byte(noneMatch), IfModifiedSince: modified, IfUnmodifiedSince: unmodified}
}

// unixSeconds returns nil for what is not a date, which HTTP says to ignore.
func unixSeconds(date string) *int64 {
	if date == "" {
		return nil
	}
	t, err := http.ParseTime(date)
	if err != nil {
		return nil
	}
	return new(t.Unix())
}

func modifiedSeconds(o *change.Object) int64 { return o.Modified / int64(time.Second) }

func errPrecondition() error {
	return refusal.New(refusal.PreconditionFailed, "At least one of the pre-conditions you specified did not hold")
}

// checkRead applies the preconditions of a read, in HTTP's order: a date counts
// only in the absence of the ETag that would say the same.
func checkRead(cond *op.Conditions, o *change.Object) (notModified bool, err error) {
	switch {
	case cond == nil:
		return false, nil
	case len(cond.IfMatch) > 0:
		if !listsETag(string(cond.IfMatch), o.Etag) {
			return false, errPrecondition()
		}
	case cond.IfUnmodifiedSince != nil && modifiedSeconds(o) > *cond.IfUnmodifiedSince:
		return false, errPrecondition()
	}
	if len(cond.IfNoneMatch) > 0 {
		return listsETag(string(cond.IfNoneMatch), o.Etag), nil
	}
	return cond.IfModifiedSince != nil && modifiedSeconds(o) <= *cond.IfModifiedSince, nil
}

// listsETag takes ETags quoted or bare, and weak ones, which compressing proxies make.
func listsETag(list, etag string) bool {
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.Trim(strings.TrimPrefix(strings.TrimSpace(item), "W/"), `"`); item == "*" || item == etag {
			return true
		}
	}
	return false
}
