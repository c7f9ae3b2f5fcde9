package store

import (
	"time"
	"unicode/utf8"

	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/state"
)

// Limits, which are AWS's where it has one.
const (
	MaxKeyBytes    = 1024
	MaxParts       = 10_000
	MinPartBytes   = 5 << 20
	MaxObjectBytes = 5 << 40
	MaxPageEntries = 1000
	// MaxBuckets is for each data group, which keeps its buckets in memory.
	MaxBuckets = 10_000
	// maxChangeBytes is where a change to many keys stops taking more.
	maxChangeBytes = 16 << 20
)

// txn is the evaluation of one request.
type txn struct {
	store  *Store
	req    *op.Request
	state  *state.State
	view   state.View
	bucket state.Bucket
	now    time.Time

	reply  op.Reply
	totals op.Totals
	// change is appended if it is given a type.
	change      *change.Change
	changeBytes int
	// draft, if set, is the view and shows the change's effects so far.
	draft *state.Draft
	// unlatched says that the view may be later than bucket.
	unlatched bool
	// unfinished asks for another evaluation once the change is applied.
	unfinished bool
}

func (s *Store) begin(g Group, req *op.Request) *txn {
	t := &txn{store: s, req: req, state: g.State(), bucket: g.State().Bucket(req.Bucket), now: s.cfg.Now()}
	if t.bucket.Exists() {
		t.totals.Objects, t.totals.Versions, t.totals.Bytes = t.bucket.Objects, t.bucket.Versions, t.bucket.Bytes
		t.reply.Bucket, t.reply.Totals = t.bucket.Record, &t.totals
	}
	return t
}

// stamp returns a stamp above every one that the group has applied or this node
// has handed out.
func (t *txn) stamp() *change.Stamp {
	for {
		last := t.store.lastStamp.Load()
		next := max(t.now.UnixNano(), last+1, t.state.Position().Stamp+1)
		if t.store.lastStamp.CompareAndSwap(last, next) {
			return &change.Stamp{Time: next, Site: t.store.cfg.Site.Id}
		}
	}
}

func (t *txn) versioning() change.Versioning { return t.bucket.Record.Versioning() }

// findBucket checks that the bucket is there and is the one that the caller means.
func (t *txn) findBucket() error {
	b := t.bucket.Record
	switch {
	case !t.bucket.Exists() || t.req.BucketCreated != 0 && t.req.BucketCreated != b.Created:
		return refusal.New(refusal.NoSuchBucket, "there is no bucket %q", t.req.Bucket)
	case t.req.ExpectedOwner != "" && t.req.ExpectedOwner != b.Owner:
		return refusal.New(refusal.AccessDenied, "the bucket does not belong to the expected owner")
	}
	return nil
}

// permit asks the one place that decides access. It fills in who, where and when.
func (t *txn) permit(q access.Query) error {
	q.Caller, q.BucketName, q.Now = t.req.Caller, t.req.Bucket, t.now
	if t.bucket.Exists() {
		q.Bucket = t.bucket.Record
	}
	if !t.store.judge.Allows(q) {
		return denied(q.Action)
	}
	return nil
}

func denied(action string) error {
	return refusal.New(refusal.AccessDenied, "Access Denied: the caller may not %s here", action)
}

// enter finds the bucket and checks the request's action on it, or on a key
// that the request is about to write.
func (t *txn) enter() error {
	if err := t.findBucket(); err != nil {
		return err
	}
	return t.permit(access.Query{Action: t.req.Action, Key: t.req.Key})
}

func (t *txn) rootOnly() error {
	if !t.req.Caller.IsRoot() {
		return refusal.New(refusal.AccessDenied, "only root may do this")
	}
	return nil
}

func (t *txn) serverOnly() error {
	if !t.req.Caller.GetServer() {
		return refusal.New(refusal.AccessDenied, "only the server may do this")
	}
	return nil
}

func checkKey(key string) error {
	switch {
	case len(key) > MaxKeyBytes:
		return refusal.New(refusal.KeyTooLong, "the key has %d bytes, and the limit is %d", len(key), MaxKeyBytes)
	case key == "" || !utf8.ValidString(key):
		return refusal.New(refusal.InvalidArgument, "a key is UTF-8 text of at least one byte")
	}
	return nil
}

// checkQuota refuses a write that adds bytes and frees others, if the bucket
// cannot take it. Writes in flight are not counted, so a quota can be passed by
// their size.
func (t *txn) checkQuota(adds, frees int64) error {
	quota := t.bucket.Record.Setting(change.Setting_QUOTA).GetQuotaBytes()
	if quota > 0 && adds > frees && t.bucket.Bytes+adds-frees > quota {
		return refusal.New(refusal.QuotaExceeded, "the bucket holds %d bytes and its quota is %d: delete something, or raise it with tarn bucket quota", t.bucket.Bytes, quota)
	}
	return nil
}

// introduce takes staged bodies into the change.
func (t *txn) introduce(staged ...*op.Staged) error {
	var inJournal int64
	for _, s := range staged {
		switch b := s.GetBody(); {
		case b.GetSize() == 0:
		case !b.Blob && int64(len(s.Data)) == b.Size:
			t.change.Contents = append(t.change.Contents, &change.Content{Id: b.Id, Data: s.Data})
			inJournal += b.Size
		case !b.Blob:
			return refusal.New(refusal.InternalError, "a body of %d bytes was staged with %d", b.Size, len(s.Data))
		default:
			// The cleaner may have taken an older blob for an orphan.
			if id, err := ids.BodyFrom(b.Id); err != nil || id.Born().UnixNano() < t.state.Marks().Fence {
				return refusal.New(refusal.ServiceUnavailable, "the upload took too long to commit, or a node's clock is behind: send it again")
			}
		}
	}
	return t.store.cfg.Room(inJournal)
}

// each runs step for the items of a change to many keys, on a view that shows
// the effects of the earlier ones. An item's refusal goes into its outcome.
func (t *txn) each(n int, step func(i int, outcome *op.Outcome) error) error {
	run := func() error {
		for i := range n {
			outcome := new(op.Outcome)
			var err error
			if t.changeBytes < maxChangeBytes {
				err = step(i, outcome)
			} else {
				err = refusal.New(refusal.SlowDown, "the request changes too much at once: send this key again")
			}
			if err != nil && !refusal.Certain(err) {
				return err
			}
			outcome.Refusal = op.RefusalOf(err)
			t.reply.Outcomes = append(t.reply.Outcomes, outcome)
		}
		return nil
	}
	return t.drafting(n, run)
}

// drafting runs f on a view that shows the change's effects, if it may have several.
func (t *txn) drafting(effects int, f func() error) error {
	if effects <= 1 {
		return f()
	}
	return t.view.Draft(func(d *state.Draft) error {
		t.draft, t.view = d, d.View
		return f()
	})
}
