package store

import (
	"slices"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

// admitImport lets o keep the identity and the lock that it has at another
// store, so the bucket's default retention does not apply. If its parts wait in
// an upload, it takes them over.
func (t *txn) admitImport(p *op.Put, o *change.Object) error {
	if err := t.rootOnly(); err != nil || p.UploadId == "" {
		return err
	}
	u, err := t.findUpload(p.UploadId)
	if err != nil {
		return err
	}
	held, err := t.closeUpload(change.Type_OBJECT_IMPORTED, u)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(o.Parts, held, samePart) {
		return refusal.New(refusal.InvalidPart, "the upload no longer has the parts that were copied")
	}
	// The quota has counted them already.
	o.Parts, t.bucket.Bytes = held, t.bucket.Bytes-o.Size
	return nil
}
