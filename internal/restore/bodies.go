package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/state"
)

const (
	blobWorkers = 4
	// maxNamed bounds the objects that an error names.
	maxNamed = 20
)

// copyBodies reads every small body that the state and its history need, and
// copies every such blob.
func (g *groupJob) copyBodies(ctx context.Context, st *state.State) error {
	floor := g.floor
	needed := func(u state.Use) bool { return u.Dropped == 0 || u.Dropped > floor }
	var total int64
	err := st.Blobs(func(u state.Use) error {
		if needed(u) {
			total += u.Body.Size
		}
		return nil
	})
	if err != nil {
		return err
	}
	meter := g.meter("blobs", client.UnitBytes, total)

	var mu sync.Mutex
	lost := map[ids.Body]error{}
	workers, working := errgroup.WithContext(ctx)
	workers.SetLimit(blobWorkers)
	take := func(u state.Use) (err error) {
		if u.Body.Blob {
			err = g.copyBlob(working, u.Body, meter)
		} else {
			_, err = st.Body(u.Body)
		}
		if !isLoss(err) && !errors.Is(err, state.ErrNoBody) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if u.Dropped == 0 {
			lost[ids.Body(u.Body.Id)] = err
		} else if u.Dropped > g.floor {
			g.floor = u.Dropped
			g.warn("the history of %s starts after txid %d: %v", g.group.Name, g.floor, err)
		}
		return nil
	}
	visit := func(u state.Use) error {
		switch {
		case !needed(u):
		case u.Body.Blob:
			workers.Go(func() error { return take(u) })
		default:
			return errors.Join(take(u), working.Err())
		}
		return working.Err()
	}
	if err = st.SmallBodies(visit); err == nil {
		err = st.Blobs(visit)
	}
	if failed := workers.Wait(); failed != nil {
		return failed
	} else if err != nil || len(lost) == 0 {
		return err
	}
	return g.reportLost(st, lost)
}

func (g *groupJob) copyBlob(ctx context.Context, b *change.Body, meter *archive.Meter) error {
	w, err := g.blobs.Create(g.group.Name)
	if err != nil {
		return err
	}
	defer w.Abort()
	id := ids.Body(b.Id)
	if _, err := g.source.Blobs.Read(io.MultiWriter(w, meter, interruptible{ctx}), g.group.Name, id, b.Size, 0, b.Size); err != nil {
		return err
	}
	return w.Commit(id)
}

// interruptible is a writer that fails once its context has ended.
type interruptible struct{ ctx context.Context }

func (i interruptible) Write(p []byte) (int, error) { return len(p), i.ctx.Err() }

// reportLost names the objects whose content is gone.
func (g *groupJob) reportLost(st *state.State, lost map[ids.Body]error) error {
	var holders []archive.Holder
	var lines []string
	err := archive.EachHolder(st, func(h archive.Holder, p *change.Part) {
		if len(p.Body.Id) == 0 || len(holders) > 0 && holders[len(holders)-1] == h {
			return
		}
		if why := lost[ids.Body(p.Body.Id)]; why != nil {
			if holders = append(holders, h); len(lines) < maxNamed {
				lines = append(lines, fmt.Sprintf("%s: %v", h, why))
			}
		}
	})
	if err != nil || g.SkipDamaged {
		g.result.Unreadable = append(g.result.Unreadable, holders...)
		return err
	}
	return fmt.Errorf("the content of %d of the objects in %s is damaged or missing:\n%s\n"+
		"tarn check names them all. Restore from another copy, or add --skip-damaged to restore all else",
		len(holders), g.group.Name, strings.Join(lines, "\n"))
}
