// Package state is a group's tables in Pebble: what its journal amounts to.
//
// Pebble's own log is off, since the journal is the write-ahead log. Each batch
// carries the txid that it reaches, so after a crash the store is the state as
// of some earlier txid, and the journal supplies the rest. Applying a change
// reads nothing from Pebble. keys.go draws the tables.
package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/wake"
)

// ErrClosed says that the state has been closed.
var ErrClosed = errors.New("the state is closed")

// ErrNoBody says that a small body is not, or no longer, kept.
var ErrNoBody = errors.New("the body is not kept")

// Options says where a state is and what it may use.
type Options struct {
	FS  disk.FS
	Dir string
	// Cache is shared by all states of a node. If nil, the state has a small one.
	Cache *Cache
	// Small is for a group that holds no objects.
	Small bool
	// Create makes an empty state if there is none.
	Create bool
	// ReadOnly changes no file, not even a lock.
	ReadOnly bool
	Logger   *slog.Logger
}

// Position says how far a state has come.
type Position struct {
	Txid, Term uint64
	// Time is the commit time of the last change, in Unix nanoseconds.
	Time int64
	// Stamp is the greatest hybrid time of any record applied.
	Stamp int64
}

// summary is the part of the tables that is kept in memory, buckets aside.
// It is immutable.
type summary struct {
	Position
	members []byte
	marks   *change.Marks
	// lastBlob is a txid after which no change has referred to a blob.
	lastBlob uint64
}

// State is safe for concurrent use, with one caller of Apply at a time.
type State struct {
	opts Options
	db   *pebble.DB
	// files is ours so that it outlives a Close that fails. After a failed read
	// Pebble may hold on to a file, and then panics on closing a cache of its own.
	files *pebble.FileCache
	// open is held shared by every user of db, since Pebble panics once closed.
	open     sync.RWMutex
	applying sync.Mutex

	summary atomic.Pointer[summary]
	buckets bucketCache

	life     context.Context
	end      context.CancelFunc
	broken   context.Context
	fail     context.CancelCauseFunc
	diskFull wake.Signal
	damage   atomic.Uint64
	// tidying is set while tidy compacts, and awaitingTidy while tidyBucket waits.
	tidying, awaitingTidy atomic.Bool
	// noRewrites is set once a file of bodies has been found damaged, and
	// callingOff until the rewrite of that file has failed.
	noRewrites, callingOff atomic.Bool
	rewriting              atomic.Pointer[heldFile]
	// swept counts the bytes that Sweep has deleted and not yet compacted away.
	swept atomic.Int64
}

// Open opens a state. It reads little, so success does not show that it is sound.
func Open(o Options) (*State, error) {
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	s := &State{opts: o}
	s.life, s.end = context.WithCancel(context.Background())
	s.broken, s.fail = context.WithCancelCause(context.Background())
	err := s.guard(func() (err error) {
		options, compactions := s.pebbleOptions(), new(scheduler)
		options.Experimental.CompactionScheduler = compactions
		s.files = pebble.NewFileCache(runtime.GOMAXPROCS(0), pebble.FileCacheSize(maxOpenFiles))
		options.FileCache = s.files
		if s.db, err = pebble.Open(o.Dir, options); err == nil {
			compactions.start()
		} else {
			s.files.Unref()
		}
		return err
	})
	if err != nil {
		return nil, s.named(err)
	}
	if err := s.Read(s.load); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *State) load(v View) error {
	sum := &summary{marks: new(change.Marks)}
	_, err := v.get([]byte(keyPosition), func(value []byte) (err error) {
		sum.Position, err = decodePosition(value)
		return err
	})
	if err != nil {
		return err
	}
	if sum.members, err = v.bytes([]byte(keyMembers)); err != nil {
		return err
	}
	if _, err := v.get([]byte(keyMarks), sum.marks.UnmarshalVT); err != nil {
		return err
	}
	sum.lastBlob = sum.Txid
	s.summary.Store(sum)
	return s.buckets.load(v)
}

