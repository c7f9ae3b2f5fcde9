package disk

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// StartWriteBack is a hint: it does not wait, and the sync that follows reports
// any failure. File.SyncTo would wait for the previous range, or sync in full.
func StartWriteBack(f File, offset, length int64) {
	if fd := f.Fd(); fd != vfs.InvalidFd {
		_ = unix.SyncFileRange(int(fd), offset, length, unix.SYNC_FILE_RANGE_WRITE)
	}
}

// Uncache is a hint that a range which has been synced will not be read soon.
func Uncache(f File, offset, length int64) {
	if fd := f.Fd(); fd != vfs.InvalidFd {
		_ = unix.Fadvise(int(fd), offset, length, unix.FADV_DONTNEED)
	}
}
