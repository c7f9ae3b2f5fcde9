package retention

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/blobsync"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/replica"
)

// Blobs is what the cleaner needs of this node's blobs.
type Blobs interface {
	Remove(group string, id ids.Body) error
	RemoveOrphans(ctx context.Context, group string) (blobsync.Orphans, error)
}

// Config is what a Cleaner needs.
type Config struct {
	// Era is the site's generation.
	Era         uint32
	KeepHistory time.Duration
	KeepImages  int
	Every       time.Duration

	// FS and Dir are where the groups' directories are.
	FS       disk.FS
	Dir      string
	Replicas func() []*replica.Replica
	Blobs    Blobs
	Space    *Space
	Store    feed.Store
	// CheckSite fails unless the coordination store holds this site's id.
	CheckSite func(ctx context.Context) error
	// SaveCursors saves the cursors that this node owns.
	SaveCursors func(ctx context.Context)
	Doer        op.Doer
	Network     feed.Network
	// Others returns the other nodes that are worth asking.
	Others func() []ids.Node
	Now    func() time.Time
	Logger *slog.Logger
}

// Cleaner frees the history of this node's replicas.
type Cleaner struct {
	cfg Config
	// gaveUp is the greatest pressure logged since the disk last had room. Only
	// Run uses it.
	gaveUp pressure

	passing sync.Mutex
	memos   map[string]*memo // guarded by passing

	mu       sync.Mutex
	problems map[string]string

	size struct {
		sync.Mutex
		bytes int64
		until time.Time
	}
}

// memo is what the cleaner remembers of a group between passes.
type memo struct {
	// applied is as the last pass left it; if it still is, the group is idle.
	applied uint64
	// refreshes is how many more times images may be replaced only because the
	// state has moved on to other files. Taking one makes it move on a little,
	// so without a bound an idle node might never fall silent.
	refreshes       int
	forgot, orphans time.Time
	// dropped is the commit time before which the operator gave up the history.
	dropped int64
}

func (m *memo) hasDropped(commitTime int64) bool { return m.dropped != 0 && m.dropped >= commitTime }

// demand asks for more than the settings do.
type demand struct {
	// Before gives up the history before a commit time.
	Before   int64
	Pressure pressure
}

// New returns a cleaner. It does nothing by itself before Run.
func New(cfg Config) *Cleaner {
	c := &Cleaner{cfg: cfg, memos: make(map[string]*memo), problems: make(map[string]string)}
	c.handleCalls()
	return c
}

