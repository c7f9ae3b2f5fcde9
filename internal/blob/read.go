package blob

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
)

// sumWindow is how many checksums are read at a time: those of 64 MiB.
const sumWindow = 1024

// Read writes length bytes from offset of a blob that has size bytes, and
// returns how many it wrote. All of those were verified, whatever the error, so
// another copy can take over from there. An error of w's is returned unchanged.
func (s *Store) Read(w io.Writer, group string, id ids.Body, size, offset, length int64) (int64, error) {
	if offset < 0 || length < 0 || offset > size || length > size-offset {
		return 0, fmt.Errorf("blob %s has %d bytes, so %d from %d cannot be read", id, size, length, offset)
	}
	r, err := s.open(group, id, size)
	if err != nil {
		return 0, err
	}
	defer r.close()
	return r.copyRange(w, offset, length)
}

// Verify reads a whole blob, which should have size bytes.
func (s *Store) Verify(group string, id ids.Body, size int64) error {
	_, err := s.Read(io.Discard, group, id, size, 0, size)
	return err
}

type reader struct {
	file disk.File
	name string
	size int64
}

// open trusts the caller's record for the size, and holds the file to it.
func (s *Store) open(group string, id ids.Body, size int64) (reader, error) {
	if size < 0 || size > MaxSize {
		return reader{}, fmt.Errorf("blob %s cannot have %d bytes", id, size)
	}
	sh, err := s.shelf(group, id)
	if err != nil {
		return reader{}, err
	}
	r := reader{name: sh.path(id), size: size}
	if r.file, err = s.fsys.Open(r.name); err != nil {
		return reader{}, err
	}
	if err := r.checkFooter(); err != nil {
		r.close()
		return reader{}, err
	}
	return r, nil
}

func (r reader) close() { _ = r.file.Close() } // nothing was written

func (r reader) checkFooter() error {
	var got [footerSize + 1]byte // one more, to see that the file ends
	at := footerOffset(r.size)
	n, err := r.file.ReadAt(got[:], at)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(got[:n], appendFooter(make([]byte, 0, footerSize), r.size)) {
		return &DamageError{r.name, at, fmt.Sprintf("it does not end as a blob of %d bytes does", r.size)}
	}
	return nil
}

func (r reader) copyRange(w io.Writer, offset, length int64) (written int64, err error) {
	if length == 0 {
		return 0, nil
	}
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	end := offset + length
	first, last := offset/chunkSize, chunks(end)
	stop := min(last*chunkSize, r.size)
	window := make([]byte, min(last-first, sumWindow)*sumSize)
	var sums []byte // a buffer's chunks never straddle two windows
	for at := first * chunkSize; at < stop; at += bufferSize {
		if chunk := at / chunkSize; len(sums) == 0 {
			sums = window[:min(last-chunk, sumWindow)*sumSize]
			if err := r.readAt(sums, sumOffset(r.size, chunk)); err != nil {
				return written, err
			}
		}
		data := buf[:min(stop-at, bufferSize)]
		if sums, err = r.readChunks(data, at, sums); err != nil {
			return written, err
		}
		n, err := w.Write(data[max(offset-at, 0):min(end-at, int64(len(data)))])
		if written += int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}

// readChunks fills and verifies data, and returns the checksums left over.
func (r reader) readChunks(data []byte, at int64, sums []byte) ([]byte, error) {
	if err := r.readAt(data, at); err != nil {
		return nil, err
	}
	for len(data) > 0 {
		n := min(len(data), chunkSize)
		if crc32.Update(initialSum(at/chunkSize), castagnoli, data[:n]) != binary.LittleEndian.Uint32(sums) {
			return nil, &DamageError{r.name, at, "the chunk there does not match its checksum"}
		}
		data, sums, at = data[n:], sums[sumSize:], at+chunkSize
	}
	return sums, nil
}

func (r reader) readAt(p []byte, at int64) error {
	n, err := r.file.ReadAt(p, at)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return &DamageError{r.name, at + int64(n), "the file ends there"}
	}
	return err
}
