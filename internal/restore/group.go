package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/state"
)

// groupJob restores one group. Damage to what the state needs fails it; damage
// to older history raises the floor, with a warning.
type groupJob struct {
	*job
	cut
	dir   string
	floor uint64
}

func (j *job) restoreGroup(ctx context.Context, c cut) error {
	g := &groupJob{job: j, cut: c, dir: archive.GroupDir(j.dest.staging, c.group.Name), floor: c.stretch.Floor}
	if err := disk.MakeDir(j.FS, g.dir); err != nil {
		return err
	}
	base, err := g.copyImages(ctx)
	if err != nil {
		return err
	}
	segments, err := g.copyEdits(ctx, base)
	if err != nil {
		return err
	}
	if err := g.buildState(ctx, base, segments); err != nil {
		return err
	}
	j.floors[c.group.Name] = g.floor
	if err := journal.Witness(j.FS, g.dir, c.txid); err != nil {
		return err
	}
	return replica.GoAlone(j.FS, g.dir, j.id.Node, quiet())
}

func (g *groupJob) meter(what, unit string, total int64) *archive.Meter {
	return archive.NewMeter(g.Progress, g.group.Name+" "+what, unit, total)
}

func isLoss(err error) bool { return errors.Is(err, disk.ErrDamaged) || errors.Is(err, fs.ErrNotExist) }

// copyImages copies the sound images up to the cut, and returns the newest. It
// never links to the source, whose fate the new site must not share.
func (g *groupJob) copyImages(ctx context.Context) (base image.Info, err error) {
	meter := g.meter("images", client.UnitBytes, 0)
	files := &replica.Copier{FS: g.FS, Dir: g.dir, Fetch: func(name string, offset, size int64, read func(io.Reader) error) error {
		f, err := g.FS.Open(filepath.Join(g.group.Dir, name))
		if err != nil {
			return err
		}
		return errors.Join(read(io.TeeReader(io.NewSectionReader(f, offset, size-offset), meter)), f.Close(), ctx.Err())
	}}
	var faults []error
	for _, im := range g.stretch.Images {
		if im.Txid < g.floor || im.Txid > g.txid {
			continue
		}
		m, err := image.Verify(g.FS, g.group.ImageDir(im.Txid))
		if isLoss(err) {
			faults = append(faults, err)
			continue
		}
		if err == nil {
			err = files.Image(m)
		}
		if err != nil {
			return base, err
		}
		base = im
	}
	if base.Txid == 0 && g.floor > 0 {
		return base, errors.Join(append(faults, fmt.Errorf("%s has no sound image to start from", g.group.Dir))...)
	}
	for _, fault := range faults {
		g.warn("an image was left out: %v", fault)
	}
	return base, nil
}

// copyEdits writes the journal through the cut.
func (g *groupJob) copyEdits(ctx context.Context, base image.Info) (copied []journal.Segment, err error) {
	meter := g.meter("edits", "entries", int64(g.txid-g.floor))
	for _, seg := range g.stretch.Segments {
		if seg.Last = min(seg.Last, g.txid); seg.Last <= g.floor || seg.Last < seg.First {
			continue
		}
		var before uint64
		if len(copied) > 0 {
			before = copied[len(copied)-1].First
		}
		err := g.copySegment(ctx, seg, before, meter)
		if !isLoss(err) {
			if copied = append(copied, seg); err != nil {
				return nil, err
			}
			continue
		}
		if seg.Last > base.Txid {
			return nil, err
		}
		// The image makes up for what is lost, so the journal starts after that.
		g.warn("the history of %s starts after txid %d: %v", g.group.Name, seg.Last, err)
		for _, older := range copied {
			if err := g.FS.Remove(filepath.Join(g.dir, journal.SegmentName(older.First))); err != nil {
				return nil, err
			}
		}
		copied, g.floor = nil, seg.Last
	}
	if len(copied) > 0 {
		return copied, nil
	}
	g.floor = base.Txid
	w, err := journal.CreateSegment(g.FS, g.dir, base.Txid+1, base.Term, 0)
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	return nil, w.Commit()
}

func (g *groupJob) copySegment(ctx context.Context, seg journal.Segment, firstBefore uint64, meter *archive.Meter) error {
	r, err := journal.OpenSegment(g.FS, g.group.Dir, seg.First)
	if err != nil {
		return err
	}
	defer r.Close()
	w, err := journal.CreateSegment(g.FS, g.dir, seg.First, r.TermBefore(), firstBefore)
	if err != nil {
		return err
	}
	defer w.Abort()
	for txid := seg.First; txid <= seg.Last; txid++ {
		e, err := r.Next()
		if err == nil {
			err = errors.Join(w.Add(e), ctx.Err())
		}
		if err != nil {
			return err
		}
		if txid > g.floor {
			meter.Add(1)
		}
	}
	return w.Commit()
}

// buildState replays the copies, brings the bodies, and saves an image of the
// result, so that no part of the new site rests on history that was left out.
func (g *groupJob) buildState(ctx context.Context, base image.Info, segments []journal.Segment) (err error) {
	copies := &archive.Group{FS: g.FS, Name: g.group.Name, Dir: g.dir}
	live := filepath.Join(g.dir, replica.StateDir)
	if base.Txid > 0 {
		if err := image.Extract(g.FS, copies.ImageDir(base.Txid), live); err != nil {
			return err
		}
	}
	st, err := state.Open(state.Options{FS: g.FS, Dir: live, Create: base.Txid == 0, Small: !ids.IsDataGroup(g.group.Name)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	meter := g.meter("replay", "entries", int64(g.txid-base.Txid))
	for _, seg := range append(slices.Clone(segments), journal.Segment{Last: g.txid}) {
		at := st.Position().Txid
		if err := copies.Replay(ctx, archive.Stretch{Segments: segments}, st, seg.Last); err != nil {
			return err
		}
		meter.Add(int64(st.Position().Txid - at))
	}
	if err := g.copyBodies(ctx, st); err != nil {
		return err
	}
	if _, err := st.Sweep(g.floor, func(id ids.Body) error { return g.blobs.Remove(g.group.Name, id) }); err != nil {
		return err
	}
	g.count(st)
	return g.saveImage(st)
}

func (g *groupJob) saveImage(st *state.State) error {
	images, err := image.Open(g.FS, g.dir)
	if err != nil {
		return err
	}
	for _, im := range images.List() {
		if im.Txid < g.floor {
			err = errors.Join(err, images.Remove(im.Txid))
		}
	}
	if err == nil {
		_, err = images.Save(st.Checkpoint)
	}
	return err
}

func (g *groupJob) count(st *state.State) {
	r := &g.result
	if t := time.Unix(0, st.Position().Time).UTC(); st.Position().Time != 0 && t.After(r.LastChange) {
		r.LastChange = t
	}
	for _, b := range st.Buckets() {
		if b.Exists() {
			r.Buckets, r.Objects, r.Bytes = r.Buckets+1, r.Objects+b.Objects, r.Bytes+b.Bytes
		}
	}
}
