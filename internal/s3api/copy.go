package s3api

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/checksum"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/s3api/s3xml"
)

// parseCopySource reads "[/]BUCKET/KEY[?versionId=ID]", encoded as a path.
func parseCopySource(header string) (*change.Source, error) {
	encoded, version, versioned := strings.Cut(header, "?versionId=")
	path, pathErr := url.PathUnescape(encoded)
	version, versionErr := url.QueryUnescape(version)
	bucket, key, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if pathErr != nil || versionErr != nil || bucket == "" || key == "" || versioned && version == "" ||
		!utf8.ValidString(path) || !utf8.ValidString(version) {
		return nil, refusal.New(refusal.InvalidArgument, "x-amz-copy-source must be BUCKET/KEY, URL-encoded, with ?versionId=ID after it if needed.")
	}
	return &change.Source{Bucket: bucket, Key: key, VersionId: version}, nil
}

// findSource returns the source of a copy, if the caller may read it and it
// meets the request's conditions.
func (c *call) findSource() (*change.Source, *op.Reply, error) {
	source, err := parseCopySource(c.get("X-Amz-Copy-Source"))
	if err != nil {
		return nil, nil, err
	}
	req := &op.Request{
		Caller: &c.caller, Action: "s3:GetObject", Bucket: source.Bucket, Key: source.Key, VersionId: source.VersionId,
		ExpectedOwner: c.get("X-Amz-Source-Expected-Bucket-Owner"), Op: &op.Request_Stat{Stat: &op.Stat{}},
	}
	if source.VersionId != "" {
		req.Action = "s3:GetObjectVersion"
	}
	found, err := c.do(req)
	if refusal.CodeOf(err) == refusal.MethodNotAllowed {
		return nil, nil, refusal.New(refusal.InvalidRequest, "The source of a copy request may not specifically refer to a delete marker by version id.")
	} else if err != nil {
		return nil, nil, err
	}
	notModified, err := checkRead(c.conditions(onSource("X-Amz-Copy-Source-")), found.Object)
	if notModified {
		err = errPrecondition()
	}
	return source, found, err
}

// replaces reads a directive, which says whether to copy or to replace.
func (c *call) replaces(header string) (bool, error) {
	switch strings.ToUpper(c.get(header)) {
	case "", "COPY":
		return false, nil
	case "REPLACE":
		return true, nil
	default:
		return false, refusal.New(refusal.InvalidArgument, "%s must be COPY or REPLACE.", strings.ToLower(header))
	}
}

func (c *call) copyObject() error {
	o, acl, err := c.describeObject()
	if err != nil {
		return err
	}
	algorithm, err := c.algorithmIn("X-Amz-Checksum-Algorithm")
	if err != nil {
		return err
	}
	source, found, err := c.findSource()
	if err != nil {
		return err
	}
	if err := c.inherit(o, source, found); err != nil {
		return err
	}
	content, err := c.copyContent(source, found.Object, whole(found.Object.Size), cmp.Or(algorithm, found.Object.Checksum.GetAlgorithm()))
	if err != nil {
		return err
	}
	source.VersionId = shownVersion(found)
	reply, err := c.store(&op.Put{Object: o, Acl: acl, Type: change.Type_OBJECT_COPIED, Source: source}, content)
	if err != nil {
		return err
	}
	return c.copied("CopyObjectResult", source, reply.Object.Etag, reply.Object.Modified, func(w *s3xml.Writer) { w.ObjectChecksum(reply.Object) })
}

// inherit gives a copy the metadata and tags that the request does not replace.
func (c *call) inherit(o *change.Object, source *change.Source, found *op.Reply) error {
	newMetadata, err := c.replaces("X-Amz-Metadata-Directive")
	if err != nil {
		return err
	}
	newTags, err := c.replaces("X-Amz-Tagging-Directive")
	if err != nil {
		return err
	}
	ontoItself := source.Bucket == c.bucket && source.Key == c.key && source.VersionId == ""
	if ontoItself && !newMetadata && c.get("X-Amz-Storage-Class") == "" && c.get("X-Amz-Checksum-Algorithm") == "" {
		return refusal.New(refusal.InvalidRequest,
			"This copy request is illegal because it is trying to copy an object to itself without changing the object's metadata, storage class or checksum.")
	}
	if !newMetadata {
		o.Headers = found.Object.Headers
	}
	if !newTags {
		tags := found.Object.Tags.GetTags()
		if len(tags) > 0 && !c.mayReadTags(found, source.Key, source.VersionId) {
			return refusal.New(refusal.AccessDenied, "Copying the source's tags needs s3:GetObjectTagging. Send x-amz-tagging-directive: REPLACE to leave them.")
		}
		// Policies must see the tags that the copy will have, not an ignored header.
		o.Tags = nil
		c.dropConditions(tagCondition)
		c.tag(o, tags)
	}
	return nil
}