// Close waits for readers. It does not flush: the journal has the rest.
func (s *State) Close() error {
	sound := s.broken.Err() == nil
	s.end()
	err := s.guard(func() error {
		s.open.Lock() // For good: see enter.
		if err := s.db.Close(); err != nil {
			return err
		}
		s.files.Unref()
		return nil
	})
	if sound && disk.IsFull(err) {
		return nil // A flush was waiting for room, and has been given up.
	}
	return err
}

// enter keeps the state open until s.open.RUnlock. It never waits, so it can be nested.
func (s *State) enter() error {
	// Pebble may hold its own lock for good once it is broken.
	if s.broken.Err() != nil || !s.open.TryRLock() {
		return ErrClosed
	}
	return nil
}

// Broken is done when Pebble has met an error from which it cannot go on, which
// is then its cause. Calls that write may block for good from then on.
func (s *State) Broken() context.Context { return s.broken }

// Break gives up on a state whose writes are stuck.
func (s *State) Break(why error) { s.fail(why) }

// guard runs a call that never returns if Pebble breaks meanwhile.
func (s *State) guard(call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-s.broken.Done():
		return context.Cause(s.broken)
	}
}

// use is guard with the state held open.
func (s *State) use(call func() error) error {
	if err := s.enter(); err != nil {
		return err
	}
	return s.guard(func() error {
		defer s.open.RUnlock()
		return call()
	})
}

// named says where an error came from, and marks corruption as damage.
func (s *State) named(err error) error {
	if pebble.IsCorruptionError(err) {
		return fmt.Errorf("%s is %w: %w", s.opts.Dir, disk.ErrDamaged, err)
	}
	return err
}

// Position returns how far the state has come.
func (s *State) Position() Position { return s.summary.Load().Position }

// Applied implements group.Machine.
func (s *State) Applied() (txid, term uint64, members []byte) {
	sum := s.summary.Load()
	return sum.Txid, sum.Term, sum.members
}

// LastBlob returns a txid after which no change that is applied has referred to a blob.
func (s *State) LastBlob() uint64 { return s.summary.Load().lastBlob }

// Marks returns the group's own settings.
func (s *State) Marks() *change.Marks { return s.summary.Load().marks }

// Damage counts the times that a read or a compaction met damage.
func (s *State) Damage() uint64 { return s.damage.Load() }

// DiskBytes returns the size of the state's files, which images may share.
func (s *State) DiskBytes() int64 { return int64(s.metrics().DiskSpaceUsage()) }

// metrics are all zero once the state is closed or broken. Pebble's wait for
// the manifest, whose writer may have halted.
func (s *State) metrics() *pebble.Metrics {
	taken := make(chan *pebble.Metrics, 1)
	if s.use(func() error { taken <- s.db.Metrics(); return nil }) != nil {
		return new(pebble.Metrics)
	}
	return <-taken
}

// Flush writes out all that has been applied.
func (s *State) Flush() error {
	return s.use(func() error {
		full := s.diskFull.C()
		flushed, err := s.db.AsyncFlush()
		if err != nil {
			return err
		}
		select {
		case <-flushed:
			return nil
		case <-full:
			return fmt.Errorf("flushing %s: %w", s.opts.Dir, errNoSpace)
		case <-s.life.Done():
			return ErrClosed
		}
	})
}

// Checkpoint makes dir a copy of the state, as of now or a moment later.
func (s *State) Checkpoint(dir string) (image.Info, error) {
	if err := s.Flush(); err != nil {
		return image.Info{}, err
	}
	if err := s.use(func() error { return s.checkpoint(dir) }); err != nil {
		return image.Info{}, err
	}
	copied, err := Open(Options{FS: s.opts.FS, Dir: dir, ReadOnly: true, Small: true, Logger: s.opts.Logger})
	if err != nil {
		return image.Info{}, err
	}
	at := copied.Position()
	return image.Info{Txid: at.Txid, Term: at.Term, Time: at.Time}, copied.Close()
}

// checkpoint turns into an error Pebble's panic at a failed sync of dir: a
// failed image costs nothing.
func (s *State) checkpoint(dir string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("making a checkpoint: %v", cause)
		}
	}()
	return s.db.Checkpoint(dir)
}

// Verify reads every key and value.
func (s *State) Verify() error {
	return s.use(func() error { return s.named(s.db.CheckLevels(nil)) })
}
