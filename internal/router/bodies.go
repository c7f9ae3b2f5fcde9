package router

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/tarn-store/tarn/internal/blob"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

// MaxSmallBody is the size up to which a body rides in the journal. It is then
// written twice, but shares one sync with its change and needs no file.
const MaxSmallBody = 128 << 10

// Stage implements op.Bodies.
func (r *Router) Stage(ctx context.Context, bucket string, from io.Reader, size int64) (*op.Staged, error) {
	if size <= MaxSmallBody {
		room := size
		if size < 0 {
			room = MaxSmallBody
		}
		// One byte more, to reach the end of from or to find that there is none.
		data := make([]byte, room+1)
		n, err := blob.Fill(from, data)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return nil, err
		case size >= 0 && int64(n) != size:
			return nil, refusal.New(refusal.IncompleteBody, "the body does not have the %d bytes announced", size)
		case n <= MaxSmallBody:
			return r.small(data[:n]), nil
		}
		from = io.MultiReader(bytes.NewReader(data), from)
	}
	if err := r.cfg.Room(max(size, 0)); err != nil {
		return nil, err
	}
	return r.cfg.Blobs.Write(ctx, r.groupOf(bucket), from, size)
}

func (r *Router) small(data []byte) *op.Staged {
	if len(data) == 0 {
		return &op.Staged{Body: new(change.Body)}
	}
	id := ids.NewBody(r.cfg.Now())
	return &op.Staged{Body: &change.Body{Id: id[:], Size: int64(len(data))}, Data: data}
}

// Clone implements op.Bodies.
func (r *Router) Clone(ctx context.Context, fromBucket string, body *change.Body, toBucket string) (*op.Staged, error) {
	if body.Blob {
		staged, err := r.cfg.Blobs.Clone(ctx, r.groupOf(fromBucket), body, r.groupOf(toBucket))
		if err == nil {
			// A peer that has the content need not be sent it again.
			staged.Body.Origin = body.OriginID()
		}
		return staged, err
	}
	data, err := r.readSmall(ctx, fromBucket, body)
	if err != nil {
		return nil, err
	}
	return r.small(data), nil
}

// Discard implements op.Bodies.
func (r *Router) Discard(bucket string, staged ...*op.Staged) {
	for _, s := range staged {
		if s.GetBody().GetBlob() {
			r.cfg.Blobs.Discard(r.groupOf(bucket), s)
		}
	}
}

// Read implements op.Bodies.
func (r *Router) Read(ctx context.Context, w io.Writer, bucket string, body *change.Body, offset, length int64) error {
	if offset < 0 || length < 0 || offset > body.Size-length {
		return refusal.New(refusal.InvalidArgument, "%d bytes from %d are not within a body of %d", length, offset, body.Size)
	}
	if body.Blob {
		return r.cfg.Blobs.Read(ctx, w, r.groupOf(bucket), body, offset, length)
	}
	data, err := r.readSmall(ctx, bucket, body)
	if err == nil {
		_, err = w.Write(data[offset:][:length])
	}
	return err
}

func (r *Router) readSmall(ctx context.Context, bucket string, body *change.Body) ([]byte, error) {
	// A body never changes, so whatever copy is here needs no barrier.
	if g := r.cfg.Host.Get(r.groupOf(bucket)); g != nil {
		if data, err := g.State().Body(body); err == nil {
			return data, nil
		}
	}
	reply, err := r.Do(ctx, &op.Request{Caller: op.Server(), Bucket: bucket, Op: &op.Request_ReadBody{ReadBody: &op.ReadBody{Body: body}}})
	return reply.GetData(), err
}
