package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/checksum"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/s3api/s3xml"
)

// about returns the request for a version.
func (b *bucket) about(v version) request {
	r := request{bucket: b.name, key: v.key, query: url.Values{}, header: http.Header{}}
	if b.versioned {
		r.query.Set("versionId", v.id)
	}
	return r
}

// content is about for a request that must be answered from just the version listed.
func (b *bucket) content(v version) request {
	r := b.about(v)
	r.header.Set("If-Match", `"`+v.etag+`"`)
	r.header.Set("X-Amz-Checksum-Mode", "ENABLED")
	return r
}

// describe returns all of a version but its parts. Its checksum is as the source claims.
func describe(v version, h http.Header) (*change.Object, error) {
	o := &change.Object{VersionId: v.id, Etag: v.etag, Size: v.size, Modified: v.modified.UnixNano()}
	stored := []string{"cache-control", "content-disposition", "content-encoding", "content-language", "content-type", "expires"}
	for _, canonical := range slices.Sorted(maps.Keys(h)) {
		if name := strings.ToLower(canonical); slices.Contains(stored, name) || strings.HasPrefix(name, "x-amz-meta-") {
			o.Headers = append(o.Headers, &change.Header{Name: name, Value: []byte(strings.Join(h[canonical], ","))})
		}
	}
	if class := h.Get("X-Amz-Storage-Class"); slices.Contains([]string{"REDUCED_REDUNDANCY", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "GLACIER_IR"}, class) {
		o.StorageClass = class
	}
	for algorithm := range checksum.Algorithms() {
		if sum, err := checksum.Parse(algorithm, h.Get(checksum.Header(algorithm))); err == nil {
			o.Checksum = sum
			sum.Composite = sum.Composite || h.Get("X-Amz-Checksum-Type") == "COMPOSITE"
		}
	}
	if name := h.Get("X-Amz-Object-Lock-Mode"); name != "" {
		mode := change.Retention_Mode(change.Retention_Mode_value[name])
		until, ok := s3xml.ParseTime(h.Get("X-Amz-Object-Lock-Retain-Until-Date"))
		if !ok || mode == change.Retention_NONE {
			return nil, errors.New("its retention at the source cannot be read")
		}
		o.Retention = &change.Retention{Mode: mode, UntilMs: until.UnixMilli()}
	}
	if h.Get("X-Amz-Object-Lock-Legal-Hold") == "ON" {
		o.LegalHold = &change.LegalHold{On: true}
	}
	return o, nil
}

// attributes is describe with what takes further requests: tags and grants. h is
// from the reply to a request of that method.
func (b *bucket) attributes(ctx context.Context, v version, method string, h http.Header) (o *change.Object, grants []*change.Grant, err error) {
	if o, err = describe(v, h); err != nil {
		return nil, nil, err
	}
	if h.Get("X-Amz-Website-Redirect-Location") != "" {
		b.warnOnce(v, "its website redirect was not carried")
	}
	if h.Get("X-Amz-Missing-Meta") != "" {
		b.warnOnce(v, "it has metadata that the source cannot send")
	}
	if o.Tags, err = b.tags(ctx, v, h, method); err != nil {
		return nil, nil, err
	}
	if !b.hasACLs() {
		return o, nil, nil
	}
	data, err := b.subresource(ctx, v, "acl")
	if err == nil {
		grants, err = b.groupGrants(v, data)
	}
	switch {
	case isPassing(err):
		return nil, nil, err
	case err != nil && !unsupported(err):
		b.warnOnce(v, "its ACL could not be read, so it is private here")
	case len(grants) > 0 && b.record.PublicAccessBlock().GetBlockPublicAcls():
		b.warnOnce(v, "its public ACL was not carried, since the bucket blocks those")
		grants = nil
	case len(grants) > 0 && b.unguarded:
		b.warnOnce(v, "its public ACL was not carried, since the bucket's policy or public access block was not")
		grants = nil
	}
	return o, grants, nil
}

