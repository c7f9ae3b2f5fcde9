package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/blob"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/site"
)

// directory is a backup that this process may change.
type directory struct {
	io.Closer
	fs   disk.FS
	path string
	// manifest has no points before the first run has finished.
	manifest archive.Manifest
	// untidy says that an earlier run left files which no point may need.
	untidy bool
	blobs  *blob.Store
}

func lockDirectory(fsys disk.FS, path string) (*directory, error) {
	lock, err := disk.LockDir(fsys, path)
	if errors.Is(err, disk.ErrLocked) {
		return nil, fmt.Errorf("another tarn backup is working in %s: wait for it to end", path)
	} else if err != nil {
		return nil, err
	}
	d := &directory{Closer: lock, fs: fsys, path: path}
	if err := d.read(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return d, nil
}

func (d *directory) read() error {
	names, err := d.fs.List(d.path)
	if err != nil {
		return err
	}
	d.untidy = slices.Contains(names, archive.UnfinishedFile)
	d.manifest, _, err = archive.ReadManifest(d.fs, d.path) // A damaged one of the two is written anew.
	if !errors.Is(err, archive.ErrNoPoint) {
		return err
	}
	for _, name := range names {
		if !d.untidy && name != "lost+found" && name != archive.UnfinishedFile+disk.TempSuffix && !strings.HasPrefix(name, ".") {
			return fmt.Errorf("%s holds %q and is not a backup: name an empty directory, or one that tarn backup made", d.path, name)
		}
	}
	return nil
}

func (d *directory) join(name string) string { return filepath.Join(d.path, name) }

func (d *directory) group(name string) *archive.Group {
	return &archive.Group{FS: d.fs, Name: name, Dir: archive.GroupDir(d.path, name), Stretches: d.manifest.Groups[name]}
}

// start records that files of a site are about to be added or removed.
func (d *directory) start(s site.Site) (err error) {
	marker := d.join(archive.UnfinishedFile)
	if former, _ := disk.ReadChecked[site.Site](d.fs, marker); d.untidy && len(d.manifest.Points) == 0 && former != s {
		// Another site's files have the same names, and must not be resumed.
		if err := errors.Join(d.fs.RemoveAll(d.join(replica.GroupsDir)), d.fs.RemoveAll(d.join(site.BlobsDir)), disk.SyncDir(d.fs, d.path)); err != nil {
			return err
		}
	}
	if err := disk.WriteChecked(d.fs, marker, s); err != nil {
		return err
	}
	d.blobs, err = blob.Open(d.fs, d.join(site.BlobsDir))
	return err
}

// finish undoes start. It reads all edits if it has to find what is left over.
func (d *directory) finish(ctx context.Context) error {
	if d.untidy {
		if err := d.removeLeftovers(ctx); err != nil {
			return err
		}
	}
	return errors.Join(d.fs.Remove(d.join(archive.UnfinishedFile)), disk.SyncDir(d.fs, d.path))
}

func (d *directory) removeLeftovers(ctx context.Context) error {
	for _, g := range d.manifest.Open(d.fs, d.path) {
		files, blobs := map[string]bool{}, archive.BlobSet{}
		for _, s := range g.Stretches {
			if err := blobs.AddStretch(ctx, g, s); err != nil {
				return fmt.Errorf("what no point needs stays, since this could not be read: %w", err)
			}
			for _, im := range s.Images {
				files[image.Name(im.Txid)] = true
			}
			for _, seg := range s.Segments {
				files[journal.SegmentName(seg.First)] = true
			}
		}
		names, err := d.fs.List(g.Dir)
		for _, name := range names {
			if !files[name] {
				err = errors.Join(err, d.fs.RemoveAll(filepath.Join(g.Dir, name)))
			}
		}
		err = errors.Join(err, d.blobs.Walk(g.Name, func(id ids.Body) error {
			if _, needed := blobs[id]; needed {
				return nil
			}
			return d.blobs.Remove(g.Name, id)
		}))
		if err != nil {
			return err
		}
	}
	return nil
}

// lacksFiles reports whether a file of a group's newest stretch is gone or cut.
// It reads none of them.
func lacksFiles(g *archive.Group) bool {
	lacks := func(path string, size int64) bool {
		info, err := g.FS.Stat(path)
		return errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() != size
	}
	s := g.Stretches[len(g.Stretches)-1]
	for _, im := range s.Images {
		dir := g.ImageDir(im.Txid)
		m, err := image.ReadManifest(g.FS, dir)
		if err != nil || slices.ContainsFunc(m.Files, func(f image.File) bool { return lacks(filepath.Join(dir, f.Name), f.Size) }) {
			return true
		}
	}
	return slices.ContainsFunc(s.Segments, func(seg journal.Segment) bool {
		return lacks(filepath.Join(g.Dir, journal.SegmentName(seg.First)), seg.Size)
	})
}
