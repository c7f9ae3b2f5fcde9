package importer

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/checksum"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
)

// md5ETag is the MD5 of the content, or of its parts' MD5s with their count.
var md5ETag = regexp.MustCompile(`^[0-9a-fA-F]{32}(?:-([0-9]{1,5}))?$`)

// partCount is zero for an object that was not uploaded in parts.
func partCount(etag string) int {
	if m := md5ETag.FindStringSubmatch(etag); m != nil {
		if n, _ := strconv.Atoi(m[1]); n <= limit.Parts {
			return n
		}
	}
	return 0
}

// draft is a version whose content is here, and which is yet to be committed.
type draft struct {
	*op.Put
	// opaque says that the ETag is not to be had from the parts.
	opaque bool
}

// copy makes v its key's latest version, provided that latest, which may be nil, still is.
func (b *bucket) copy(ctx context.Context, v version, latest *version) error {
	if err := v.check(); err != nil {
		return err
	}
	d, err := b.fetch(ctx, v)
	if err != nil {
		return explain(err)
	}
	verified, err := b.verify(ctx, v, d)
	if err == nil {
		d.Type, d.Conditions = change.Type_OBJECT_IMPORTED, &op.Conditions{IfNoneMatch: []byte("*")}
		if latest != nil && !latest.marker {
			d.Conditions = &op.Conditions{IfMatch: []byte(latest.etag)}
		}
		err = b.commit(ctx, v, d.Put)
	}
	if err != nil {
		return err
	}
	b.count(func(r *client.ImportResult) {
		if r.Copied, r.Bytes = r.Copied+1, r.Bytes+v.size; !verified {
			r.Unverified++
		}
	})
	return nil
}

func (b *bucket) commit(ctx context.Context, v version, put *op.Put) error {
	_, err := b.here.once(ctx, &op.Request{Key: v.key, Op: &op.Request_Put{Put: put}})
	switch code := refusal.CodeOf(err); {
	case !refusal.Certain(err):
		return err
	case code == refusal.PreconditionFailed || code == refusal.NoSuchKey:
		err = passingError{errors.New("the key was written here while it was being copied")}
	}
	b.here.Bodies.Discard(b.name, put.Staged...)
	return err
}

func (b *bucket) fetch(ctx context.Context, v version) (draft, error) {
	if v.marker {
		return draft{Put: &op.Put{Object: &change.Object{VersionId: v.id, DeleteMarker: true, Modified: v.modified.UnixNano()}}}, nil
	}
	if partCount(v.etag) > 1 {
		if d, err := b.fetchParts(ctx, v); !errors.Is(err, errNoParts) {
			return d, err
		}
		b.warnOnce(v, "the source does not give it part by part, so it keeps its ETag but is one part here")
	}
	return retry(ctx, func() (draft, error) { return b.fetchWhole(ctx, v) })
}

// begin returns a draft without content.
func (b *bucket) begin(ctx context.Context, v version, method string, h http.Header) (draft, error) {
	o, grants, err := b.attributes(ctx, v, method, h)
	if err != nil {
		return draft{}, err
	}
	if len(o.Tags.GetTags()) == 0 {
		o.Tags = nil
	}
	d := draft{Put: &op.Put{Object: o}, opaque: !md5ETag.MatchString(v.etag)}
	if len(grants) > 0 {
		d.Acl = aclOf(change.RootAccount, grants)
	}
	if h.Get("X-Amz-Server-Side-Encryption") != "" {
		b.warnOnce(v, "it is encrypted at the source, and not here")
		d.opaque = true
	}
	return d, nil
}

func (b *bucket) fetchWhole(ctx context.Context, v version) (draft, error) {
	resp, err := b.src.open(ctx, b.content(v))
	if err != nil {
		return draft{}, err
	}
	defer resp.Body.Close()
	if resp.ContentLength >= 0 && resp.ContentLength != v.size {
		return draft{}, fmt.Errorf("the source lists %d bytes and sends %d", v.size, resp.ContentLength)
	}
	d, err := b.begin(ctx, v, http.MethodGet, resp.Header)
	if err != nil {
		return d, err
	}
	part, staged, err := b.stage(ctx, resp.Body, v.size, d.Object.Checksum.GetAlgorithm())
	if err != nil {
		return d, err
	}
	if n := partCount(v.etag); n == 1 {
		part.Number = 1
	} else if n > 1 {
		d.opaque = true
	}
	d.Object.Parts, d.Staged = []*change.Part{part}, []*op.Staged{staged}
	return d, nil
}

// stage stores size bytes, and returns them as a part with its digests.
func (b *bucket) stage(ctx context.Context, from io.Reader, size int64, algorithm checksum.Algorithm) (*change.Part, *op.Staged, error) {
	r := &digester{from: from, md5: md5.New(), sum: checksum.New(algorithm)}
	staged, err := b.here.Bodies.Stage(ctx, b.name, r, size)
	if err != nil {
		return nil, nil, err
	}
	part := &change.Part{Body: staged.Body, Etag: hex.EncodeToString(r.md5.Sum(nil))}
	if r.sum != nil {
		part.Checksum = &change.Checksum{Algorithm: algorithm, Value: r.sum.Sum(nil)}
	}
	return part, staged, nil
}

type digester struct {
	from     io.Reader
	md5, sum hash.Hash
}

func (d *digester) Read(p []byte) (int, error) {
	n, err := d.from.Read(p)
	if d.md5.Write(p[:n]); d.sum != nil {
		d.sum.Write(p[:n])
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = passingError{fmt.Errorf("reading from the source: %w", err)}
	}
	return n, err
}

// verify checks a draft's content against the source's ETag and checksum. It
// discards one that it refuses.
func (b *bucket) verify(ctx context.Context, v version, d draft) (verified bool, err error) {
	o := d.Object
	if v.marker {
		return true, nil
	}
	etag, sum := digestsOf(o)
	etagHolds := strings.EqualFold(etag, o.Etag)
	sumHolds := sum != nil && bytes.Equal(sum.Value, o.Checksum.Value)
	// A checksum of parts says nothing of an object that came as one.
	sumFails := o.Checksum != nil && !sumHolds && (o.Multipart() || !o.Checksum.Composite)
	if verified = etagHolds || sumHolds; !verified && (sumFails || !d.opaque) && !b.options.KeepUnverified {
		b.here.Bodies.Discard(b.name, d.Staged...)
		b.abort(ctx, v, d.UploadId)
		return false, fmt.Errorf("what the source sent does not match its ETag %s or its checksum, so it may be damaged there; --keep-unverified takes it anyway", o.Etag)
	}
	if o.Checksum != nil && !sumHolds {
		b.warnOnce(v, "its checksum could not be confirmed, and was not carried")
		o.Checksum = nil
	}
	if !o.Multipart() {
		o.Parts = []*change.Part{{Body: o.Parts[0].Body}}
	}
	return verified, nil
}

// digestsOf returns the ETag, and the checksum of o's kind, that its parts give.
func digestsOf(o *change.Object) (etag string, sum *change.Checksum) {
	if !o.Multipart() {
		return o.Parts[0].Etag, o.Parts[0].Checksum
	}
	digests := md5.New()
	for _, p := range o.Parts {
		raw, _ := hex.DecodeString(p.Etag) // A bad one cannot give the right sum.
		digests.Write(raw)
	}
	if sum = checksum.Combine(o.Parts); o.Checksum.GetComposite() {
		sum = checksum.Composite(o.Parts)
	}
	return fmt.Sprintf("%x-%d", digests.Sum(nil), len(o.Parts)), sum
}
