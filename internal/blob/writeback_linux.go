package blob

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"

	"github.com/tarn-store/tarn/internal/disk"
)

// startWriteBack is a hint: it does not wait, and the sync that follows reports
// any failure. File.SyncTo would wait for the previous range, or sync in full.
func startWriteBack(f disk.File, offset, length int64) {
	if fd := f.Fd(); fd != vfs.InvalidFd {
		_ = unix.SyncFileRange(int(fd), offset, length, unix.SYNC_FILE_RANGE_WRITE)
	}
}
