package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tarn-store/tarn/internal/feed"
)

// maxStopped bounds the stopped buckets of a group, whose names are saved with
// its cursor. One more holds up the group instead.
const maxStopped = 16

// progress is what is saved with a cursor. It is a stored format.
type progress struct {
	// Copy is where the first copy goes on, until that is done.
	Copy *place `json:"copy,omitempty"`
	// Only, unless empty, keeps the copy to the buckets that one of them covers.
	Only []filter `json:"only,omitempty"`
	// Stopped are buckets whose changes have been passed over, and that need a
	// copy of their own.
	Stopped []string `json:"stopped,omitempty"`
}

// fromTheTop starts a feed with a copy of everything.
func fromTheTop() feed.Start { return feed.Start{Progress: toJSON(progress{Copy: new(place)})} }

// maxOnlyBytes leaves room for the rest of a progress value.
const maxOnlyBytes = 1 << 10

// alsoCopying returns a progress value whose copy takes in more buckets.
func alsoCopying(value []byte, gained filter) []byte {
	var p progress
	if len(value) > 0 && json.Unmarshal(value, &p) != nil {
		return value // The stream fails on it, and says so.
	}
	copiesAll := p.Copy != nil && len(p.Only) == 0
	if p.Copy, p.Only = new(place), append(p.Only, gained); copiesAll || len(toJSON(p.Only)) > maxOnlyBytes {
		p.Only = nil
	}
	return toJSON(p)
}

// greeter stands for the watch among those who report; batches have their numbers.
const greeter = 0

// standing is what a stream's goroutines know of how it is doing. It keeps the
// feed's progress and failure in step with that.
type standing struct {
	stream *feed.Stream

	mu   sync.Mutex
	copy *place
	only []filter
	// stopped has why each bucket is stopped, or nil while it is being copied.
	stopped  map[string]error
	failures map[uint64]error
	stop     context.Context
	onStop   context.CancelFunc
}

func newStanding(stream *feed.Stream, covered filter) (*standing, error) {
	var saved progress
	if len(stream.Progress) > 0 && json.Unmarshal(stream.Progress, &saved) != nil {
		return nil, errors.New("the progress of the copy is unreadable: run `tarn peer resync`")
	}
	s := &standing{stream: stream, copy: saved.Copy, only: saved.Only, stopped: map[string]error{}, failures: map[uint64]error{}}
	s.stop, s.onStop = context.WithCancel(context.Background())
	for _, bucket := range saved.Stopped {
		if covered.covers(bucket) {
			s.stopped[bucket] = fmt.Errorf("the bucket %q is not replicated, since its owners differ", bucket)
		}
	}
	s.save()
	return s, nil
}

// save needs s.mu.
func (s *standing) save() {
	var value []byte
	if s.copy != nil || len(s.stopped) > 0 {
		value = toJSON(progress{Copy: s.copy, Only: s.only, Stopped: slices.Sorted(maps.Keys(s.stopped))})
	}
	if s.stream.SetProgress(value) != nil {
		// Only an outsize version id does not fit. Without it, some tombstones are sent twice.
		short := place{Bucket: s.copy.Bucket, Table: s.copy.Table}
		_ = s.stream.SetProgress(toJSON(progress{Copy: &short, Only: s.only, Stopped: slices.Sorted(maps.Keys(s.stopped))}))
	}
}

// show needs s.mu.
func (s *standing) show() {
	if len(s.failures) > 0 {
		s.stream.Fail(s.failures[slices.Min(slices.Collect(maps.Keys(s.failures)))])
		return
	}
	for _, bucket := range slices.Sorted(maps.Keys(s.stopped)) {
		if err := s.stopped[bucket]; err != nil {
			s.stream.Fail(err)
			return
		}
	}
	s.stream.Recover()
}

// report says how the last attempt of the greeter or of a batch went.
func (s *standing) report(who uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.failures[who] = err
	} else {
		delete(s.failures, who)
		delete(s.failures, greeter) // Whatever gets through shows as much as a greeting.
	}
	s.show()
}

func (s *standing) copyPlace() *place {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.copy
}

// copies reports whether a bucket is one for the copy that is being made.
func (s *standing) copies(bucket string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.only) == 0 || slices.ContainsFunc(s.only, func(f filter) bool { return f.covers(bucket) })
}

// copied moves the first copy on, or ends it if at is nil.
func (s *standing) copied(at *place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.copy = at; at == nil {
		s.only = nil
	}
	s.save()
}

// stopBucket has a bucket's changes passed over, and reports whether it could.
func (s *standing) stopBucket(bucket string, why error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.stopped[bucket]; !known && len(s.stopped) >= maxStopped {
		return false
	}
	s.stopped[bucket] = why
	s.save()
	s.show()
	s.onStop()
	return true
}

// untilStop returns a context that ends when a bucket is stopped. Each stop ends
// at least one that is returned, and only one goroutine may call it.
func (s *standing) untilStop() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx := s.stop
	if ctx.Err() != nil {
		s.stop, s.onStop = context.WithCancel(context.Background())
	}
	return ctx
}

func (s *standing) isStopped(bucket string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped[bucket] != nil
}

func (s *standing) stoppedBuckets() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.stopped))
}

// reopen lets a stopped bucket's changes through, while it is copied.
func (s *standing) reopen(bucket string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped[bucket] = nil
	s.show()
}

// caughtUp forgets that a bucket was stopped, unless it has been stopped again.
func (s *standing) caughtUp(bucket string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped[bucket] == nil {
		delete(s.stopped, bucket)
		s.save()
	}
}
