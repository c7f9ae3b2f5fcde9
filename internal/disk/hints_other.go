//go:build !linux

package disk

// StartWriteBack is a hint that only Linux takes.
func StartWriteBack(File, int64, int64) {}

// Uncache is a hint that only Linux takes.
func Uncache(File, int64, int64) {}
