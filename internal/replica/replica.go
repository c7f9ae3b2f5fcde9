// Package replica is one node's copy of a group: its journal, state and images,
// with Raft running over them. It knows that entries are changes, and nothing
// of what they mean.
//
// The state can always be rebuilt from the oldest image and the journal, or
// from the journal alone while that starts at txid 1: Trim sees to it.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/state"
	"github.com/tarn-store/tarn/internal/wake"
)

// ErrTrimmed says that an entry is older than the journal reaches.
var ErrTrimmed = journal.ErrTrimmed

// Replica is safe for concurrent use. Once it has stopped, its calls fail.
type Replica struct {
	name    string
	dir     string
	cfg     Config
	log     *slog.Logger
	journal *journal.Journal
	state   *state.State
	images  *image.Store
	group   *group.Group

	// submitting keeps commit times in the order of the journal.
	submitting sync.Mutex
	lastTime   int64
	encodings  sync.Pool // of *[]byte, for changes

	// files is held by whatever adds or deletes images and segments, or lists
	// them for a copy.
	files     sync.Mutex
	heldUntil atomic.Pointer[time.Time]
	stopped   bool

	imageDue  atomic.Uint64
	imageBell wake.Bell
	done      chan struct{}
}

// Name returns the group's name.
func (r *Replica) Name() string { return r.name }

// State returns the tables, for reading.
func (r *Replica) State() *state.State { return r.state }

// Done is closed when the replica has stopped.
func (r *Replica) Done() <-chan struct{} { return r.done }

// Status returns the replica's view of its group.
func (r *Replica) Status() group.Status { return r.group.Status() }

// Lead is group.Group's.
func (r *Replica) Lead() (group.Lease, error) { return r.group.Lead() }

// Barrier is group.Group's.
func (r *Replica) Barrier(ctx context.Context) error { return r.group.Barrier(ctx) }

// Confirm is group.Group's.
func (r *Replica) Confirm(ctx context.Context, lease group.Lease) error {
	return r.group.Confirm(ctx, lease)
}

// Reconfigure is group.Group's.
func (r *Replica) Reconfigure(ctx context.Context, from, to group.Members) error {
	return r.group.Reconfigure(ctx, from, to)
}

// ReconfigureWhen is group.Group's.
func (r *Replica) ReconfigureWhen(ctx context.Context, from, to group.Members, ready func(txid uint64) error) error {
	return r.group.ReconfigureWhen(ctx, from, to, ready)
}

// Applied returns the txid that the state has reached.
func (r *Replica) Applied() uint64 { return r.group.Applied() }

// WaitApplied returns once the state has reached txid.
func (r *Replica) WaitApplied(ctx context.Context, txid uint64) error {
	return r.group.WaitApplied(ctx, txid)
}

// maxKeptEncoding is enough for a change with the largest small body.
const maxKeptEncoding = 160 << 10

// Commit gives a change its time, appends it under the lease and returns its
// txid once it is applied. After group.ErrUnknown the change may still commit;
// after any other error it never will.
func (r *Replica) Commit(lease group.Lease, c *change.Change) (uint64, error) {
	if err := c.Validate(); err != nil {
		return 0, fmt.Errorf("a change that could not be applied was not appended: %w", err)
	}
	// Encoded outside the lock, with room for the time.
	c.Time = 1
	buf, _ := r.encodings.Get().(*[]byte)
	if buf == nil {
		buf = new([]byte)
	}
	size := c.SizeVT()
	data := slices.Grow((*buf)[:0], size)[:size]
	if *buf = data; size <= maxKeptEncoding {
		defer r.encodings.Put(buf)
	}
	if _, err := c.MarshalToSizedBufferVT(data); err != nil {
		return 0, err
	}
	now := r.cfg.Now().UnixNano()
	r.submitting.Lock()
	r.lastTime = max(r.lastTime, r.state.Position().Time, now)
	c.Time = r.lastTime
	change.SetTime(data, c.Time)
	p, err := r.group.Propose(lease, data)
	r.submitting.Unlock()
	if err != nil {
		return 0, err
	}
	return p.Wait()
}

// machine is the state, and asks for an image when enough has been applied.
type machine struct {
	*state.State
	r *Replica
}

func (m machine) Apply(entries []journal.Entry) error {
	err := m.State.Apply(entries)
	if entries[len(entries)-1].Txid >= m.r.imageDue.Load() {
		m.r.imageBell.Ring()
	}
	return err
}

// stopPatience bounds the wait for a state that is stalled, as on a full disk.
const stopPatience = 20 * time.Second

func (r *Replica) stop() {
	stuck := time.AfterFunc(stopPatience, func() { r.state.Break(fmt.Errorf("%s: the state did not close", r.dir)) })
	defer stuck.Stop()
	r.group.Stop()
	<-r.done
}

// run takes images until the replica stops, then closes it and says why.
func (r *Replica) run() (why error) {
	defer close(r.done)
	ctx, cancel := context.WithCancel(context.Background())
	var imaging sync.WaitGroup
	imaging.Go(func() { r.takeImages(ctx) })
	select {
	case <-r.group.Done():
		why = r.group.Err()
	case <-r.state.Broken().Done():
		// The applier may be stuck in Pebble for good.
		why = context.Cause(r.state.Broken())
		r.group.Abandon(why)
	}
	cancel()
	closed := r.state.Close()
	imaging.Wait()
	r.files.Lock()
	defer r.files.Unlock()
	r.stopped = true
	if closed = errors.Join(closed, r.journal.Close()); closed != nil && errors.Is(why, group.ErrStopped) {
		return closed
	}
	return why
}

// TransferLeadership is group.Group's.
func (r *Replica) TransferLeadership(ctx context.Context, to ids.Replica) error {
	return r.group.TransferLeadership(ctx, to)
}
