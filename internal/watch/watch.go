// Package watch streams a site's events to a client that keeps its own place,
// from any node, whichever groups that node holds.
//
// A watch pins nothing and stores nothing. Each message comes with a token from
// which a later watch goes on with the next one. If the journal no longer
// reaches back that far, the watcher is told of the gap. Messages are in order
// within a group, and so within a bucket, but not across groups.
package watch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/events"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/listener"
)

// MaxWatchers bounds the watches that one node serves at a time.
const MaxWatchers = 256

// Config is what a Service needs.
type Config struct {
	Site ids.Site
	// Era is the site's generation.
	Era        uint32
	DataGroups int
	Region     string
	Feeds      *feed.Manager
	Journals   feed.Journals
	Network    feed.Network
	// Others returns the other nodes that are worth asking.
	Others func() []ids.Node
}

// Service serves watches.
type Service struct {
	cfg      Config
	watchers chan struct{}
}

// New returns a service, which also reads for the watchers of other nodes.
func New(cfg Config) *Service {
	s := &Service{cfg: cfg, watchers: make(chan struct{}, MaxWatchers)}
	cfg.Network.Handle(methodRead, s.serveRead)
	return s
}

// Listen is the format of MinIO's listen stream, whose payloads end in a newline.
const Listen events.Format = "listen"

// Query says what to watch.
type Query struct {
	Format events.Format
	Filter events.Filter
	// Token resumes an earlier watch. Without one, Start says where to begin.
	Token string
	Start feed.Start
	// NotBefore hides the changes committed before it.
	NotBefore time.Time
	// Follow goes on waiting for changes after those committed so far.
	Follow bool
	// Beat is how often a quiet watcher is told its place.
	Beat time.Duration
	// Allowed, if set, is asked at each beat whether the watch may go on.
	Allowed func(context.Context) error
}

// Notice is one thing that a watcher is told: a message, a gap, or with
// neither, only its place.
type Notice struct {
	Payload []byte
	// Lost has txids of Group that were deleted before they could be read.
	Lost  feed.Gap
	Group string
}

// Receiver takes the notices of a watch. An error ends the watch.
type Receiver interface {
	// Receive takes a notice. The token resumes after it, and is only valid
	// during the call.
	Receive(n Notice, place *Token) error
	// Flush says that no more notices are ready.
	Flush() error
}

// Watch tells a receiver first its place, and then of the matching changes. An
// error before the first notice is a refusal. Without Follow it ends with the
// final place, and returns nil.
func (s *Service) Watch(ctx context.Context, q Query, to Receiver) error {
	select {
	case s.watchers <- struct{}{}:
		defer func() { <-s.watchers }()
	default:
		return refusal.New(refusal.SlowDown, "this node serves %d watches already; end one, or use a listener", MaxWatchers)
	}
	if err := q.Filter.Validate(); err != nil {
		return refusal.New(refusal.InvalidArgument, "%v", err)
	}
	place, readers, err := s.begin(ctx, q)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pages := make(chan page)
	for _, r := range readers {
		wg.Go(func() { s.follow(ctx, r, pages) })
	}
	beat := time.NewTicker(max(q.Beat, time.Second))
	defer beat.Stop()
	tellPlace := func() error {
		if err := to.Receive(Notice{}, place); err != nil {
			return err
		}
		return to.Flush()
	}
	err = tellPlace()
	for open := len(readers); err == nil && open > 0; {
		select {
		case p := <-pages:
			if err = p.tell(to, place); p.last {
				open--
			}
		case <-beat.C:
			if err = q.check(ctx); err == nil {
				err = tellPlace()
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		return err
	}
	return tellPlace()
}

// check lets a watch outlast an election, during which nobody can be authorized.
func (q Query) check(ctx context.Context) error {
	if q.Allowed == nil {
		return nil
	}
	if err := q.Allowed(ctx); refusal.CodeOf(err) != refusal.ServiceUnavailable && refusal.CodeOf(err) != refusal.SlowDown {
		return err
	}
	return nil
}

// begin finds where the watch starts, and ends, in each group.
func (s *Service) begin(ctx context.Context, q Query) (*Token, []read, error) {
	earlier, err := s.parseToken(q.Token)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	place := &Token{site: s.cfg.Site, era: s.cfg.Era}
	var readers []read
	for _, group := range s.groupsOf(q) {
		found, err := s.cfg.Feeds.Find(ctx, group, q.Start)
		if err != nil {
			return nil, nil, err
		}
		r := read{Group: group, After: feed.Position{Txid: found.Txid}, Format: q.Format, Filter: q.Filter, NotBefore: q.NotBefore}
		if earlier != nil {
			at := earlier.in(group)
			if at == nil || at.Txid > found.Head {
				return nil, nil, refusal.New(refusal.InvalidArgument, "the token is from another watch: give the bucket and format that it came with")
			}
			r.After = *at
		}
		if found.Clipped && earlier == nil {
			r.After = feed.Position{} // So the first read reports the gap.
		}
		if !q.Follow {
			r.Through = &found.Head
		}
		place.places = append(place.places, groupPlace{group, r.After})
		readers = append(readers, r)
	}
	return place, readers, nil
}

func (s *Service) groupsOf(q Query) []string {
	if q.Filter.AllBuckets {
		return s.cfg.Feeds.Groups(feed.Spec{System: q.Format == events.Ledger})
	}
	var groups []string
	for _, bucket := range q.Filter.Buckets {
		groups = append(groups, ids.DataGroup(ids.GroupIndex(bucket, s.cfg.DataGroups)))
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// tell hands a page to the receiver, and moves the place along.
func (p page) tell(to Receiver, place *Token) error {
	if p.err != nil {
		return p.err
	}
	at := place.in(p.group)
	if p.Lost != (feed.Gap{}) {
		*at = feed.Position{Txid: p.Lost.To}
		if err := to.Receive(Notice{Lost: p.Lost, Group: p.group}, place); err != nil {
			return err
		}
	}
	for i, m := range p.Messages {
		// Past the last message of a change, the change itself may be trimmed.
		if *at = after(m.Position); i == len(p.Messages)-1 || p.Messages[i+1].Position.Txid != m.Position.Txid {
			*at = feed.Position{Txid: m.Position.Txid}
		}
		if err := to.Receive(Notice{Payload: m.Payload, Group: p.group}, place); err != nil {
			return err
		}
	}
	*at = p.Through
	return to.Flush()
}

func after(p listener.Position) feed.Position {
	return feed.Position{Txid: p.Txid - 1, Item: p.Item + 1}
}
