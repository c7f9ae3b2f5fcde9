package s3api

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"strings"
	"sync"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/checksum"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// digests are what a request says that its content hashes to.
type digests struct {
	md5 []byte
	// algorithm is computed even if no value is given for it.
	algorithm checksum.Algorithm
	value     []byte
	inTrailer bool
}

// promised reports whether the client gives a checksum to compare with.
func (d digests) promised() bool { return d.value != nil || d.inTrailer }

func (c *call) declaredMD5() ([]byte, error) {
	values, ok := c.header["Content-Md5"]
	if !ok {
		return nil, nil
	}
	sum, err := base64.StdEncoding.DecodeString(values[0])
	if err != nil || len(sum) != md5.Size {
		return nil, refusal.New(invalidDigest, "The Content-MD5 you specified is not valid: it must be 16 bytes in base64.")
	}
	return sum, nil
}

func checksumHeaders() []string {
	return []string{"X-Amz-Checksum-Crc32", "X-Amz-Checksum-Crc32c", "X-Amz-Checksum-Crc64nvme", "X-Amz-Checksum-Sha1", "X-Amz-Checksum-Sha256"}
}

// declaredChecksum returns the x-amz-checksum-* value of the request, if any.
func (c *call) declaredChecksum() (sum *change.Checksum, err error) {
	for _, name := range checksumHeaders() {
		text := c.get(name)
		if text == "" {
			continue
		}
		if sum != nil {
			return nil, errTwoChecksums()
		}
		algorithm, _ := checksum.ByHeader(name)
		if sum, err = checksum.Parse(algorithm, text); err != nil {
			return nil, err
		}
	}
	return sum, nil
}

func errTwoChecksums() error {
	return refusal.New(refusal.InvalidRequest, "Expecting a single x-amz-checksum- header. Multiple checksum types are not allowed.")
}

func errAlgorithm(name string) error {
	return refusal.New(refusal.NotImplemented, "The checksum %.64q is not supported. Use CRC32, CRC32C, CRC64NVME, SHA1 or SHA256.", name)
}

// algorithmIn reads a header that names a checksum algorithm.
func (c *call) algorithmIn(header string) (checksum.Algorithm, error) {
	name := c.get(header)
	if name == "" {
		return change.Checksum_NONE, nil
	}
	algorithm, ok := checksum.ByName(name)
	if !ok {
		return algorithm, errAlgorithm(name)
	}
	return algorithm, nil
}

func (c *call) declaredDigests() (d digests, err error) {
	if d.md5, err = c.declaredMD5(); err != nil {
		return d, err
	}
	sum, err := c.declaredChecksum()
	if err != nil {
		return d, err
	}
	// The JavaScript SDK presigns the checksum of a body that it has not seen.
	if sum != nil && c.inQuery(checksum.Header(sum.Algorithm)) && bytes.Equal(sum.Value, checksum.Of(sum.Algorithm, nil).Value) {
		return d, nil
	}
	d.algorithm, d.value = sum.GetAlgorithm(), sum.GetValue()
	for _, name := range headerList(c.header["X-Amz-Trailer"]) {
		algorithm, ok := checksum.ByHeader(name)
		switch {
		case !ok:
			return d, errAlgorithm(name)
		case d.promised():
			return d, errTwoChecksums()
		}
		d.algorithm, d.inTrailer = algorithm, true
	}
	if !d.promised() {
		d.algorithm, err = c.algorithmIn("X-Amz-Sdk-Checksum-Algorithm")
	}
	return d, err
}

func (c *call) inQuery(header string) bool {
	for _, p := range c.query {
		if strings.EqualFold(p.Name, header) {
			return true
		}
	}
	return false
}

// digester hashes content as it is read. It gives an error in place of the last
// bytes if they are not what the client declared, so nothing wrong is stored.
type digester struct {
	source   io.Reader
	trailers *sigv4.Body
	want     digests
	// The content's size must lie in this range.
	atLeast, atMost int64

	size     int64
	md5      hash.Hash
	lagging  *laggingHash // feeds md5, for a large body
	checksum hash.Hash
	err      error

	md5Sum [md5.Size]byte
	sum    *change.Checksum
}

