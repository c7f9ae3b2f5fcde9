//go:build !linux

package blob

import "github.com/tarn-store/tarn/internal/disk"

func startWriteBack(disk.File, int64, int64) {}
