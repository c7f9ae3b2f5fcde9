package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/state"
)

// Keep says which points a prune leaves: those that either rule keeps, and
// always the newest.
type Keep struct {
	Last int
	// Since keeps the points taken at or after it, unless it is zero.
	Since time.Time
}

// Prune removes old points, and all history from before the oldest that stays.
// It needs no server, and returns how many points went.
func Prune(ctx context.Context, fsys disk.FS, dir string, keep Keep) (removed int, err error) {
	if _, _, err := archive.ReadManifest(fsys, dir); err != nil {
		return 0, err
	}
	d, err := lockDirectory(fsys, dir)
	if err != nil {
		return 0, err
	}
	defer func() { _ = d.Close() }()
	m := d.manifest
	for removed < len(m.Points)-max(keep.Last, 1) && (keep.Since.IsZero() || m.Points[removed].Time.Before(keep.Since)) {
		removed++
	}
	if removed == 0 && !d.untidy {
		return 0, nil
	}
	if err := d.start(m.Site); err != nil {
		return 0, err
	}
	if removed > 0 {
		m.Points, m.Groups = m.Points[removed:], maps.Clone(m.Groups)
		for _, g := range m.Open(fsys, dir) {
			if m.Groups[g.Name], err = shorten(ctx, g, m.Points); err != nil {
				return 0, fmt.Errorf("no point was removed: %w", err)
			}
		}
	}
	// Also if nothing changes: the spare may name files that are about to go.
	if err := m.Write(fsys, dir); err != nil {
		return 0, err
	}
	d.manifest, d.untidy = m, true
	return removed, d.finish(ctx)
}

// shorten returns a group's stretches from the first of the points on.
func shorten(ctx context.Context, g *archive.Group, points []archive.Point) ([]archive.Stretch, error) {
	end := points[0].Ends[g.Name].Txid
	stretches := slices.Clone(g.Stretches[g.Reaching(end):])
	s := &stretches[0]
	cut, err := g.TxidAt(ctx, *s, points[0].Time)
	if cut = min(cut, end); err != nil || cut <= s.Start().Txid {
		return stretches, err
	}
	floor := max(s.Floor, min(cut, oldestCursor(g.Name, points)))
	if floor == 0 {
		return stretches, nil
	}
	im, err := fold(ctx, g, *s, cut, floor)
	s.Floor, s.Images = floor, []image.Info{im}
	s.Segments = slices.DeleteFunc(slices.Clone(s.Segments), func(seg journal.Segment) bool { return seg.Last <= floor })
	return stretches, err
}

// oldestCursor returns the txid after which a restored feed would need entries.
func oldestCursor(group string, points []archive.Point) uint64 {
	oldest := ^uint64(0)
	for _, p := range points {
		cursors, _ := archive.Rows(feed.Cursors, p.Feeds) // Restore reports one that is unreadable.
		for name, c := range cursors {
			if _, in := feed.SplitCursorName(name); in == group {
				oldest = min(oldest, c.Txid)
			}
		}
	}
	return oldest
}

// fold makes an image at txid from a stretch's own image and edits, without the
// bodies that went at or below floor.
func fold(ctx context.Context, g *archive.Group, s archive.Stretch, txid, floor uint64) (im image.Info, err error) {
	scratch := filepath.Join(g.Dir, replica.StateDir+disk.TempSuffix)
	// What an interrupted run left under the new image's name may be half of one.
	if err := errors.Join(g.FS.RemoveAll(scratch), g.FS.RemoveAll(g.ImageDir(txid))); err != nil {
		return im, err
	}
	start := s.Start().Txid
	if start > 0 {
		if err := image.Extract(g.FS, g.ImageDir(start), scratch); err != nil {
			return im, err
		}
	}
	st, err := state.Open(state.Options{FS: g.FS, Dir: scratch, Create: start == 0})
	if err != nil {
		return im, err
	}
	defer func() { err = errors.Join(err, st.Close(), g.FS.RemoveAll(scratch)) }()
	if err := g.Replay(ctx, s, st, txid); err != nil {
		return im, err
	}
	// Blobs go later, once the manifest no longer needs them.
	if _, err := st.Sweep(floor, func(ids.Body) error { return nil }); err != nil {
		return im, err
	}
	images, err := image.Open(g.FS, g.Dir)
	if err != nil {
		return im, err
	}
	m, err := images.Save(st.Checkpoint)
	return m.Info, err
}
