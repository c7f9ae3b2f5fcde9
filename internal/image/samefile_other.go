//go:build !unix

package image

import "github.com/tarn-store/tarn/internal/disk"

// sameFile cannot tell here, so every file of every image is read.
func sameFile(disk.FS, string, string) bool { return false }
