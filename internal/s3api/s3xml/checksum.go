package s3xml

import (
	"encoding/base64"
	"strconv"

	"github.com/tarn-store/tarn/internal/change"
)

// ChecksumType returns S3's name for how a checksum was made.
func ChecksumType(composite bool) string {
	if composite {
		return "COMPOSITE"
	}
	return "FULL_OBJECT"
}

// ChecksumText returns a checksum as S3 shows it, with the number of parts
// after a composite one.
func ChecksumText(sum *change.Checksum, parts int) string {
	text := base64.StdEncoding.EncodeToString(sum.Value)
	if sum.Composite && parts > 0 {
		return text + "-" + strconv.Itoa(parts)
	}
	return text
}

// Checksum writes a checksum, if there is one.
func (w *Writer) Checksum(sum *change.Checksum, parts int) {
	if len(sum.GetValue()) > 0 {
		w.Text("Checksum"+sum.Algorithm.String(), ChecksumText(sum, parts))
	}
}

// ObjectChecksum writes an object's checksum and its type, if it has one.
func (w *Writer) ObjectChecksum(o *change.Object) {
	if len(o.Checksum.GetValue()) > 0 {
		w.Checksum(o.Checksum, len(o.Parts))
		w.Text("ChecksumType", ChecksumType(o.Checksum.Composite))
	}
}

func (w *Writer) checksumKind(algorithm change.Checksum_Algorithm, composite bool) {
	if algorithm != change.Checksum_NONE {
		w.Text("ChecksumAlgorithm", change.Checksum_Algorithm_name[int32(algorithm)])
		w.Text("ChecksumType", ChecksumType(composite))
	}
}
