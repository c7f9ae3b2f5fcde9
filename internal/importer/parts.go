package importer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
)

var errNoParts = errors.New("the source does not give an object by its parts")

// fetchParts copies each part into an upload, which keeps it from the cleaner
// however long the rest takes, and from which a later run goes on.
func (b *bucket) fetchParts(ctx context.Context, v version) (d draft, err error) {
	h, err := b.src.head(ctx, b.content(v))
	if err != nil {
		return d, err
	}
	if d, err = b.begin(ctx, v, http.MethodHead, h); err != nil {
		return d, err
	}
	o := d.Object
	if d.UploadId, o.Parts, err = b.openUpload(ctx, v, o); err != nil {
		return d, err
	}
	defer func() {
		if err != nil && !isPassing(err) && ctx.Err() == nil {
			b.abort(ctx, v, d.UploadId)
		}
	}()
	var offset int64
	for i := range partCount(v.etag) {
		if i == len(o.Parts) {
			part, err := retry(ctx, func() (*change.Part, error) { return b.fetchPart(ctx, v, d, offset) })
			if err != nil {
				return d, err
			}
			o.Parts = append(o.Parts, part)
		}
		offset += o.Parts[i].Body.Size
	}
	if offset != v.size {
		return d, errNoParts
	}
	return d, nil
}

// fetchPart copies the part that the draft needs next, which starts at offset.
func (b *bucket) fetchPart(ctx context.Context, v version, d draft, offset int64) (*change.Part, error) {
	number, r := len(d.Object.Parts)+1, b.content(v)
	r.query.Set("partNumber", strconv.Itoa(number))
	resp, err := b.src.open(ctx, r)
	if status := statusOf(err); unsupported(err) || status == http.StatusBadRequest || status == http.StatusRequestedRangeNotSatisfiable {
		return nil, errNoParts
	} else if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	size := resp.ContentLength
	if size < 0 || size > v.size-offset || size > 0 && !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)) {
		return nil, errNoParts
	}
	part, staged, err := b.stage(ctx, resp.Body, size, d.Object.Checksum.GetAlgorithm())
	if err != nil {
		return nil, err
	}
	part.Number = uint32(number)
	_, err = b.here.once(ctx, &op.Request{Key: v.key, Op: &op.Request_PutPart{PutPart: &op.PutPart{UploadId: d.UploadId, Part: part, Staged: staged}}})
	return part, err
}

// openUpload returns the upload that an earlier run began for this version, with
// its parts, or else a new one. Only an import gives a template a version id, so
// no client's upload is taken for one.
func (b *bucket) openUpload(ctx context.Context, v version, o *change.Object) (id string, parts []*change.Part, err error) {
	list := &op.ListUploads{List: &op.List{Prefix: v.key, Limit: 100}}
	reply, err := b.here.do(ctx, &op.Request{Op: &op.Request_ListUploads{ListUploads: list}})
	if err != nil {
		return "", nil, err
	}
	for _, u := range reply.Page.Uploads {
		switch t := u.Template; {
		case u.Key != v.key || t.GetVersionId() != v.id:
		case t.Etag != v.etag || t.Modified != o.Modified || t.Checksum.GetAlgorithm() != o.Checksum.GetAlgorithm() || id != "":
			b.abort(ctx, v, u.Id)
		default:
			id = u.Id
		}
	}
	if id != "" {
		parts, err = b.heldParts(ctx, v, id)
		return id, parts, err
	}
	template := &change.Object{VersionId: v.id, Etag: v.etag, Modified: o.Modified}
	if sum := o.Checksum; sum != nil {
		template.Checksum = &change.Checksum{Algorithm: sum.Algorithm, Composite: sum.Composite}
	}
	reply, err = b.here.once(ctx, &op.Request{Key: v.key, Op: &op.Request_OpenUpload{OpenUpload: &op.OpenUpload{Template: template}}})
	return reply.GetUpload().GetId(), nil, err
}

func (b *bucket) heldParts(ctx context.Context, v version, id string) (parts []*change.Part, err error) {
	for list := (&op.ListParts{UploadId: id, Limit: pageEntries}); ; list.After = parts[len(parts)-1].Number {
		reply, err := b.here.do(ctx, &op.Request{Key: v.key, Op: &op.Request_ListParts{ListParts: list}})
		if err != nil {
			return nil, err
		}
		if parts = append(parts, reply.Parts...); !reply.Page.Truncated {
			return parts, nil
		}
	}
}

func (b *bucket) abort(ctx context.Context, v version, id string) {
	if id == "" {
		return
	}
	if _, err := b.here.do(ctx, &op.Request{Key: v.key, Op: &op.Request_AbortUpload{AbortUpload: &op.AbortUpload{UploadId: id}}}); err != nil {
		b.warn("the upload %s of %q is left open: %v", id, v.key, err)
	}
}
