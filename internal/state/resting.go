package state

import (
	"io/fs"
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
	// File is as it was first opened, for the calls that fail on any read-only file.
	disk.File
	reopen func() (disk.File, error)

	wanted atomic.Bool
	mu     sync.RWMutex
	open   disk.File // nil while it rests
	timer  *time.Timer
	closed bool
}

// openResting opens the file at once, so that one which is missing is reported.
func openResting(fsys disk.FS, name string, options ...vfs.OpenOption) (disk.File, error) {
	f := &restingFile{reopen: func() (disk.File, error) { return fsys.Open(name, options...) }}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.wake(); err != nil {
		return nil, err
	}
	f.File = f.open
	return f, nil
}

// wake needs f.mu.
func (f *restingFile) wake() (err error) {
	if f.closed {
		return fs.ErrClosed
	} else if f.open != nil {
		return nil
	}
	file, err := f.reopen()
	if err == nil {
		f.open, f.timer = file, time.AfterFunc(restAfter, f.rest)
	}
	return err
}

func (f *restingFile) rest() {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.open == nil:
	case f.wanted.Swap(false):
		f.timer.Reset(restAfter)
	default:
		_ = f.open.Close() // Nothing was written, so nothing can be lost.
		f.open = nil
	}
}

// use runs call with the file open.
func (f *restingFile) use(call func(disk.File) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for f.wanted.Store(true); f.open == nil; {
		f.mu.RUnlock()
		f.mu.Lock()
		err := f.wake()
		f.mu.Unlock()
		f.mu.RLock()
		if err != nil {
			return err
		}
	}
	return call(f.open)
}

func (f *restingFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.use(func(file disk.File) (err error) {
		n, err = file.ReadAt(p, offset)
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
