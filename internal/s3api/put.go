package s3api

import (
	"net/http"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// received is content that has been staged, for a write to introduce.
type received struct {
	staged   *op.Staged
	etag     string
	checksum *change.Checksum
}

// openContent readies the body of a PUT, and authorizes a costly one beforehand.
func (c *call) openContent() (*sigv4.Body, error) {
	if c.r.ProtoMajor == 1 && c.r.ContentLength == 0 && c.get("Content-Length") == "" {
		return nil, refusal.New(sigv4.MissingContentLength, "You must provide the Content-Length HTTP header.")
	}
	body, err := c.signature.Body()
	switch {
	case err != nil:
		return nil, err
	case body.Size() > limit.PutBytes:
		return nil, errTooLarge(limit.PutBytes)
	case c.mustAskFirst(body.Size()):
		if err := c.authorize(body.Size()); err != nil {
			return nil, err
		}
	}
	return body, nil
}

func (c *call) receive(body *sigv4.Body, want digests) (received, error) {
	d := c.newDigester(body, body.Size(), want)
	d.trailers = body
	return c.stage(d, body.Size())
}

// stage stores size bytes, or all that there is if size is negative.
func (c *call) stage(content *digester, size int64) (received, error) {
	held := int64(limit.UploadBytes)
	if size >= 0 {
		held = min(held, size)
	}
	if err := c.reserve(held); err != nil {
		return received{}, err
	}
	staged, err := c.h.cfg.Bodies.Stage(c.ctx, c.bucket, content, size)
	if err != nil {
		return received{}, err
	}
	return received{staged: staged, etag: content.etag(), checksum: content.sum}, nil
}

// store completes put with its content and sends it.
func (c *call) store(put *op.Put, content received) (*op.Reply, error) {
	o := put.Object
	o.Size, o.Etag, o.Checksum = content.staged.Body.GetSize(), content.etag, content.checksum
	o.Parts = []*change.Part{{Body: content.staged.Body}}
	put.Staged = []*op.Staged{content.staged}
	put.Conditions = c.conditions(onWrite())
	req := c.request()
	req.Op = &op.Request_Put{Put: put}
	reply, err := c.do(req)
	if err == nil {
		c.setWritten(reply)
	}
	return reply, err
}

// setWritten sets the headers that every new object is announced with.
func (c *call) setWritten(reply *op.Reply) {
	if id := reply.Object.VersionId; id != change.NullVersion {
		c.set("x-amz-version-id", id)
	}
	c.setExpiration(reply)
}

func (c *call) setDigests(o *change.Object) {
	c.setETag(o.Etag)
	c.setChecksum(o.Checksum, len(o.Parts))
	c.setChecksumType(o.Checksum)
}

func (c *call) putObject() error {
	o, acl, err := c.describeObject()
	if err != nil {
		return err
	}
	want, err := c.declaredDigests()
	if err != nil {
		return err
	}
	body, err := c.openContent()
	if err != nil {
		return err
	}
	content, err := c.receive(body, want)
	if err != nil {
		return err
	}
	reply, err := c.store(&op.Put{Object: o, Acl: acl, Type: change.Type_OBJECT_PUT}, content)
	if err != nil {
		return err
	}
	c.setDigests(reply.Object)
	return c.reply(http.StatusOK)
}
