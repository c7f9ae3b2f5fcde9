package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/state"
)

type groupCheck struct {
	*checker
	g *archive.Group
	// found lacks the buckets, which are known only at the end.
	found   []Problem
	buckets map[string]bool
	blobs   archive.BlobSet
	// sound has the states that were read without fault, by directory.
	sound map[string]bool
}

func (c *checker) checkGroup(ctx context.Context, g *archive.Group) error {
	k := &groupCheck{checker: c, g: g, buckets: map[string]bool{}, blobs: archive.BlobSet{}, sound: map[string]bool{}}
	for _, s := range g.Stretches {
		for _, im := range s.Images {
			k.checkImage(ctx, s, im)
		}
	}
	if !c.Backup {
		k.checkLive(ctx)
	}
	k.checkSegments(ctx)
	for _, s := range g.Stretches {
		if st := k.openBase(s); st != nil {
			if err := errors.Join(k.blobs.AddState(st, s.Floor), st.Close()); err != nil {
				return err
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, p := range k.found {
		p.Group, p.Buckets = g.Name, slices.Sorted(maps.Keys(k.buckets))
		c.add(p)
	}
	return k.checkBlobs(ctx)
}

func (k *groupCheck) fault(file string, err error, remedy string) {
	if k.Backup {
		remedy = fullBackup
	}
	k.found = append(k.found, Problem{File: file, Reason: err.Error(), Remedy: remedy})
}

func (k *groupCheck) meter(what, unit string, total int64) *archive.Meter {
	return archive.NewMeter(k.progress, k.g.Name+" "+what, unit, total)
}

func (k *groupCheck) checkImage(ctx context.Context, s archive.Stretch, im image.Info) {
	dir, remedy := k.g.ImageDir(im.Txid), replaceNode
	if s.Floor == 0 || len(s.Images) > 1 {
		remedy = "If another image is sound or the journal starts at txid 1, remove this image's directory, start the node, " +
			"and run tarn image save. " + replaceNode
	}
	k.report.Images++
	m, err := image.ReadManifest(k.FS, dir)
	if err == nil && m.Info != im {
		err = fmt.Errorf("%s is %w: it is not the image that the backup lists", dir, disk.ErrDamaged)
	}
	if err != nil {
		k.fault(filepath.Join(dir, image.ManifestName), err, remedy)
		return
	}
	meter, before := k.meter(image.Name(im.Txid), client.UnitBytes, 0), len(k.found)
	for _, f := range m.Files {
		if ctx.Err() != nil {
			return
		}
		if err := image.VerifyFile(k.FS, dir, f); err != nil {
			k.fault(filepath.Join(dir, f.Name), err, remedy)
		}
		meter.Add(f.Size)
	}
	if len(k.found) == before {
		if _, err := k.readState(ctx, dir); err != nil {
			k.fault(dir, err, remedy)
		}
	}
}

// readState reads every row and small body of an image or of the live state.
func (k *groupCheck) readState(ctx context.Context, dir string) (at state.Position, err error) {
	st, err := k.open(dir)
	if err != nil {
		return at, err
	}
	for _, b := range st.Buckets() {
		k.buckets[b.Record.Name] = true
	}
	if err = st.Verify(); err == nil {
		err = st.SmallBodies(func(u state.Use) error {
			k.report.SmallBodies++
			_, err := st.Body(u.Body)
			return errors.Join(err, ctx.Err())
		})
	}
	err = errors.Join(err, st.Close())
	k.sound[dir] = err == nil
	return st.Position(), err
}

func (k *groupCheck) open(dir string) (*state.State, error) {
	return state.Open(state.Options{FS: k.FS, Dir: dir, ReadOnly: true, Small: true})
}

func (k *groupCheck) liveDir() string { return filepath.Join(k.g.Dir, replica.StateDir) }

// checkLive reads what only a data directory has.
func (k *groupCheck) checkLive(ctx context.Context) {
	s := k.g.Stretches[0]
	remedy := replaceNode
	if s.Floor == 0 || slices.Contains(slices.Collect(maps.Values(k.sound)), true) {
		remedy = "Remove the directory " + k.liveDir() + ". The node rebuilds it from an image and the journal when it starts."
	}
	switch at, err := k.readState(ctx, k.liveDir()); {
	case errors.Is(err, disk.ErrDamaged) || err != nil && s.Floor > 0 && remedy == replaceNode:
		k.fault(k.liveDir(), err, remedy)
	case err != nil:
		// As after a copy of only the images and edits, or a stop before the first start's end.
		k.report.Notes = append(k.report.Notes, fmt.Sprintf("%s cannot be opened (%v). The node rebuilds it when it starts.", k.liveDir(), err))
	case at.Txid > s.End && k.g.Cut == nil:
		k.journalFault(&journal.GapError{Path: filepath.Join(k.g.Dir, journal.SegmentName(s.End+1)), Txid: s.End + 1})
	}
	if s.Start().Txid > s.End && len(s.Images) == 0 {
		k.fault(filepath.Join(k.g.Dir, "image_*"), fmt.Errorf("%s has no image, and its journal starts after txid %d", k.g.Dir, s.Floor),
			"If the node starts, run tarn image save. "+replaceNode)
	}
	raftState := filepath.Join(k.g.Dir, group.RaftStateFile)
	if _, err := disk.ReadChecked[json.RawMessage](k.FS, raftState); err != nil {
		k.fault(raftState, err, replaceNode)
	}
	seen := filepath.Join(k.g.Dir, journal.SeenFile)
	if _, err := disk.ReadChecked[json.RawMessage](k.FS, seen); errors.Is(err, disk.ErrDamaged) {
		k.fault(seen, err, "If no segment is reported too, remove this file. The node writes it anew.")
	}
}

func (k *groupCheck) checkSegments(ctx context.Context) {
	segments := map[uint64]journal.Segment{}
	var total int64
	// A segment that two stretches share needs the blobs of the one that reaches further back.
	floors := map[uint64]uint64{}
	for _, s := range slices.Backward(k.g.Stretches) {
		for _, seg := range s.Segments {
			total += seg.Size - segments[seg.First].Size
			segments[seg.First], floors[seg.First] = seg, s.Floor
		}
	}
	meter := k.meter("edits", client.UnitBytes, total)
	for _, first := range slices.Sorted(maps.Keys(segments)) {
		seg := segments[first]
		if err := k.checkSegment(ctx, seg, floors[first]); err != nil && ctx.Err() == nil {
			k.segmentFault(filepath.Join(k.g.Dir, journal.SegmentName(first)), err)
		}
		k.report.Segments++
		meter.Add(seg.Size)
	}
	if k.g.Cut != nil {
		k.journalFault(k.g.Cut)
	}
}

func (k *groupCheck) checkSegment(ctx context.Context, seg journal.Segment, floor uint64) error {
	if k.Backup {
		path := filepath.Join(k.g.Dir, journal.SegmentName(seg.First))
		if info, err := k.FS.Stat(path); err == nil && info.Size() != seg.Size {
			k.fault(path, fmt.Errorf("%s is %w: it has %d bytes, not %d", path, disk.ErrDamaged, info.Size(), seg.Size), "")
			return nil
		}
	}
	for e, err := range k.g.Changes(ctx, archive.Stretch{Segments: []journal.Segment{seg}}, seg.First-1, seg.Last) {
		if err != nil {
			return err
		}
		if k.report.Entries++; e.Txid > floor {
			k.blobs.AddChange(e.Change)
		}
		if e.Change.Bucket != "" {
			k.buckets[e.Change.Bucket] = true
		}
	}
	return nil
}

func (k *groupCheck) journalFault(err error) { k.segmentFault(k.g.Dir, err) }

// segmentFault blames the file that the error names, which for a gap is not the
// one that was being read.
func (k *groupCheck) segmentFault(file string, err error) {
	txid := ^uint64(0)
	if e, ok := errors.AsType[*journal.DamageError](err); ok {
		file, txid = e.Path, e.Txid
	} else if e, ok := errors.AsType[*journal.GapError](err); ok {
		file, txid = e.Path, e.Txid
	}
	remedy := replaceNode
	if slices.ContainsFunc(k.g.Stretches[0].Images, func(im image.Info) bool { return im.Txid >= txid && k.sound[k.g.ImageDir(im.Txid)] }) {
		remedy = "A later image holds what this entry did, so only history and undelivered events are affected. " + replaceNode
	}
	k.fault(file, err, remedy)
}

// openBase opens the oldest sound state of a stretch, or gives nil. Without
// one, the blobs that only it names go unread.
func (k *groupCheck) openBase(s archive.Stretch) *state.State {
	var dirs []string
	for _, im := range s.Images {
		dirs = append(dirs, k.g.ImageDir(im.Txid))
	}
	for _, dir := range append(dirs, k.liveDir()) {
		if k.sound[dir] {
			if st, err := k.open(dir); err == nil {
				return st
			}
		}
	}
	return nil
}
