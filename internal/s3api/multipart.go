package s3api

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/checksum"
	"github.com/tarn-store/tarn/internal/expiry"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/s3api/s3xml"
)

func (c *call) uploadID() string { return c.query.Get("uploadId") }

func (c *call) openUpload() error {
	template, acl, err := c.describeObject()
	if err != nil {
		return err
	}
	if template.Checksum, err = c.uploadChecksum(); err != nil {
		return err
	}
	req := c.request()
	req.Op = &op.Request_OpenUpload{OpenUpload: &op.OpenUpload{Template: template, Acl: acl}}
	reply, err := c.do(req)
	if err != nil {
		return err
	}
	c.setAbortDate(reply)
	if sum := template.Checksum; sum != nil {
		c.set("x-amz-checksum-algorithm", checksum.Name(sum.Algorithm))
		c.setChecksumType(sum)
	}
	return c.ok(func(w *s3xml.Writer) {
		w.Begin("InitiateMultipartUploadResult")
		w.Text("Bucket", c.bucket)
		w.Text("Key", c.key)
		w.Text("UploadId", reply.Upload.Id)
		w.Close("InitiateMultipartUploadResult")
	})
}

// uploadChecksum returns the kind of checksum that a new upload asks for, or nil.
func (c *call) uploadChecksum() (*change.Checksum, error) {
	algorithm, err := c.algorithmIn("X-Amz-Checksum-Algorithm")
	if err != nil {
		return nil, err
	}
	kind := strings.ToUpper(c.get("X-Amz-Checksum-Type"))
	canCompose := algorithm != change.Checksum_NONE && algorithm != change.Checksum_CRC64NVME
	switch {
	case kind == "" && algorithm == change.Checksum_NONE:
		return nil, nil
	case kind == "", kind == "COMPOSITE" && canCompose:
		return &change.Checksum{Algorithm: algorithm, Composite: canCompose}, nil
	case kind == "FULL_OBJECT" && checksum.CanCombine(algorithm):
		return &change.Checksum{Algorithm: algorithm}, nil
	default:
		return nil, refusal.New(refusal.InvalidRequest,
			"x-amz-checksum-type must be FULL_OBJECT with a CRC as x-amz-checksum-algorithm, or COMPOSITE with any algorithm but CRC64NVME.")
	}
}

func (c *call) setAbortDate(reply *op.Reply) {
	if due := expiry.Of(reply.Bucket).Upload(reply.Upload); !due.Never() {
		c.set("x-amz-abort-date", httpTime(due.At))
		c.set("x-amz-abort-rule-id", due.RuleID)
	}
}

// uploadAlgorithm finds the upload, and returns the checksum that its parts need.
func (c *call) uploadAlgorithm() (checksum.Algorithm, error) {
	req := c.request()
	req.Op = &op.Request_ListParts{ListParts: &op.ListParts{UploadId: c.uploadID()}}
	reply, err := c.do(req)
	return reply.GetUpload().GetTemplate().GetChecksum().GetAlgorithm(), err
}

func (c *call) putPart() error {
	number, err := parsePartNumber(c.query.Get("partNumber"))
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
	if !want.promised() || c.mustAskFirst(body.Size()) {
		needed, err := c.uploadAlgorithm()
		if err != nil {
			return err
		}
		if !want.promised() {
			want.algorithm = cmp.Or(needed, want.algorithm)
		}
	}
	content, err := c.receive(body, want)
	if err != nil {
		return err
	}
	part, err := c.storePart(number, content, nil)
	if err != nil {
		return err
	}
	c.setETag(part.Etag)
	c.setChecksum(part.Checksum, 0)
	return c.reply(http.StatusOK)
}

func (c *call) storePart(number uint32, content received, source *change.Source) (*change.Part, error) {
	part := &change.Part{Number: number, Body: content.staged.Body, Etag: content.etag, Checksum: content.checksum}
	req := c.request()
	req.Op = &op.Request_PutPart{PutPart: &op.PutPart{UploadId: c.uploadID(), Part: part, Staged: content.staged, Source: source}}
	reply, err := c.do(req)
	if err != nil {
		return nil, err
	}
	return reply.Parts[0], nil
}

func (c *call) commitUpload() error {
	commit, err := c.readCommit()
	if err != nil {
		return err
	}
	req := c.request()
	req.Op = &op.Request_CommitUpload{CommitUpload: commit}
	reply, err := c.do(req)
	if err != nil {
		return err
	}
	c.setWritten(reply)
	return c.ok(func(w *s3xml.Writer) {
		w.Begin("CompleteMultipartUploadResult")
		c.writeLocation(w, reply.Object)
		w.ObjectChecksum(reply.Object)
		w.Close("CompleteMultipartUploadResult")
	})
}

func (c *call) writeLocation(w *s3xml.Writer, o *change.Object) {
	w.Text("Location", c.url())
	w.Text("Bucket", c.bucket)
	w.Text("Key", c.key)
	w.ETag(o.Etag)
}

func (c *call) readCommit() (commit *op.CommitUpload, err error) {
	commit = &op.CommitUpload{UploadId: c.uploadID(), Conditions: c.conditions(onWrite())}
	// Here a checksum header describes the object, and only the MD5 the document.
	if commit.Checksum, err = c.declaredChecksum(); err != nil {
		return nil, err
	}
	md5, err := c.declaredMD5()
	if err != nil {
		return nil, err
	}
	size, err := number("x-amz-mp-object-size", c.get("X-Amz-Mp-Object-Size"), -1)
	if err != nil {
		return nil, err
	} else if size >= 0 {
		commit.Size = &size
	}
	if c.mustAskFirst(c.r.ContentLength) {
		if err := c.authorize(0); err != nil {
			return nil, err
		}
	}
	data, err := c.readAll(limit.CompleteBytes, digests{md5: md5})
	if err != nil {
		return nil, err
	}
	commit.Parts, err = s3xml.ParseComplete(data)
	return commit, err
}

func (c *call) abortUpload() error {
	req := c.request()
	req.Op = &op.Request_AbortUpload{AbortUpload: &op.AbortUpload{UploadId: c.uploadID()}}
	if _, err := c.do(req); err != nil {
		return err
	}
	return c.reply(http.StatusNoContent)
}

func partsPage(marker, maxParts string) (*op.ListParts, error) {
	after, err := number("The part number marker", marker, 0)
	if err != nil {
		return nil, err
	}
	count, err := number("The maximum of parts", maxParts, limit.PageEntries)
	return &op.ListParts{After: uint32(min(after, limit.Parts)), Limit: int32(min(count, limit.PageEntries))}, err
}

func (c *call) listParts() error {
	page, err := partsPage(c.query.Get("part-number-marker"), c.query.Get("max-parts"))
	if err != nil {
		return err
	}
	page.UploadId = c.uploadID()
	req := c.request()
	req.Op = &op.Request_ListParts{ListParts: page}
	reply, err := c.do(req)
	if err != nil {
		return err
	}
	c.setAbortDate(reply)
	return c.ok(func(w *s3xml.Writer) { w.ListParts(c.bucket, page, reply) })
}
