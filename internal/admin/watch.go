package admin

import (
	"context"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/events"
	"github.com/tarn-store/tarn/internal/listeners"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/watch"
)

// watchBatch bounds the events in one line of the reply.
const watchBatch = 64

// Watch streams events to whoever may list their bucket.
type Watch struct {
	Service *watch.Service
	Doer    op.Doer
	// Lookup is as in Config.
	Lookup func(ctx context.Context, accessKey string) (Credential, error)
	Now    func() time.Time
}

// Routes implements Area.
func (w Watch) Routes() []Route {
	return []Route{{Pattern: "POST /_tarn/v1/watch", Access: AnyKey, Handler: Streaming(w.watch)}}
}

func (w Watch) watch(r *Request, o client.WatchOptions, s *Stream[[]client.WatchEvent]) (None, error) {
	q, err := w.query(o)
	if err != nil {
		return None{}, err
	}
	if !r.Caller.IsRoot() && (o.Bucket == "" || q.Format == events.Ledger) {
		return None{}, refusal.New(refusal.AccessDenied, "only the root key may watch every bucket or read the ledger; name a bucket")
	}
	r.Caller.Conditions = append(r.Caller.Conditions, &change.Header{Name: "s3:prefix", Value: []byte(o.Prefix)})
	// Root may read the past of a bucket that is gone.
	var created int64
	if o.Bucket != "" && (!r.Caller.IsRoot() || q.Token == "" && !q.Start.Oldest && q.Start.Time.IsZero()) {
		if created, err = w.authorize(r.Context(), r.Caller, o, 0); err != nil {
			return None{}, err
		}
	}
	if !r.Caller.IsRoot() {
		// An earlier bucket of the same name may have been someone else's.
		q.NotBefore = time.Unix(0, created)
	}
	q.Allowed = func(ctx context.Context) error {
		err := w.checkKey(ctx, r.Caller)
		if err == nil && !r.Caller.IsRoot() {
			_, err = w.authorize(ctx, r.Caller, o, created)
		}
		return err
	}
	return None{}, w.Service.Watch(r.Context(), q, &watchReply{stream: s})
}

// checkKey refuses a caller whose key has gone, or now stands for something else.
func (w Watch) checkKey(ctx context.Context, caller *op.Caller) error {
	key, err := w.Lookup(ctx, caller.Actor.Principal)
	if err == nil && (key.Account != caller.Account() || !key.Scope.EqualVT(caller.Scope)) {
		return refusal.New(refusal.AccessDenied, "the key has changed since the watch began")
	}
	return err
}

func (w Watch) query(o client.WatchOptions) (q watch.Query, err error) {
	q = watch.Query{
		Filter: events.Filter{AllBuckets: o.Bucket == "", Prefix: o.Prefix, Suffix: o.Suffix, Events: o.Events, Listener: "watch"},
		Follow: !o.NoFollow, Beat: pingEvery,
	}
	if o.Bucket != "" {
		q.Filter.Buckets = []string{o.Bucket}
	}
	if q.Format, err = events.ParseFormat(o.Format); err != nil {
		return q, refusal.New(refusal.InvalidArgument, "%v", err)
	}
	if watch.IsToken(string(o.From)) {
		q.Token = string(o.From)
		return q, nil
	}
	q.Start, err = listeners.ParseStart(string(o.From), w.Now())
	return q, err
}

// authorize lists nothing of the bucket, and returns when it was made. If
// created is not zero, it must still be the bucket made then.
func (w Watch) authorize(ctx context.Context, caller *op.Caller, o client.WatchOptions, created int64) (int64, error) {
	reply, err := w.Doer.Do(ctx, &op.Request{
		Caller: caller, Action: "s3:ListBucket", Bucket: o.Bucket, BucketCreated: created,
		Op: &op.Request_List{List: &op.List{Prefix: o.Prefix}},
	})
	return reply.GetBucket().GetCreated(), err
}

// watchReply sends the notices that are ready together.
type watchReply struct {
	stream *Stream[[]client.WatchEvent]
	events []client.WatchEvent
}

func (w *watchReply) Receive(n watch.Notice, place *watch.Token) error {
	e := client.WatchEvent{Token: client.Position(place.String()), Message: n.Payload}
	if n.Lost.To != 0 {
		e.Gap = &client.Gap{Group: n.Group, From: n.Lost.From, To: n.Lost.To}
	}
	if w.events = append(w.events, e); len(w.events) >= watchBatch {
		return w.Flush()
	}
	return nil
}

func (w *watchReply) Flush() error {
	if len(w.events) == 0 {
		return nil
	}
	err := w.stream.Send(w.events)
	w.events = nil
	return err
}
