package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/httpd"
	"github.com/tarn-store/tarn/internal/ids"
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

// join makes a new directory, or one whose first start was cut short, a node of
// the site at --join.
func (n *Node) join(ctx context.Context) error {
	url, err := config.ParseURL(n.cfg.Join)
	switch {
	case err != nil:
		return err
	case url == "":
		return fmt.Errorf("%s has begun to join site %s: start it with --join again", n.cfg.Data, n.id.Site.Name)
	case url == n.server.Advertise() || url == n.server.AdminURL():
		return errors.New("--join names this node itself: name another, or leave it out to start a new site")
	}
	trust, err := httpd.ClientTLS(n.cfg.TLSCA)
	if err != nil {
		return err
	}
	applicant := join.Applicant{URL: url, RootKey: n.cfg.RootKey, Dial: n.cfg.Dial, TLS: trust, Logger: n.log}
	if n.id.Site.ID == 0 {
		welcome, err := applicant.Ask(ctx, join.Application{Node: n.self(), Coord: n.cfg.Coord})
		if err != nil {
			return err
		}
		if want := n.cfg.ExpectSite; want != 0 && want != welcome.Site.ID {
			return fmt.Errorf("--expect-site is %s, but %s belongs to site %s (%s)", want, url, welcome.Site.ID, welcome.Site.Name)
		}
		n.id.Site, n.id.Secret = welcome.Site, welcome.Secret
		if err := n.id.Write(n.cfg.FS, n.cfg.Data); err != nil {
			return err
		}
	}
	// Until it is admitted, a node that was refused can try again with other flags.
	n.id.NodeName, n.id.Backup = cmp.Or(n.cfg.Node, n.id.NodeName), n.cfg.Role == config.RoleBackup
	welcome, err := applicant.Ask(ctx, join.Application{Node: n.self(), Coord: n.cfg.Coord, Site: n.id.Site.ID})
	if err != nil {
		return err
	}
	n.id.Site, n.id.Seeds = welcome.Site, welcome.Nodes
	if err := n.id.Write(n.cfg.FS, n.cfg.Data); err != nil {
		return err
	}
	n.id.Draft = false
	n.log.Info("joined a site", "site", n.id.Site.Name, "node", n.id.NodeName, "nodes", len(welcome.Nodes))
	return site.Confirm(n.cfg.FS, n.cfg.Data)
}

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

// checkIdentity refuses to start what must not be started, or not so.
func (n *Node) checkIdentity() error {
	switch {
	case n.id.Removed:
		return n.errRemoved()
	case n.id.Recovering:
		return fmt.Errorf("the recovery of %s was cut short: run tarn node recover again", n.cfg.Data)
	case n.id.Coord != "" && strings.HasPrefix(n.id.Coord, "zk://") != n.cfg.UsesZooKeeper():
		return fmt.Errorf("site %s was made with --coord %s, and cannot start with --coord %s", n.id.Site.Name, n.id.Coord, n.cfg.Coord)
	case n.id.Backup != (n.cfg.Role == config.RoleBackup):
		n.log.Warn("--role counts only at the first start", "backup", n.id.Backup)
	}
	return nil
}

func (n *Node) newIdentity() site.Identity {
	node := ids.NewNode()
	return site.Identity{
		Node: node, NodeName: cmp.Or(n.cfg.Node, "node-"+node.String()[2:]),
		Backup: n.cfg.Role == config.RoleBackup, Coord: n.cfg.Coord, Joined: n.cfg.Join != "", Draft: true,
	}
}
