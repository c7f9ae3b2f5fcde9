package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/blob"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"

	"github.com/tarn-store/tarn/internal/disk"
)

// Pebble rewrites a file of bodies once enough of them are gone. It panics if it
// then meets damage, at every start. So the file is verified first, and a
// rewrite of a damaged one is made to fail before it has read anything.

// errCalledOff is the answer to making a file of bodies while such a rewrite
// runs. A flush that gets it too tries again.
var errCalledOff = errors.New("a rewrite of damaged bodies is being called off")

// heldFile is the file that is being rewritten, in memory.
type heldFile struct {
	name    string
	content *bytes.Reader
}

// bodiesFile cannot fail a read during its rewrite, at which Pebble panics too.
type bodiesFile struct {
	disk.File
	name string
	s    *State
}

func (f bodiesFile) ReadAt(p []byte, offset int64) (int, error) {
	if held := f.s.rewriting.Load(); held != nil && held.name == f.name {
		return held.content.ReadAt(p, offset)
	}
	return f.File.ReadAt(p, offset)
}

func (s *State) beforeRewrite(info pebble.BlobFileRewriteInfo) {
	name := filepath.Join(s.opts.Dir, info.Input.DiskFileNum.String()+".blob")
	content, err := disk.ReadFile(s.opts.FS, name)
	if err == nil {
		s.rewriting.Store(&heldFile{name, bytes.NewReader(content)})
		err = verifyBodies(s.opts.FS, name)
	}
	if pebble.IsCorruptionError(err) {
		s.damaged(name, err)
		s.noRewrites.Store(true)
		s.callingOff.Store(true)
	} else if err != nil {
		s.halt(err)
	}
}

// afterRewrite hears of the failures that Pebble reports nowhere else. After a
// failed read it keeps a reference to the file, and would panic on deleting or
// closing that, so the state must not go on.
func (s *State) afterRewrite(info pebble.BlobFileRewriteInfo) {
	s.callingOff.Store(false)
	s.rewriting.Store(nil)
	if info.Err != nil && !errors.Is(info.Err, pebble.ErrCancelledCompaction) {
		s.backgroundError(info.Err)
	}
}

// garbageRatio is the share of dead bytes that starts a rewrite. At 1, none does.
func (s *State) garbageRatio() float64 {
	if s.noRewrites.Load() {
		return 1
	}
	return 0.2
}

// readBodies checks the footer of a file of bodies, which stays the caller's to close.
func readBodies(file disk.File) (*blob.FileReader, error) {
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return nil, err
	}
	return blob.NewFileReader(context.Background(), readable, blob.FileReaderOptions{})
}

// verifyBodies checks the checksum of every block in a file of bodies.
func verifyBodies(fsys disk.FS, name string) error {
	// The index block's layout, which is part of a stored format.
	const indexHeaderSize, offsetsColumn = 4, 1
	file, err := fsys.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	ctx := context.Background()
	r, err := readBodies(file)
	if err != nil {
		return err
	}
	index, err := r.ReadIndexBlock(ctx, block.NoReadEnv, nil)
	if err != nil {
		return err
	}
	defer index.Release()
	var d colblk.BlockDecoder
	d.Init(index.BlockData(), indexHeaderSize)
	offsets := colblk.DecodeColumn(&d, offsetsColumn, d.Rows()+1, colblk.DataTypeUint, colblk.DecodeUnsafeUints)
	for i := range d.Rows() {
		at := block.Handle{Offset: offsets.At(i), Length: offsets.At(i+1) - offsets.At(i) - block.TrailerLen}
		values, err := r.ReadValueBlock(ctx, block.NoReadEnv, nil, at)
		if err != nil {
			return fmt.Errorf("at byte %d: %w", at.Offset, err)
		}
		values.Release()
	}
	return nil
}