// tags returns nil if the source does not tell. Some stores count tags only in
// the reply to a GET, so the silence of a HEAD does not mean that there are none.
func (b *bucket) tags(ctx context.Context, v version, h http.Header, method string) (*change.Tags, error) {
	tags, count := new(change.Tags), h.Get("X-Amz-Tagging-Count")
	if count == "0" || count == "" && method == http.MethodGet {
		return tags, nil
	}
	data, err := b.subresource(ctx, v, "tagging")
	if err == nil {
		tags.Tags, err = s3xml.ParseTagging(data, limit.ObjectTags)
	}
	switch {
	case err == nil:
		return tags, nil
	case count != "" || isPassing(err):
		return nil, fmt.Errorf("reading its tags: %w", err)
	case !unsupported(err):
		b.warnOnce(v, "its tags could not be read, so any that it has were not carried")
	}
	return nil, nil
}

func (b *bucket) hasACLs() bool {
	return !b.noACLs && b.record.Ownership() != change.Ownership_BUCKET_OWNER_ENFORCED
}

func (b *bucket) subresource(ctx context.Context, v version, name string) ([]byte, error) {
	r := b.about(v)
	r.query.Set(name, "")
	return b.src.document(ctx, r)
}

// refresh brings over what can change in a version that is already here.
func (b *bucket) refresh(ctx context.Context, v version) (err error) {
	var updates []*op.Request
	// Even a quick run takes back the public grants that an earlier one carried.
	if !v.marker && (!b.options.Quick || b.unguarded && b.hasACLs()) {
		if updates, err = b.updates(ctx, v); err != nil {
			return explain(err)
		}
	}
	for _, req := range updates {
		req.Key, req.VersionId = v.key, v.id
		if _, err := b.here.do(ctx, req); err != nil {
			return err
		}
	}
	b.count(func(r *client.ImportResult) {
		if len(updates) > 0 {
			r.Updated++
		} else {
			r.Unchanged++
		}
	})
	return nil
}

func (b *bucket) updates(ctx context.Context, v version) (updates []*op.Request, err error) {
	h, err := b.src.head(ctx, b.content(v))
	if err != nil {
		return nil, err
	}
	want, grants, err := b.attributes(ctx, v, http.MethodHead, h)
	if err != nil {
		return nil, err
	}
	reply, err := b.here.do(ctx, &op.Request{Key: v.key, VersionId: v.id, Op: &op.Request_Stat{Stat: &op.Stat{}}})
	if err != nil {
		return nil, err
	}
	have := reply.Object
	if tags := want.Tags.GetTags(); want.Tags != nil && !change.SameTags(tags, have.Tags.GetTags()) {
		updates = append(updates, &op.Request{Op: &op.Request_SetTags{SetTags: &op.SetTags{Tags: tags, Delete: len(tags) == 0}}})
	}
	if acl := aclOf(have.Owner, grants); b.hasACLs() && !change.SameGrants(acl.Grants, have.Grants()) {
		updates = append(updates, &op.Request{Op: &op.Request_SetAcl{SetAcl: &op.SetACL{Acl: acl}}})
	}
	if on := want.LegalHold.GetOn(); on != have.LegalHold.GetOn() {
		updates = append(updates, &op.Request{Op: &op.Request_SetLegalHold{SetLegalHold: &op.SetLegalHold{On: on}}})
	}
	if r := want.Retention; r.GetMode() != have.Retention.GetMode() || r.GetUntilMs() != have.Retention.GetUntilMs() {
		updates = append(updates, &op.Request{Op: &op.Request_SetRetention{SetRetention: &op.SetRetention{Retention: r, BypassGovernance: true}}})
	}
	return slices.DeleteFunc(updates, func(req *op.Request) bool {
		// A key that may not read locks is simply not shown them.
		lifts := req.GetSetLegalHold() != nil && want.LegalHold == nil || req.GetSetRetention() != nil && want.Retention == nil
		if lifts && !b.options.Delete {
			b.warnOnce(v, "it is locked here and not at the source; --delete would lift that")
		}
		return lifts && !b.options.Delete
	}), nil
}

// explain words the refusals that come of a source in use.
func explain(err error) error {
	if status := statusOf(err); status == http.StatusPreconditionFailed || status == http.StatusNotFound {
		return fmt.Errorf("it has changed or gone since it was listed: %w", err)
	}
	return err
}
