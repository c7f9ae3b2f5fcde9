package state

import (
	"io/fs"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-store/tarn/internal/disk"
)

// restAfter is how long a file goes unread, at least, before it is let go.
const restAfter = 5 * time.Second

// restingFile is a finished file that holds a descriptor only while it is in
// demand. Pebble keeps up to a thousand for each state, and closes one only to
// make room or to delete it.
type restingFile struct {
	// File is as it was first opened, for the calls that Pebble never makes on such a file.
	disk.File
	reopen func() (disk.File, error)
	timer  *time.Timer
	wanted atomic.Bool

	mu     sync.RWMutex
	open   disk.File // nil while it rests
	closed bool
}

func newResting(open disk.File, reopen func() (disk.File, error)) *restingFile {
	f := &restingFile{File: open, open: open, reopen: reopen}
	f.timer = time.AfterFunc(math.MaxInt64, f.rest) // It must not fire before it is stored.
	f.timer.Reset(restAfter)
	return f
}

func (f *restingFile) wake() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	} else if f.open != nil {
		return nil
	}
	file, err := f.reopen()
	if err == nil {
		f.open = file
		f.timer.Reset(restAfter)
	}
	return err
}

func (f *restingFile) rest() {
	// To wait for a slow read would hold up all the others.
	if f.wanted.Swap(false) || !f.mu.TryLock() {
		f.timer.Reset(restAfter)
		return
	}
	defer f.mu.Unlock()
	if f.open != nil {
		_ = f.open.Close() // Nothing was written, so nothing can be lost.
		f.open = nil
	}
}

// use runs call with the file open.
func (f *restingFile) use(call func(disk.File) error) error {
	f.wanted.Store(true)
	for f.mu.RLock(); f.open == nil; f.mu.RLock() {
		f.mu.RUnlock()
		if err := f.wake(); err != nil {
			return err
		}
	}
	defer f.mu.RUnlock()
	return call(f.open)
}

func (f *restingFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.use(func(file disk.File) (err error) {
		n, err = disk.ReadAtYielding(file, p, offset)
		return err
	})
	return n, err
}

func (f *restingFile) Stat() (info vfs.FileInfo, err error) {
	err = f.use(func(file disk.File) (err error) {
		info, err = file.Stat()
		return err
	})
	return info, err
}

func (f *restingFile) Prefetch(offset, length int64) error {
	return f.use(func(file disk.File) error { return file.Prefetch(offset, length) })
}

// Fd gives none, since it could be closed under its user.
func (*restingFile) Fd() uintptr { return vfs.InvalidFd }

func (f *restingFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.open
	if f.open, f.closed = nil, true; file == nil {
		return nil
	}
	f.timer.Stop()
	return file.Close()
}
