package store

import (
	"bytes"
	"crypto/md5"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/checksum"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

// recentVersions is how far back a repeated completion is looked for.
const recentVersions = 16

func (t *txn) openUpload(u *op.OpenUpload) error {
	if err := t.enter(); err != nil {
		return err
	}
	if err := checkKey(t.req.Key); err != nil {
		return err
	}
	template, err := t.adopt(u.Template, u.Acl)
	if err != nil {
		return err
	}
	// Ids sort by age, which is the order that S3 lists them in.
	t.reply.Upload = &change.Upload{
		Id: ids.NewBody(t.now).String(), Key: t.req.Key, Opened: t.now.UnixNano(), Initiator: t.req.Caller.Account(), Template: template,
	}
	t.change.Type, t.change.UploadEffects = change.Type_UPLOAD_OPENED, []*change.UploadEffect{{Upload: t.reply.Upload, Opened: true}}
	return t.introduce()
}

// findUpload returns an open upload, if the caller may take the request's action on it.
func (t *txn) findUpload(id string) (*change.Upload, error) {
	if err := t.findBucket(); err != nil {
		return nil, err
	}
	u, err := t.view.Upload(t.req.Bucket, t.req.Key, id)
	if err != nil {
		return nil, err
	}
	if err := t.permit(access.Query{Action: t.req.Action, Key: t.req.Key, Initiator: u.GetInitiator()}); err != nil {
		return nil, err
	}
	if u == nil {
		return nil, refusal.New(refusal.NoSuchUpload, "%q has no such upload: it may have been completed or aborted", t.req.Key)
	}
	t.reply.Upload = u
	return u, nil
}

func brief(u *change.Upload) *change.Upload {
	return &change.Upload{Id: u.Id, Key: u.Key, Opened: u.Opened, Initiator: u.Initiator}
}

func (t *txn) listParts(l *op.ListParts) error {
	t.reply.Page = new(op.Page)
	u, err := t.findUpload(l.UploadId)
	if err != nil || l.Limit <= 0 {
		return err
	}
	limit := int(min(l.Limit, MaxPageEntries))
	parts, err := t.view.Parts(u.Id, l.After, limit+1)
	t.reply.Parts, t.reply.Page.Truncated = parts[:min(limit, len(parts))], len(parts) > limit
	return err
}

func (t *txn) putPart(p *op.PutPart) error {
	u, err := t.findUpload(p.UploadId)
	if err != nil {
		return err
	}
	if n := p.Part.GetNumber(); n < 1 || n > MaxParts {
		return refusal.New(refusal.InvalidArgument, "a part number is from 1 to %d", MaxParts)
	}
	part := &change.Part{Number: p.Part.Number, Body: p.Part.Body, Etag: p.Part.Etag, Checksum: p.Part.Checksum, Modified: t.now.UnixNano()}
	if part.Body == nil {
		part.Body = p.Staged.GetBody()
	}
	if want := u.Template.GetChecksum().GetAlgorithm(); want != change.Checksum_NONE && part.Checksum.GetAlgorithm() != want {
		return refusal.New(refusal.InvalidRequest, "the upload was opened with %s checksums, so each part needs one", want)
	}
	e := &change.UploadEffect{Upload: brief(u), Written: part}
	old, err := t.view.Part(u.Id, part.Number)
	if err != nil {
		return err
	} else if old != nil {
		e.Dropped = []*change.Part{old}
	}
	if err := t.checkQuota(part.Body.GetSize(), old.GetBody().GetSize()); err != nil {
		return err
	}
	t.change.Type, t.change.UploadEffects, t.change.Source = change.Type_PART_WRITTEN, []*change.UploadEffect{e}, p.Source
	t.reply.Parts = []*change.Part{part}
	return t.introduce(p.Staged)
}

// closeUpload adds an upload's end to the change, and returns its parts in order.
func (t *txn) closeUpload(kind change.Type, u *change.Upload) ([]*change.Part, error) {
	parts, err := t.view.Parts(u.Id, 0, MaxParts)
	e := &change.UploadEffect{Upload: brief(u), Closed: true, Dropped: parts}
	t.change.Type, t.change.UploadEffects = kind, append(t.change.UploadEffects, e)
	t.changeBytes += e.SizeVT()
	return parts, err
}

func (t *txn) abortUpload(a *op.AbortUpload) error {
	u, err := t.findUpload(a.UploadId)
	if err == nil {
		_, err = t.closeUpload(change.Type_UPLOAD_ABORTED, u)
	}
	return err
}

func (t *txn) commitUpload(c *op.CommitUpload) error {
	u, err := t.findUpload(c.UploadId)
	if refusal.CodeOf(err) == refusal.NoSuchUpload {
		return t.repeatCommit(c, err)
	} else if err != nil {
		return err
	}
	s, err := t.slot(t.req.Key)
	if err != nil {
		return err
	}
	held, err := t.closeUpload(change.Type_UPLOAD_COMMITTED, u)
	if err != nil {
		return err
	}
	o := u.Template.Shallow()
	o.UploadId = u.Id
	if o.Parts, err = chooseParts(c.Parts, held); err != nil {
		return err
	}
	if err := assemble(o, c); err != nil {
		return err
	}
	if err := checkConditions(c.Conditions, s.key, s.visible); err != nil {
		return err
	}
	t.retainByDefault(o)
	e, err := t.create(s, o, change.Event_CREATED_MULTIPART)
	if err != nil {
		return err
	}
	t.reply.Object = o
	return t.record(change.Type_UPLOAD_COMMITTED, e)
}

// repeatCommit answers a client that did not hear of its first success.
func (t *txn) repeatCommit(c *op.CommitUpload, noUpload error) error {
	recent, err := t.view.NewestHidden(t.req.Bucket, t.req.Key, recentVersions)
	if err != nil {
		return err
	}
	visible, err := t.view.Visible(t.req.Bucket, t.req.Key)
	if err != nil {
		return err
	}
	for _, o := range append(recent, visible) {
		if c.UploadId != "" && o.GetUploadId() == c.UploadId && slices.EqualFunc(c.Parts, o.Parts, samePart) {
			t.reply.Object = o
			return nil
		}
	}
	return noUpload
}

func samePart(named, held *change.Part) bool {
	sum := named.Checksum
	return named.Number == held.Number && named.Etag == held.Etag &&
		(sum == nil || sum.Algorithm == held.Checksum.GetAlgorithm() && bytes.Equal(sum.Value, held.Checksum.Value))
}

// chooseParts returns those of the held parts that a completion names.
func chooseParts(named, held []*change.Part) ([]*change.Part, error) {
	if len(named) == 0 {
		return nil, refusal.New(refusal.InvalidRequest, "a completion names at least one part")
	}
	for i := 1; i < len(named); i++ {
		if named[i].Number <= named[i-1].Number {
			return nil, refusal.New(refusal.InvalidPartOrder, "part %d comes after part %d: list them in ascending order", named[i].Number, named[i-1].Number)
		}
	}
	chosen := make([]*change.Part, len(named))
	for i, p := range named {
		for len(held) > 0 && held[0].Number < p.Number {
			held = held[1:]
		}
		if len(held) == 0 || !samePart(p, held[0]) {
			return nil, refusal.New(refusal.InvalidPart, "part %d was not uploaded, or not with that ETag and checksum", p.Number)
		}
		chosen[i] = held[0]
	}
	for _, p := range chosen[:len(chosen)-1] {
		if p.Body.Size < MinPartBytes {
			return nil, refusal.New(refusal.EntityTooSmall, "part %d has %d bytes, and each but the last needs %d", p.Number, p.Body.Size, MinPartBytes)
		}
	}
	return chosen, nil
}

// assemble gives o the size, ETag and checksum of its parts, and checks them
// against what the client expects.
func assemble(o *change.Object, c *op.CommitUpload) error {
	digests := md5.New()
	for _, p := range o.Parts {
		raw, err := hex.DecodeString(p.Etag)
		if err != nil {
			return fmt.Errorf("part %d has the ETag %q", p.Number, p.Etag)
		}
		digests.Write(raw)
		o.Size += p.Body.Size
	}
	o.Etag = fmt.Sprintf("%x-%d", digests.Sum(nil), len(o.Parts))
	switch declared := o.Checksum; {
	case declared.GetComposite():
		o.Checksum = checksum.Composite(o.Parts)
	case declared.GetAlgorithm() != change.Checksum_NONE || c.Checksum != nil || o.Parts[0].Checksum.GetAlgorithm() == change.Checksum_CRC64NVME:
		o.Checksum = checksum.Combine(o.Parts)
	}
	switch want := c.Checksum; {
	case o.Size > MaxObjectBytes:
		return refusal.New(refusal.EntityTooLarge, "an object has at most 5 TiB")
	case c.Size != nil && *c.Size != o.Size:
		return refusal.New(refusal.InvalidRequest, "the parts have %d bytes, not the %d expected", o.Size, *c.Size)
	case want != nil && (want.Algorithm != o.Checksum.GetAlgorithm() || !bytes.Equal(want.Value, o.Checksum.Value)):
		return refusal.New(refusal.BadDigest, "the %s checksum given is not that of the parts", want.Algorithm)
	}
	return nil
}
