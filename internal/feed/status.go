package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/wake"
)

// State says how a feed is doing.
type State string

// The states. Where several apply, a feed shows the last.
const (
	OK      State = "ok"
	Syncing State = "syncing"
	Failing State = "failing"
	Paused  State = "paused"
	Overrun State = "overrun"
)

// Status is how one feed is doing across the site.
type Status struct {
	// Feed has no credentials.
	Feed  Feed
	State State
	// LagTxns, HeldBytes and Counts are sums over the groups, and Lag the greatest.
	LagTxns   uint64
	Lag       time.Duration
	HeldBytes int64
	Counts    Counts
	LastError string
	Cursors   []CursorStatus
}

// CursorStatus is how a feed is doing in one group.
type CursorStatus struct {
	Group string `json:"group"`
	// Cursor is the owner's, if Live, which is ahead of the saved one.
	Cursor
	Live bool `json:"live"`
	// Segment and Offset say where the cursor is in the journal's files.
	Segment string `json:"segment"`
	Offset  int64  `json:"offset"`
	LagTxns uint64 `json:"lag_txns"`
	// Lag is the age of the oldest change that the feed is not done with.
	Lag       time.Duration `json:"lag"`
	HeldBytes int64         `json:"held_bytes"`
	Error     string        `json:"error"`
	// Rejected says that the error is about one event.
	Rejected bool `json:"rejected"`
}

// report is what an owner says of one cursor.
type report struct {
	Feed   string       `json:"feed"`
	Status CursorStatus `json:"status"`
}

// Status returns every feed's status, by name. It asks the owners of the
// cursors. If one has none that answers, as during an election, it asks again
// for a short while, and then shows the feed as failing.
func (m *Manager) Status(ctx context.Context) []Status {
	for {
		asked := time.Now()
		all, unowned := m.survey(ctx)
		if !m.vacancies.inGrace(unowned, asked) || wake.Sleep(ctx, ownerGrace/20) != nil {
			return all
		}
	}
}

// ownerGrace is how long a cursor may lack an owner before that is a failure.
const ownerGrace = 2 * time.Second

// vacancies remembers since when cursors have lacked an owner, so that an outage
// delays only the first who ask.
type vacancies struct {
	mu    sync.Mutex
	since map[string]time.Time
}

// inGrace notes which cursors lacked an owner at a time, and reports whether one
// of them is still worth waiting for.
func (v *vacancies) inGrace(cursors []string, at time.Time) (wait bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	since := make(map[string]time.Time, len(cursors))
	for _, name := range cursors {
		since[name] = cmp.Or(v.since[name], at)
		wait = wait || time.Since(since[name]) < ownerGrace
	}
	v.since = since
	return wait
}

// survey asks once, and also names the cursors for which no owner answered.
func (m *Manager) survey(ctx context.Context) (all []Status, unowned []string) {
	facts := m.cfg.Store.Known(coord.KindFeed)
	if len(facts) == 0 {
		return nil, nil
	}
	live := make(map[string]CursorStatus)
	for _, r := range slices.Concat(append(askOthers[[]report](ctx, m, methodReport, struct{}{}), m.reports())...) {
		name := CursorName(r.Feed, r.Status.Group)
		if other, ok := live[name]; !ok || cmp.Or(cmp.Compare(r.Status.Generation, other.Generation), cmp.Compare(r.Status.Epoch, other.Epoch)) > 0 {
			live[name] = r.Status
		}
	}
	known := m.knownCursors()
	all = make([]Status, len(facts))
	for i, fact := range facts {
		def, err := Definitions.Decode(fact)
		s := &all[i]
		s.Feed = def.Value.Feed
		s.Feed.Name = fact.Name
		if err != nil {
			s.State, s.LastError = Failing, err.Error()
			continue
		}
		for _, group := range m.Groups(s.Feed.Spec) {
			name := CursorName(fact.Name, group)
			stored, exists := known[name]
			c, ok := live[name]
			deposed := stored.Value.Era == m.cfg.Era && stored.Value.Epoch > c.Epoch
			if !ok || deposed || c.Generation < s.Feed.Generation {
				c = m.measure(group, stored.Value)
				c.Error = group + " has no leader, or its leader does not answer, so the lag may be greater than is shown"
				unowned = append(unowned, name)
			}
			if !exists {
				c.Error = group + ": " + errNoCursor.Error()
			}
			// The owner learns that a gap was accepted only when it next saves.
			c.Lost = stored.Value.Lost
			s.Cursors = append(s.Cursors, c)
		}
		s.sum()
	}
	return all, unowned
}

// StatusOf returns one feed's status.
func (m *Manager) StatusOf(ctx context.Context, kind Kind, name string) (Status, error) {
	for _, s := range m.Status(ctx) {
		if s.Feed.Name == name && s.Feed.Kind == kind {
			return s, nil
		}
	}
	return Status{}, notFound(kind, name)
}

func (s *Status) sum() {
	var lost, syncing bool
	for _, c := range s.Cursors {
		s.LagTxns += c.LagTxns
		s.Lag = max(s.Lag, c.Lag)
		s.HeldBytes += c.HeldBytes
		s.Counts.add(c.Counts)
		if s.LastError == "" || c.Rejected {
			s.LastError = c.Error
		}
		lost = lost || c.Lost != Gap{}
		syncing = syncing || len(c.Progress) > 0
	}
	switch {
	case lost:
		s.State, s.LastError = Overrun, s.describeGaps()
	case s.Feed.Paused:
		s.State = Paused
	case s.LastError != "":
		s.State = Failing
	case syncing:
		s.State = Syncing
	default:
		s.State = OK
	}
}

func (s *Status) describeGaps() string {
	var gaps []string
	for _, c := range s.Cursors {
		if c.Lost != (Gap{}) {
			gaps = append(gaps, fmt.Sprintf("txids %d to %d of %s", c.Lost.From, c.Lost.To, c.Group))
		}
	}
	text := "the backlog was given up: lost " + strings.Join(gaps, ", ")
	if s.LastError != "" {
		text += "; now failing: " + s.LastError
	}
	return text
}

// reports describes the cursors that this node owns.
func (m *Manager) reports() []report {
	var reports []report
	for _, r := range m.allRunners() {
		c, started := r.cursor()
		r.mu.Lock()
		failure := r.failure
		r.mu.Unlock()
		if !started && failure == nil {
			continue
		}
		c.Generation, c.Owner, c.Epoch = r.generation, m.cfg.Self, r.epoch
		status := m.measure(r.group, c)
		status.Live = true
		if failure != nil {
			status.Error, status.Rejected = failure.Error(), errors.Is(failure, ErrRejected)
		}
		reports = append(reports, report{r.name, status})
	}
	return reports
}

// measure finds a cursor's backlog, if this node holds the group.
func (m *Manager) measure(group string, c Cursor) CursorStatus {
	s := CursorStatus{Group: group, Cursor: c}
	journal := m.cfg.Journals.Journal(group)
	if journal == nil {
		return s
	}
	// The feed itself reports a journal that cannot be read.
	s.Segment, s.Offset, _ = journal.Locate(c.Txid)
	if applied := journal.Applied(); applied > c.Txid {
		s.LagTxns, s.HeldBytes = applied-c.Txid, journal.BytesAfter(c.Txid)
		if t, found, _ := journal.TimeAfter(c.Txid); found {
			s.Lag = max(m.cfg.Now().Sub(t), 0)
		}
	}
	return s
}
