package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/join"
	"github.com/tarn-store/tarn/internal/placement"
	"github.com/tarn-store/tarn/internal/recovery"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/scrub"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/wake"
)

// stepDownPatience bounds each part of a stopping node's hand-over.
const stepDownPatience = 3 * time.Second

// checkGroups stops a node that has lost a group. None is ever founded anew: its
// buckets would look deleted.
func (n *Node) checkGroups(context.Context) error {
	alone := len(n.others()) == 0
	if n.id.Draft || !alone && (n.id.Joined || n.cfg.Join != "") {
		return nil
	}
	for _, name := range n.groupNames() {
		if n.host.Get(name) != nil || n.host.Busy(name) {
			continue
		}
		advice := "put it back, or start with --join and another node's URL to copy it from the others"
		if alone {
			advice = "no other node has it, so put it back, or see tarn restore"
		}
		return fmt.Errorf("%s is missing: %s", filepath.Join(n.path(replica.GroupsDir), name), advice)
	}
	return nil
}

// finishRecovery has a node that has gone on alone forget the others: before it
// serves, unless the coordination store is down.
func (n *Node) finishRecovery(ctx context.Context) error {
	finish := func(ctx context.Context) error { return recovery.Finish(ctx, n.coord, n.id.Site, n.self(), n.host) }
	if n.id.Site.Generation > 1 && !n.id.Joined && !n.id.Draft && finish(ctx) != nil {
		n.background(func(ctx context.Context) {
			for finish(ctx) != nil && wake.Sleep(ctx, registerPause) == nil {
			}
		})
	}
	return nil
}

func (n *Node) openCluster(context.Context) error {
	var mu sync.Mutex
	saved := n.id
	save := func(change func(*site.Identity)) error {
		mu.Lock()
		defer mu.Unlock()
		change(&saved)
		saved.Draft = false
		return saved.Write(n.cfg.FS, n.cfg.Data)
	}
	leave := func(why error) { n.fail(errors.Join(why, save(func(id *site.Identity) { id.Removed = true }))) }
	n.placement = placement.New(placement.Config{
		Site: n.id.Site, Groups: n.groupNames(), Nodes: &n.nodes, Store: n.coord,
		Host: n.host, Blobs: n.blobs, Transport: n.transport, Locator: n.locator, Logger: n.log,
		BeforeDrop: func() error {
			if n.id.Joined {
				return nil
			}
			return save(func(id *site.Identity) { id.Joined = true })
		},
		Removed: func() { leave(n.errRemoved()) },
	})
	door := join.Door{Site: n.id.Site, Secret: n.id.Secret, RootKey: n.cfg.RootKey, Coord: n.cfg.Coord, Admit: n.placement.Admit}
	n.areas = append(n.areas, admin.Nodes{Join: door.Answer, Remove: n.placement.Remove}, admin.Scrub{Site: scrub.New(n.blobs, n.transport, &n.nodes).Site})
	n.background(n.placement.Run)
	n.background(func(ctx context.Context) {
		select {
		case s := <-n.transport.Superseded():
			leave(fmt.Errorf("the site was recovered without this node (node %s is of generation %d, and this one of %d), so %w",
				n.nodes.Name(s.Node), s.Generation, n.id.Site.Generation, n.errRemoved()))
		case <-ctx.Done():
		}
	})
	return nil
}

// ErrRemoved is wrapped by the error of a node that is no part of its site any more.
var ErrRemoved = errors.New("this node has been removed")

func (n *Node) errRemoved() error {
	return fmt.Errorf("%w from site %s; to join it again, start with --join and an empty directory in place of %s", ErrRemoved, n.id.Site.Name, n.cfg.Data)
}

// stepDownFirst makes handing over the first thing that a stopping node does,
// while it still serves.
func (n *Node) stepDownFirst(context.Context) error {
	n.onClose(func() error {
		if len(n.others()) == 0 {
			return nil
		}
		// Cursors first: once another node has claimed one, it cannot be saved.
		for _, step := range []func(context.Context){n.feeds.manager.SaveCursors, n.placement.StepDown} {
			ctx, cancel := context.WithTimeout(context.Background(), stepDownPatience)
			step(ctx)
			cancel()
		}
		return nil
	})
	return nil
}

// Settled tells tests what this node has yet to do to hold, and lead, just the
// groups that it should in a site of so many nodes.
func (n *Node) Settled(nodes int) error {
	if known := len(n.nodes.All()); known != nodes {
		return fmt.Errorf("it knows %d nodes, not %d", known, nodes)
	}
	return n.placement.Settled()
}
