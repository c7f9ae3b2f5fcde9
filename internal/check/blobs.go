package check

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
)

// holdings says of each bad blob who has held it, and whether they still do.
type holdings map[ids.Body]map[archive.Holder]bool

func (k *groupCheck) checkBlobs(ctx context.Context) error {
	meter := k.meter("blobs", client.UnitBytes, k.blobs.Bytes())
	reasons, held := map[ids.Body]error{}, holdings{}
	// By birth time, which is roughly their order on disk.
	order := slices.SortedFunc(maps.Keys(k.blobs), func(a, b ids.Body) int { return bytes.Compare(a[:], b[:]) })
	for _, id := range order {
		if err := ctx.Err(); err != nil {
			return err
		}
		size := k.blobs[id]
		if _, err := k.Blobs.Read(meter, k.g.Name, id, size, 0, size); err != nil {
			reasons[id], held[id] = err, map[archive.Holder]bool{}
		}
	}
	k.report.Blobs, k.report.BlobBytes = k.report.Blobs+len(order), k.report.BlobBytes+meter.Done()
	if len(held) == 0 {
		return nil
	}
	for _, s := range k.g.Stretches {
		if err := k.trace(ctx, s, held); err != nil {
			return err
		}
	}
	for _, id := range order {
		if reasons[id] != nil {
			k.add(k.blobProblem(id, reasons[id], held[id]))
		}
	}
	return nil
}

// trace follows the holders of the bad blobs through a stretch.
func (k *groupCheck) trace(ctx context.Context, s archive.Stretch, held holdings) error {
	for _, holders := range held {
		for h := range holders {
			holders[h] = false
		}
	}
	var base uint64
	if st := k.openBase(s); st != nil {
		base = st.Position().Txid
		if err := errors.Join(archive.EachHolder(st, func(h archive.Holder, p *change.Part) { held.set(h, true, p) }), st.Close()); err != nil {
			return err
		}
	}
	for e, err := range k.g.Changes(ctx, s, s.Floor, s.End) {
		if err == nil { // Damage to the journal has been reported.
			held.apply(e.Change, e.Txid > base)
		}
	}
	return ctx.Err()
}

func (held holdings) set(h archive.Holder, holds bool, parts ...*change.Part) {
	for _, p := range parts {
		if b := p.GetBody(); b.GetBlob() && held[ids.Body(b.Id)] != nil {
			held[ids.Body(b.Id)][h] = holds
		}
	}
}

// apply takes in a change. One that the base state has already only adds names.
func (held holdings) apply(c *change.Change, isNew bool) {
	set := func(h archive.Holder, holds bool, parts ...*change.Part) {
		for _, p := range parts {
			if b := p.GetBody(); b.GetBlob() {
				held.set(h, isNew && holds || !isNew && held[ids.Body(b.Id)][h], p)
			}
		}
	}
	for _, u := range c.UploadEffects {
		h := archive.Holder{Bucket: c.Bucket, Key: u.Upload.Key, UploadID: u.Upload.Id}
		set(h, false, u.Dropped...)
		set(h, true, u.Written)
	}
	for _, e := range c.Effects {
		h := archive.VersionHolder(c.Bucket, e.Key, e.VersionId)
		set(h, false, e.Before.GetParts()...)
		set(h, true, e.After.GetParts()...)
	}
}

func (k *groupCheck) blobProblem(id ids.Body, why error, holders map[archive.Holder]bool) Problem {
	p := Problem{File: k.Blobs.Path(k.g.Name, id), Group: k.g.Name, Reason: why.Error()}
	if errors.Is(why, fs.ErrNotExist) {
		p.Reason = fmt.Sprintf("%s is missing", p.File)
	}
	for _, h := range slices.SortedFunc(maps.Keys(holders), func(a, b archive.Holder) int { return cmp.Compare(a.String(), b.String()) }) {
		if holders[h] {
			p.Objects = append(p.Objects, h)
		} else if h.UploadID == "" {
			p.Former = append(p.Former, h)
		}
	}
	switch {
	case k.Backup && len(p.Objects) > 0:
		p.Remedy = "While the site has the content, tarn backup --full into this directory copies it again. " +
			"Otherwise tarn restore --skip-damaged restores all else."
	case k.Backup:
		p.Remedy = "The newest point does not need it. tarn backup prune removes the history that does."
	case len(p.Objects) > 0:
		p.Remedy = "In a cluster, start the node and run tarn scrub, which repairs it from another replica. " +
			"Otherwise copy the file of the same name from a backup, or upload the objects again."
	default:
		p.Remedy = "Only history needs it. In a cluster, tarn scrub repairs it; otherwise it goes when that history does."
	}
	return p
}