// copyContent stages a span of an object. It moves no data if the span is one
// stored body whose digests are known.
func (c *call) copyContent(source *change.Source, o *change.Object, s span, algorithm checksum.Algorithm) (received, error) {
	if s.length > limit.PutBytes {
		return received{}, refusal.New(refusal.InvalidRequest, "One request copies at most %d bytes. Copy a larger object in parts.", limit.PutBytes)
	}
	if s.length > limit.SmallBody {
		if err := c.authorize(s.length); err != nil {
			return received{}, err
		}
	}
	if p := partAt(o, s); p != nil && (algorithm == change.Checksum_NONE || algorithm == p.Checksum.GetAlgorithm()) {
		staged, err := c.h.cfg.Bodies.Clone(c.ctx, source.Bucket, p.Body, c.bucket)
		content := received{staged: staged, etag: p.Etag}
		if algorithm != change.Checksum_NONE {
			content.checksum = p.Checksum
		}
		return content, err
	}

	r, w := io.Pipe()
	var reading sync.WaitGroup
	defer reading.Wait()
	defer r.CloseWithError(io.ErrClosedPipe)
	reading.Go(func() {
		w.CloseWithError(op.ReadObject(c.ctx, c.h.cfg.Bodies, w, source.Bucket, o, s.offset, s.length))
	})
	return c.stage(c.newDigester(r, s.length, digests{algorithm: algorithm}), s.length)
}

// partAt returns the part that is exactly the span, with its digests, or nil.
func partAt(o *change.Object, s span) *change.Part {
	var offset int64
	for _, p := range o.Parts {
		switch {
		case offset != s.offset || p.Body.Size != s.length || s.length == 0:
			offset += p.Body.Size
		case o.Multipart() && p.Etag != "":
			return p
		// An imported object may be one body under the ETag of several parts.
		case len(o.Parts) == 1 && !strings.Contains(o.Etag, "-") && !o.Checksum.GetComposite():
			return &change.Part{Body: p.Body, Etag: o.Etag, Checksum: o.Checksum}
		default:
			return nil
		}
	}
	return nil
}

func (c *call) copied(root string, source *change.Source, etag string, modified int64, checksums func(*s3xml.Writer)) error {
	if source.VersionId != "" {
		c.set("x-amz-copy-source-version-id", source.VersionId)
	}
	return c.ok(func(w *s3xml.Writer) {
		w.Begin(root)
		w.Time("LastModified", time.Unix(0, modified))
		w.ETag(etag)
		checksums(w)
		w.Close(root)
	})
}

func (c *call) copyPart() error {
	number, err := parsePartNumber(c.query.Get("partNumber"))
	if err != nil {
		return err
	}
	algorithm, err := c.uploadAlgorithm()
	if err != nil {
		return err
	}
	source, found, err := c.findSource()
	if err != nil {
		return err
	}
	s, err := parseCopyRange(c.get("X-Amz-Copy-Source-Range"), found.Object.Size)
	if err != nil {
		return err
	}
	content, err := c.copyContent(source, found.Object, s, algorithm)
	if err != nil {
		return err
	}
	source.VersionId = shownVersion(found)
	part, err := c.storePart(number, content, source)
	if err != nil {
		return err
	}
	return c.copied("CopyPartResult", source, part.Etag, part.Modified, func(w *s3xml.Writer) { w.Checksum(part.Checksum, 0) })
}

// parseRenameSource reads "/BUCKET/KEY" or "[/]KEY", encoded as a path.
func parseRenameSource(header, bucket string) (string, error) {
	path, err := url.PathUnescape(header)
	key, qualified := strings.CutPrefix(path, "/"+bucket+"/")
	if !qualified {
		key = strings.TrimPrefix(path, "/")
	}
	if err != nil || key == "" || !utf8.ValidString(key) {
		return "", refusal.New(refusal.InvalidArgument, "x-amz-rename-source must be a key of the same bucket, URL-encoded.")
	}
	return key, nil
}

func (c *call) renameObject() error {
	source, err := parseRenameSource(c.get("X-Amz-Rename-Source"), c.bucket)
	if err != nil {
		return err
	}
	token := c.get("X-Amz-Client-Token")
	if len(token) > limit.ClientToken {
		return refusal.New(refusal.InvalidArgument, "x-amz-client-token is at most %d bytes.", limit.ClientToken)
	}
	req := c.request()
	req.Op = &op.Request_Rename{Rename: &op.Rename{
		SourceKey: source, ClientToken: []byte(token),
		Conditions: c.conditions(onTarget()), SourceConditions: c.conditions(onSource("X-Amz-Rename-Source-")),
	}}
	reply, err := c.do(req)
	if err != nil {
		return err
	}
	if id := reply.Object.GetVersionId(); id != "" && id != change.NullVersion {
		c.set("x-amz-version-id", id)
	}
	return c.reply(http.StatusOK)
}
