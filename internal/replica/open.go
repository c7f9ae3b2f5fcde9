package replica

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/state"
	"github.com/tarn-store/tarn/internal/wake"
)

// StateDir is the directory of the live state within a group's.
const StateDir = "state"

// The control group is small and has no history to keep, so it is cleaned sooner.
const (
	controlSegmentSize = 256 << 10
	controlImageTxns   = 10_000
)

// open recovers a replica from its directory and starts Raft.
func open(cfg Config, name string, send func(ids.Replica, []byte), changed func()) (r *Replica, err error) {
	if name == ids.ControlGroup {
		cfg.SegmentSize, cfg.ImageEveryTxns = min(cfg.SegmentSize, controlSegmentSize), min(cfg.ImageEveryTxns, controlImageTxns)
	}
	r = &Replica{
		name: name, dir: filepath.Join(cfg.Dir, name), cfg: cfg, log: cfg.Logger.With("group", name),
		imageBell: wake.NewBell(), done: make(chan struct{}),
	}
	if err = r.recoverFiles(); err == nil {
		r.imageDue.Store(r.newestImage().Txid + cfg.ImageEveryTxns)
		r.group, err = group.Start(group.Config{
			FS: cfg.FS, Dir: r.dir, Journal: r.journal, Machine: machine{r.state, r},
			Send: send, Changed: changed, Tick: cfg.Tick, Logger: r.log,
		})
	}
	if err == nil {
		return r, nil
	}
	// The first error is the one to act on.
	if r.state != nil {
		_ = r.state.Close()
	}
	if r.journal != nil {
		_ = r.journal.Close()
	}
	return nil, err
}

// recoverFiles opens the journal and a state from which it can be replayed: the
// live one, else the greatest sound image, else the empty state.
func (r *Replica) recoverFiles() (err error) {
	if r.images, err = image.Open(r.cfg.FS, r.dir); err != nil {
		return err
	}
	synced := r.newestImage().Txid
	unusable := r.openState(false)
	if unusable == nil {
		synced = max(synced, r.state.Position().Txid)
	} else if disk.IsFull(unusable) {
		return unusable
	}
	r.journal, err = journal.Open(journal.Options{FS: r.cfg.FS, Dir: r.dir, SegmentSize: r.cfg.SegmentSize, Synced: synced, Logger: r.log})
	if err != nil {
		return err
	}
	if unusable == nil {
		at := r.state.Position()
		if unusable = r.follows(at.Txid, at.Term); unusable == nil {
			return nil
		}
		err, r.state = r.state.Close(), nil
	}
	if err != nil {
		return err
	}
	return r.rebuildState(unusable)
}

func (r *Replica) openState(create bool) (err error) {
	r.state, err = state.Open(state.Options{
		FS: r.cfg.FS, Dir: filepath.Join(r.dir, StateDir), Cache: r.cfg.Cache,
		Small: !ids.IsDataGroup(r.name), Create: create, Logger: r.log,
	})
	return err
}

// follows checks that the journal goes on from a state at txid.
func (r *Replica) follows(txid, term uint64) error {
	found, err := r.journal.Term(txid)
	switch {
	case errors.Is(err, journal.ErrTrimmed):
		return &journal.GapError{Path: filepath.Join(r.dir, journal.SegmentName(txid+1)), Txid: txid + 1}
	case err == nil && found != term:
		return fmt.Errorf("%s is %w: txid %d has term %d in the journal and %d in the state", r.dir, disk.ErrDamaged, txid, found, term)
	}
	return err
}

// rebuildState replaces the state, which stays as it is unless there is
// something sound to start from.
func (r *Replica) rebuildState(why error) error {
	fsys, live := r.cfg.FS, filepath.Join(r.dir, StateDir)
	fresh := live + ".new"
	if err := fsys.RemoveAll(fresh); err != nil {
		return err
	}
	var base image.Info
	var unsound []uint64
	faults := []error{fmt.Errorf("%s cannot be used: %w", live, why)}
	for _, d := range r.images.Damaged() {
		unsound, faults = append(unsound, d.Txid), append(faults, d.Err)
	}
	for _, im := range slices.Backward(r.images.List()) {
		err := r.follows(im.Txid, im.Term)
		if err == nil {
			err = image.Extract(fsys, r.images.Dir(im.Txid), fresh)
		}
		if err == nil {
			base = im
			break
		} else if !errors.Is(err, disk.ErrDamaged) {
			return err
		}
		unsound, faults = append(unsound, im.Txid), append(faults, err)
	}
	if err := r.follows(base.Txid, base.Term); err != nil {
		return errors.Join(append(faults, err)...)
	}
	if err := discard(fsys, live); err != nil {
		return err
	}
	if base.Txid > 0 {
		if err := disk.Rename(fsys, fresh, live); err != nil {
			return err
		}
	}
	if r.journal.Last() > 1 {
		r.log.Info("rebuilding the state from an image and the journal", "image_txid", base.Txid, "reason", errors.Join(faults...))
	}
	for _, txid := range unsound {
		// Left in place, it would let the cleaner drop what is needed without it.
		r.log.Warn("removing a damaged image", "image", r.images.Dir(txid))
		if err := r.images.Remove(txid); err != nil {
			return err
		}
	}
	return r.openState(base.Txid == 0)
}

// discard removes a directory, if it is there, so that a crash never leaves
// part of it under its name.
func discard(fsys disk.FS, dir string) error {
	temp := dir + disk.TempSuffix
	if err := fsys.RemoveAll(temp); err != nil {
		return err
	}
	if there, err := disk.Exists(fsys, dir); !there {
		return err
	}
	if err := disk.Rename(fsys, dir, temp); err != nil {
		return err
	}
	return fsys.RemoveAll(temp)
}
