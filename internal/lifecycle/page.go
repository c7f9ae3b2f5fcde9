package lifecycle

import (
	"context"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/expiry"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/state"
)

// A page bounds how long a snapshot is held, and how many keys one change latches.
const (
	pageVersions = 500
	pageUploads  = 100
	day          = 24 * time.Hour
)

// pass is one walk over a job's stretches.
type pass struct {
	began mark
	cost  time.Duration
	next  time.Time

	stretch int
	at      cursor
}

// cursor is the last version or upload that was read in a stretch.
type cursor struct {
	key      string
	stamp    *change.Stamp
	uploadID string
	// written is when that version made the next one noncurrent, and noncurrent
	// counts the key's noncurrent versions so far.
	written    int64
	noncurrent int
}

// page is one step of a pass, and the pass as it will be after it.
type page struct {
	pass
	job *job
	now time.Time

	expiries []*op.Expiry
	uploads  []*change.Upload
}

func (p *page) read(v state.View) error {
	s, read := p.job.stretches[p.stretch], p.readVersions
	if s.uploads {
		read = p.readUploads
	}
	more, err := read(v, s.prefix)
	if !more {
		p.stretch, p.at = p.stretch+1, cursor{}
	}
	return err
}

func (p *page) readUploads(v state.View, prefix string) (more bool, err error) {
	list := &op.ListUploads{List: &op.List{Prefix: prefix, After: p.at.key, Limit: pageUploads}, AfterUpload: p.at.uploadID}
	found, err := v.ListUploads(p.job.bucket, list)
	if err != nil {
		return false, err
	}
	for _, u := range found.Uploads {
		if p.ripe(p.job.rules.Upload(u)) {
			p.uploads = append(p.uploads, u)
		}
	}
	p.at = cursor{key: found.Next, uploadID: found.NextId}
	return found.Truncated, nil
}

func (p *page) readVersions(v state.View, prefix string) (more bool, err error) {
	var n int
	var failed error
	err = v.Versions(p.job.bucket, prefix, p.at.key, p.at.stamp, func(version state.Version) bool {
		failed = p.judge(v, version)
		n++
		return failed == nil && n < pageVersions
	})
	if failed != nil {
		return false, failed
	}
	return n == pageVersions, err
}

func (p *page) judge(v state.View, version state.Version) error {
	key, o, rules, newer := version.Key, version.Object, p.job.rules, p.at
	// A renamed or imported version has a Last-Modified from before it came here,
	// which must not cut short the life of the one that it covers.
	p.at = cursor{key: key, stamp: o.Stamp, written: max(o.Modified, o.Stamp.Time)}

	var kind op.Expiry_Kind
	var due expiry.Due
	switch {
	case !version.Latest:
		kind, due = op.Expiry_NONCURRENT, unlocked(rules.Noncurrent(key, o, newer.written, newer.noncurrent), o)
		if p.at.noncurrent = newer.noncurrent; !o.DeleteMarker {
			p.at.noncurrent++
		}
	case !o.DeleteMarker:
		kind, due = op.Expiry_CURRENT, rules.Current(key, o)
	default:
		if kind, due = op.Expiry_LONE_MARKER, rules.LoneMarker(key, o); !due.Never() {
			if all, err := v.NewestHidden(p.job.bucket, key, 2); err != nil || len(all) > 1 {
				return err
			}
		}
	}
	if p.ripe(due) {
		p.expiries = append(p.expiries, &op.Expiry{Kind: kind, Key: key, VersionId: o.VersionId, Stamp: o.Stamp, TagsStamp: o.Tags.GetStamp()})
	}
	return nil
}

// unlocked puts a removal off until the version's lock allows it. That is
// rounded up to midnight like all other deadlines, or a bucket whose locks end
// one after another would be scanned without rest.
func unlocked(due expiry.Due, o *change.Object) expiry.Due {
	if due.Never() || o.LegalHold.GetOn() {
		return expiry.Due{}
	}
	if o.Retention.Active(due.At) {
		due.At = time.UnixMilli(o.Retention.UntilMs).Truncate(day).Add(day)
	}
	return due
}

// ripe reports whether a deadline has come, and notes one that has not.
func (p *page) ripe(due expiry.Due) bool {
	if due.By(p.now) {
		return true
	}
	if !due.Never() && (p.next.IsZero() || due.At.Before(p.next)) {
		p.next = due.At
	}
	return false
}

func (p *page) write(ctx context.Context, doer op.Doer) error {
	for _, u := range p.uploads {
		abort := &op.Request_AbortUpload{AbortUpload: &op.AbortUpload{UploadId: u.Id}}
		_, err := doer.Do(ctx, &op.Request{Caller: op.Server(), Action: "s3:AbortMultipartUpload", Bucket: p.job.bucket, Key: u.Key, Op: abort})
		if code := refusal.CodeOf(err); err != nil && code != refusal.NoSuchUpload && code != refusal.NoSuchBucket {
			return err
		}
	}
	if len(p.expiries) == 0 {
		return nil
	}
	// What the store skips has been written since, which brings on another pass.
	expire := &op.Request_Expire{Expire: &op.Expire{Expiries: p.expiries, Rules: p.job.stamp}}
	_, err := doer.Do(ctx, &op.Request{Caller: op.Server(), Bucket: p.job.bucket, Op: expire})
	return err
}