// Run cleans on a timer, and when the disk runs low, until the context ends.
func (c *Cleaner) Run(ctx context.Context) {
	tick := time.NewTicker(c.cfg.Every)
	defer tick.Stop()
	for {
		var again <-chan time.Time
		if c.relieve(ctx) {
			again = time.After(reliefEvery)
		}
		select {
		case <-tick.C:
			c.pass(ctx, demand{})
		case <-c.cfg.Space.low:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// Problems says, for each group in which nothing is being deleted, why not.
func (c *Cleaner) Problems() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.problems)
}

// pass cleans each replica once.
func (c *Cleaner) pass(ctx context.Context, d demand) {
	c.passing.Lock()
	defer c.passing.Unlock()
	if d != (demand{}) {
		saving, cancel := context.WithTimeout(ctx, storeTimeout)
		c.cfg.SaveCursors(saving)
		cancel()
	}
	if err := c.expireLeases(ctx); err != nil && ctx.Err() == nil {
		c.cfg.Logger.Debug("expired leases stay for now", "error", err)
	}
	replicas := c.cfg.Replicas()
	for _, r := range replicas {
		err := c.tend(ctx, r, d)
		if ctx.Err() != nil {
			return
		}
		// A replica that is being copied, or has gone, is no problem.
		if !errors.Is(err, replica.ErrHeld) && !errors.Is(err, group.ErrStopped) {
			c.note(r.Name(), err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.problems, func(name, _ string) bool {
		return !slices.ContainsFunc(replicas, func(r *replica.Replica) bool { return r.Name() == name })
	})
}

func (c *Cleaner) expireLeases(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return feed.ExpireLeases(ctx, c.cfg.Store, c.cfg.Now())
}

// note logs a problem when it begins, changes or ends.
func (c *Cleaner) note(group string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	was, had := c.problems[group]
	switch {
	case err == nil && had:
		delete(c.problems, group)
		c.cfg.Logger.Info("the cleaner works again", "group", group)
	case err != nil && err.Error() != was:
		c.problems[group] = err.Error()
		c.cfg.Logger.Warn("the cleaner deletes nothing", "group", group, "reason", err)
	}
}

// tend does all that is due for one replica.
func (c *Cleaner) tend(ctx context.Context, r *replica.Replica, d demand) error {
	m := c.memos[r.Name()]
	if m == nil {
		m = new(memo)
		c.memos[r.Name()] = m
		if c.cfg.KeepHistory == 0 && ids.IsDataGroup(r.Name()) {
			m.refreshes = maxRefreshes
		}
	}
	m.dropped = max(m.dropped, d.Before)
	idle := r.Status().Applied == m.applied
	defer func() { m.applied = r.Status().Applied }()
	s, err := c.clean(ctx, r, d, m)
	if err == nil && (idle || d != demand{}) {
		err = c.settle(ctx, r, d, m, &s)
	}
	if err == nil && d.Before != 0 && m.refreshes > 0 {
		// The operator waits for the space, some of which the new images hold.
		awaitCompaction(ctx, r)
		err = c.settle(ctx, r, d, m, &s)
	}
	if err != nil || r.Name() == ids.ControlGroup {
		return err
	}
	return c.tidy(ctx, r, d, m)
}

// situationOf gathers what the decision for a replica depends on.
func (c *Cleaner) situationOf(r *replica.Replica, a agreed, d demand) situation {
	s := situation{images: r.Images(), keepImages: c.cfg.KeepImages, windowStart: noWindow, holds: a.holds}
	if c.cfg.KeepHistory > 0 && d.Pressure < givesUpWindow && r.Name() != ids.ControlGroup {
		s.windowStart = max(c.cfg.Now().UnixNano()-int64(c.cfg.KeepHistory), d.Before)
	}
	if d.Pressure >= givesUpImages {
		s.keepImages = 1
	}
	for _, f := range r.Status().Followers {
		if f.Active && d.Pressure < givesUpFollowers {
			s.holds = append(s.holds, hold{txid: f.Match, by: "the follower on node " + f.Replica.Node().String()})
		}
	}
	return s
}

// clean decides, publishes the floor if this node leads, and deletes.
func (c *Cleaner) clean(ctx context.Context, r *replica.Replica, d demand, m *memo) (situation, error) {
	name, leading := r.Name(), r.Status().Leading
	a, err := c.readAgreed(ctx, name)
	if err != nil {
		return situation{}, err
	}
	d.Before = m.dropped
	s := c.situationOf(r, a, d)
	decided := decide(s)
	floor := min(decided.floor, a.record.Value.Floor)
	switch {
	case name == ids.ControlGroup:
		// It has no cursors, and publishing its floor would raise its floor.
		floor = decided.floor
	case leading && decided.floor > floor:
		switch err := c.publish(ctx, a.record, name, decided.floor); {
		case errors.Is(err, coord.ErrConflict):
			return s, nil // The next pass sees the new cursor.
		case err != nil:
			return s, fmt.Errorf("publishing the floor: %w", err)
		}
		floor = decided.floor
	}
	for _, surplus := range decided.surplus {
		if err := r.RemoveImage(surplus.Txid); err != nil {
			return s, err
		}
	}
	s.images = r.Images()
	if err := c.removeDamaged(r, s.images); err != nil {
		return s, err
	}
	if err := r.Trim(floor); err != nil {
		return s, err
	}
	// A rewind may have taken up a dropped body again, before the floor passed it.
	if err := r.Barrier(ctx); err != nil {
		return s, err
	}
	freed, err := r.State().Sweep(floor, func(id ids.Body) error { return c.cfg.Blobs.Remove(name, id) })
	if err == nil && d != (demand{}) {
		var reclaimed int64
		reclaimed, err = r.State().Reclaim()
		freed += reclaimed
	}
	if freed > 0 {
		m.refreshes = maxRefreshes
	}
	return s, err
}

// removeDamaged removes each image with a damaged manifest that a sound one has
// succeeded. One that is only unreadable, as in a later format, stays.
func (c *Cleaner) removeDamaged(r *replica.Replica, sound []image.Info) error {
	for _, d := range r.DamagedImages() {
		if !errors.Is(d.Err, disk.ErrDamaged) || len(sound) == 0 || sound[len(sound)-1].Txid <= d.Txid {
			continue
		}
		if err := r.RemoveImage(d.Txid); err != nil {
			return err
		}
		c.cfg.Logger.Warn("removed a damaged image", "group", r.Name(), "reason", d.Err)
	}
	return nil
}
