package replica

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
)

// holdFor is how long the files of an export stay after one was last read.
const holdFor = 3 * time.Second

// Export lists the files that make up a group as of one txid, history included
// and blobs aside. Snapshots and backups are both copies of one.
type Export struct {
	// Replica wrote the files. Another's have the same names and other bytes.
	Replica ids.Replica `json:"replica"`
	End     uint64      `json:"end"`
	// Images is never empty, and its last is fresh.
	Images   []image.Manifest `json:"images"`
	Segments []ExportSegment  `json:"segments"`
}

// ExportSegment is a segment, cut after the export's end. In a later export of
// the same replica it may be longer, and starts with the same bytes.
type ExportSegment struct {
	First uint64 `json:"first"`
	Size  int64  `json:"size"`
}

// Export takes an image and lists the files. They are not deleted for as long
// as they keep being read.
func (r *Replica) Export() (e Export, err error) {
	err = r.withFiles(func() error {
		fresh, err := r.saveImage()
		if err != nil {
			return err
		}
		r.hold()
		e = Export{Replica: r.Status().Self, End: fresh.Txid}
		for _, im := range r.images.List() {
			m, err := r.images.Manifest(im.Txid)
			if err != nil {
				return err
			}
			e.Images = append(e.Images, m)
		}
		for i, s := range r.journal.Segments() {
			if i > 0 && s.First > e.End {
				break
			}
			if s.Last >= e.End {
				if s.Size, err = r.journal.SizeThrough(s.First, e.End); err != nil {
					return err
				}
			}
			e.Segments = append(e.Segments, ExportSegment{s.First, s.Size})
		}
		return nil
	})
	return e, err
}

// ExportImage returns the oldest image at or after txid, or if there is none, a
// fresh one. Its files are held as those of an Export are.
func (r *Replica) ExportImage(txid uint64) (m image.Manifest, err error) {
	err = r.withFiles(func() error {
		var chosen image.Info
		all := r.images.List()
		if i := slices.IndexFunc(all, func(im image.Info) bool { return im.Txid >= txid }); i >= 0 {
			chosen = all[i]
		} else if chosen, err = r.saveImage(); err != nil {
			return err
		}
		r.hold()
		m, err = r.images.Manifest(chosen.Txid)
		return err
	})
	return m, err
}

// Entries returns applied entries as the journal holds them, from a txid through
// at most another, of about maxBytes.
func (r *Replica) Entries(from, through uint64, maxBytes int) ([]journal.Entry, error) {
	if applied := r.Applied(); from > through || through > applied {
		return nil, fmt.Errorf("%s has reached txid %d, so %d to %d cannot be read", r.name, applied, from, through)
	}
	return r.journal.Entries(from, through+1, maxBytes)
}

// Term returns the term of an entry, or of the one just before the first.
func (r *Replica) Term(txid uint64) (uint64, error) { return r.journal.Term(txid) }

func (r *Replica) hold() { r.heldUntil.Store(new(time.Now().Add(holdFor))) }

// CopyFile writes the bytes from offset up to size of a file of an export, named
// as "edits_…" or "image_…/FILE". An image's manifest is in the export itself.
func (r *Replica) CopyFile(w io.Writer, name string, offset, size int64) error {
	dir, file, _ := strings.Cut(name, "/")
	_, isSegment := journal.ParseSegmentName(name)
	_, inImage := image.ParseName(dir)
	if !isSegment && (!inImage || (image.Manifest{Files: []image.File{{Name: file}}}).Validate() != nil) {
		return fmt.Errorf("%q is not a file of an export: %w", name, fs.ErrNotExist)
	}
	path := filepath.Join(r.dir, name)
	f, err := r.cfg.FS.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	const step = 1 << 20
	for ; offset < size; offset += step {
		r.hold()
		n := min(step, size-offset)
		if _, err := io.CopyN(w, io.NewSectionReader(f, offset, n), n); errors.Is(err, io.EOF) {
			return fmt.Errorf("%s is %w: it is shorter than %d bytes", path, disk.ErrDamaged, size)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// serveCopies lets the other nodes fetch this node's groups.
func (h *Host) serveCopies() {
	handle := func(pattern string, serve func(http.ResponseWriter, *Replica, *http.Request) error) {
		h.cfg.Transport.HandleHTTP(pattern, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			r := h.Get(req.PathValue("group"))
			if r == nil {
				http.Error(w, "this node does not hold that group", http.StatusNotFound)
			} else if err := serve(w, r, req); err != nil {
				// After a 200 this only spoils the reply, which its length or checksum shows.
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		}))
	}
	handle("POST /groups/{group}/export", func(w http.ResponseWriter, r *Replica, _ *http.Request) error {
		e, err := r.Export()
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(e)
	})
	handle("GET /groups/{group}/{offset}/{size}/{name...}", func(w http.ResponseWriter, r *Replica, req *http.Request) error {
		offset, badOffset := strconv.ParseInt(req.PathValue("offset"), 10, 64)
		size, badSize := strconv.ParseInt(req.PathValue("size"), 10, 64)
		if err := errors.Join(badOffset, badSize); err != nil {
			return err
		}
		return r.CopyFile(w, req.PathValue("name"), offset, size)
	})
}
