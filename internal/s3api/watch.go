package s3api

import (
	"net/http"
	"slices"
	"time"

	"github.com/tarn-store/tarn/internal/events"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/watch"
)

const defaultPingSeconds = 10

// watch serves MinIO's stream of events, which is what mc watch reads.
func (c *call) watch() error {
	if c.h.cfg.Watch == nil {
		return refusal.New(refusal.NotImplemented, "This server does not stream events.")
	}
	ping, err := number("ping", c.query.Get("ping"), defaultPingSeconds)
	if err != nil {
		return err
	}
	filter := events.Filter{Prefix: c.query.Get("prefix"), Suffix: c.query.Get("suffix"), MinioNames: true}
	filter.Events = slices.DeleteFunc(c.query.All("events"), func(name string) bool { return name == "" })
	if err := checkEventNames(filter.Events); err != nil {
		return err
	}
	c.queryCondition("prefix", "s3:prefix")
	if filter.AllBuckets = c.bucket == "" && c.caller.IsRoot(); !filter.AllBuckets {
		if filter.Buckets, err = c.watchedBuckets(); err != nil {
			return err
		}
	}
	q := watch.Query{Format: watch.Listen, Filter: filter, Follow: true, Beat: time.Duration(min(ping, defaultPingSeconds)) * time.Second}
	err = c.h.cfg.Watch(c.ctx, q, &eventStream{call: c, buckets: filter.Buckets, checked: c.start})
	if c.status != 0 {
		// A stream has no end but this one. Clients take it as their cue to reconnect.
		return nil
	}
	return err
}

// watchedBuckets returns the request's bucket, or else all that the caller has
// now. Watching one takes the right to list it.
func (c *call) watchedBuckets() (names []string, err error) {
	if c.bucket != "" {
		return []string{c.bucket}, c.mayList(c.bucket)
	}
	buckets, err := c.visibleBuckets()
	if err != nil {
		return nil, err
	}
	for _, b := range buckets {
		if err := c.mayList(b.Bucket.Name); err == nil {
			names = append(names, b.Bucket.Name)
		} else if refusal.CodeOf(err) != refusal.AccessDenied {
			return nil, err
		}
	}
	if len(names) == 0 {
		return nil, refusal.New(refusal.AccessDenied, "This key cannot list any bucket, so it has none to watch.")
	}
	return names, nil
}

func (c *call) mayList(bucket string) error {
	req := c.request()
	req.Action, req.Bucket = "s3:ListBucket", bucket
	req.Op = &op.Request_List{List: &op.List{Prefix: c.query.Get("prefix"), Limit: 1}}
	_, err := c.do(req)
	return err
}

// eventStream writes a line for each event, and a ping for any other notice.
type eventStream struct {
	*call
	buckets []string
	checked time.Time
}

func (s *eventStream) Receive(n watch.Notice, _ *watch.Token) error {
	if err := s.recheck(); err != nil {
		return err
	}
	if s.status == 0 {
		s.set("Content-Type", "text/event-stream")
		s.set("Cache-Control", "no-cache")
		s.set("X-Accel-Buffering", "no")
		if err := s.reply(http.StatusOK); err != nil {
			return err
		}
	}
	if len(n.Payload) == 0 {
		return s.write([]byte(events.ListenPing))
	}
	return s.write(n.Payload)
}

func (s *eventStream) Flush() error { return http.NewResponseController(s.w).Flush() }

// recheck ends a stream whose key or permission has gone since it began.
func (s *eventStream) recheck() error {
	now := s.h.cfg.Now()
	if now.Sub(s.checked) < limit.WatchRecheck {
		return nil
	}
	s.checked = now
	if accessKey := s.actor.Principal; accessKey != "" {
		key, err := s.h.cfg.Lookup(s.ctx, accessKey)
		if err != nil {
			return err
		}
		if key.Account != s.actor.Account || !key.Scope.EqualVT(s.caller.Scope) {
			return refusal.New(refusal.AccessDenied, "The key has changed.")
		}
	}
	for _, bucket := range s.buckets {
		if err := s.mayList(bucket); err != nil {
			return err
		}
	}
	return nil
}
