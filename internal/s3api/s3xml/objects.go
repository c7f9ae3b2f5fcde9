package s3xml

import (
	"strings"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/checksum"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
)

// ParseDelete reads the request of DeleteObjects.
func ParseDelete(data []byte) (targets []*op.Target, quiet bool, err error) {
	root, doc := parse(data, "Delete")
	objects := root.only("Object", "Quiet").all("Object")
	if len(objects) == 0 || len(objects) > limit.DeleteKeys {
		doc.malformed("Delete needs from 1 to %d objects", limit.DeleteKeys)
		return nil, false, doc.err
	}
	for _, o := range objects {
		o.only("Key", "VersionId", "ETag", "LastModifiedTime", "Size")
		t := &op.Target{Key: o.need("Key").text(), VersionId: o.get("VersionId").word()}
		// The reply repeats both, escaped to as much as six times their size.
		if len(t.Key) > limit.KeyBytes {
			doc.refuse(refusal.KeyTooLong, "A key has %d bytes, and the limit is %d.", len(t.Key), limit.KeyBytes)
		}
		if len(t.VersionId) > limit.VersionIDBytes {
			doc.refuse(refusal.InvalidArgument, "A version id has %d bytes, and the limit is %d.", len(t.VersionId), limit.VersionIDBytes)
		}
		if etag, modified, size := o.get("ETag"), o.get("LastModifiedTime"), o.get("Size"); etag != nil || modified != nil || size != nil {
			t.Conditions = &op.Conditions{IfMatch: []byte(etag.word()), IfMatchSize: size.optionalInt64()}
			if modified != nil {
				t.Conditions.IfMatchModified = new(modified.time().Unix())
			}
		}
		targets = append(targets, t)
	}
	quiet = root.get("Quiet").bool()
	return targets, quiet, doc.err
}

// DeleteResult writes the reply to DeleteObjects.
func (w *Writer) DeleteResult(targets []*op.Target, outcomes []*op.Outcome, quiet bool) {
	w.Begin("DeleteResult")
	for i, o := range outcomes {
		name := "Error"
		if o.Refusal == nil {
			if quiet {
				continue
			}
			name = "Deleted"
		}
		w.Open(name)
		w.Text("Key", targets[i].Key)
		w.Optional("VersionId", targets[i].VersionId)
		if o.Refusal != nil {
			w.Text("Code", o.Refusal.Code)
			w.Text("Message", string(o.Refusal.Message))
		} else if o.DeleteMarker {
			w.Bool("DeleteMarker", true)
			w.Text("DeleteMarkerVersionId", o.VersionId)
		}
		w.Close(name)
	}
	w.Close("DeleteResult")
}

// ParseComplete reads the request of CompleteMultipartUpload.
func ParseComplete(data []byte) ([]*change.Part, error) {
	root, doc := parse(data, "CompleteMultipartUpload")
	listed := root.only("Part").all("Part")
	if len(listed) == 0 || len(listed) > limit.Parts {
		doc.malformed("CompleteMultipartUpload needs from 1 to %d parts", limit.Parts)
		return nil, doc.err
	}
	parts := make([]*change.Part, len(listed))
	for i, e := range listed {
		number := e.need("PartNumber").int32()
		if number < 1 || number > limit.Parts {
			doc.refuse(refusal.InvalidPart, "Part numbers run from 1 to %d.", limit.Parts)
		}
		parts[i] = &change.Part{Number: uint32(number), Etag: strings.Trim(e.need("ETag").word(), `"`), Checksum: partChecksum(e)}
	}
	return parts, doc.err
}

// partChecksum passes over the other elements of a part: some clients send back
// all that ListParts gave them.
func partChecksum(part *element) (sum *change.Checksum) {
	for _, e := range part.children {
		name, ok := strings.CutPrefix(e.name, "Checksum")
		if !ok || e.word() == "" {
			continue
		}
		algorithm, known := checksum.ByName(name)
		given, err := checksum.Parse(algorithm, e.word())
		switch {
		case !known:
			e.doc.refuse(refusal.NotImplemented, "The checksum algorithm %.32q is not supported.", name)
		case err != nil || sum != nil:
			e.doc.refuse(refusal.InvalidPart, "A part can have one checksum, in base64.")
		}
		sum = given
	}
	return sum
}