// newDigester takes the size of the content, or -1.
func (c *call) newDigester(source io.Reader, size int64, want digests) *digester {
	d := &digester{source: source, want: want, atMost: limit.PutBytes, md5: md5.New(), checksum: checksum.New(want.algorithm)}
	if size < 0 || size > hashBlockSize {
		d.lagging = &laggingHash{hash: d.md5, blocks: &c.h.blocks, slots: make(chan struct{}, hashBlocksAhead)}
	}
	return d
}

func (d *digester) Read(p []byte) (int, error) {
	if d.err != nil {
		return 0, d.err
	}
	n, err := d.source.Read(p)
	d.size += int64(n)
	if d.lagging != nil {
		d.lagging.write(p[:n])
	} else {
		d.md5.Write(p[:n])
	}
	if d.checksum != nil {
		d.checksum.Write(p[:n])
	}
	switch {
	case d.size > d.atMost:
		d.err = errTooLarge(d.atMost)
	case errors.Is(err, io.EOF):
		if d.err = d.verify(); d.err == nil {
			d.err = io.EOF
			return n, io.EOF
		}
	case err == nil:
		return n, nil
	default:
		d.err = err
	}
	return 0, d.err
}

func errTooLarge(atMost int64) error {
	return refusal.New(refusal.EntityTooLarge, "Your proposed upload exceeds the maximum allowed size of %d bytes.", atMost)
}

func (d *digester) verify() error {
	if d.size < d.atLeast {
		return refusal.New(refusal.EntityTooSmall, "Your proposed upload is smaller than the minimum allowed size of %d bytes.", d.atLeast)
	}
	if d.lagging != nil {
		d.lagging.wait()
	}
	d.md5.Sum(d.md5Sum[:0])
	if d.want.md5 != nil && !bytes.Equal(d.want.md5, d.md5Sum[:]) {
		return refusal.New(refusal.BadDigest, "The Content-MD5 you specified did not match what we received.")
	}
	if d.checksum == nil {
		return nil
	}
	d.sum = &change.Checksum{Algorithm: d.want.algorithm, Value: d.checksum.Sum(nil)}
	want := d.want.value
	if d.want.inTrailer {
		given, err := checksum.Parse(d.want.algorithm, d.trailers.Trailer(checksum.Header(d.want.algorithm)))
		if err != nil {
			return err
		}
		want = given.Value
	}
	if want != nil && !bytes.Equal(want, d.sum.Value) {
		return refusal.New(refusal.BadDigest, "The %s you specified did not match the calculated checksum.", checksum.Name(d.want.algorithm))
	}
	return nil
}

func (d *digester) etag() string {
	var text [2 * md5.Size]byte
	hex.Encode(text[:], d.md5Sum[:])
	return string(text[:])
}

const (
	hashBlockSize   = 128 << 10
	hashBlocksAhead = 4
)

type hashBlock [hashBlockSize]byte

// laggingHash hashes on another core, a few blocks behind its writer. MD5 is the
// slowest step of a large upload, so the network, the other hashes and the disk
// then cost no time beside it. Each block has a goroutine of its own, which
// leaves nothing to stop when an upload is abandoned.
type laggingHash struct {
	hash   hash.Hash
	blocks *sync.Pool
	slots  chan struct{}
	block  *hashBlock
	filled int
	last   chan struct{} // closed once all that was handed over is hashed
}

func (l *laggingHash) write(p []byte) {
	for len(p) > 0 {
		if l.block == nil {
			l.block, l.filled = l.blocks.Get().(*hashBlock), 0
		}
		n := copy(l.block[l.filled:], p)
		if p, l.filled = p[n:], l.filled+n; l.filled == hashBlockSize {
			l.handOver()
		}
	}
}

func (l *laggingHash) handOver() {
	l.slots <- struct{}{}
	block, filled, previous, done := l.block, l.filled, l.last, make(chan struct{})
	l.block, l.last = nil, done
	go func() {
		if previous != nil {
			<-previous
		}
		l.hash.Write(block[:filled])
		l.blocks.Put(block)
		<-l.slots
		close(done)
	}()
}

func (l *laggingHash) wait() {
	if l.block != nil {
		l.handOver()
	}
	if l.last != nil {
		<-l.last
	}
}
