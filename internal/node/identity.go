package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/seal"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/wake"
)

const (
	// foundingPatience bounds a first start's wait for the coordination store.
	foundingPatience = 15 * time.Second
	registerPause    = 200 * time.Millisecond
)

func (n *Node) lock(context.Context) error {
	if n.cfg.ExpectSite != 0 && n.cfg.Join == "" {
		// Before anything is made where a mount is missing.
		if _, err := site.ReadIdentity(n.cfg.FS, n.cfg.Data); errors.Is(err, site.ErrNoIdentity) {
			return fmt.Errorf("--expect-site is %s, but %s holds no site: is its volume mounted?", n.cfg.ExpectSite, n.cfg.Data)
		}
	}
	lock, err := site.Lock(n.cfg.FS, n.cfg.Data)
	if err == nil {
		n.onClose(lock.Close)
	}
	return err
}

// identify reads who this node is, or drafts that for a first start.
func (n *Node) identify(ctx context.Context) (err error) {
	n.id, err = site.ReadIdentity(n.cfg.FS, n.cfg.Data)
	if errors.Is(err, site.ErrNoIdentity) {
		err = n.draftIdentity()
	}
	if err == nil && !n.id.Draft {
		err = n.checkIdentity()
	}
	if err == nil {
		n.madeRootKey, err = n.cfg.EnsureRootKey(n.cfg.FS)
	}
	if err == nil && n.id.Draft && n.id.Joined {
		err = n.join(ctx)
	}
	if err != nil {
		return err
	}
	n.nameRestored()
	if want := n.cfg.ExpectSite; want != 0 && want != n.id.Site.ID {
		return fmt.Errorf("--expect-site is %s, but %s belongs to site %s (%s)", want, n.cfg.Data, n.id.Site.ID, n.id.Site.Name)
	}
	if cmp.Or(n.cfg.Site, n.id.Site.Name) != n.id.Site.Name || cmp.Or(n.cfg.Node, n.id.NodeName) != n.id.NodeName {
		n.log.Warn("--site and --node count only at the first start", "site", n.id.Site.Name, "node", n.id.NodeName)
	}
	if !n.id.Draft {
		n.nodes.Set(n.id.Seeds)
		return nil
	}
	if n.cfg.Join != "" {
		return fmt.Errorf("%s has begun a site of its own: empty it to join another", n.cfg.Data)
	}
	n.id.Coord = n.cfg.Coord
	return n.id.Write(n.cfg.FS, n.cfg.Data)
}

// draftIdentity makes up a node, and a site unless it is to join one.
func (n *Node) draftIdentity() error {
	if err := site.CheckUnused(n.cfg.FS, n.cfg.Data, config.RootKeyFile); err != nil {
		return err
	}
	switch n.id = n.newIdentity(); {
	case n.id.Joined:
		return nil
	case n.id.Backup:
		return errors.New("--role backup needs --join: a site cannot start with a node that never votes")
	}
	id := ids.NewSite()
	n.id.Secret, n.id.Site = seal.New(), site.Site{
		ID: id, Name: cmp.Or(n.cfg.Site, "site-"+id.String()[:6]), Generation: 1, Groups: n.cfg.Groups, Replicas: n.cfg.Replicas,
	}
	return nil
}

// groupNames returns every group of the site.
func (n *Node) groupNames() []string {
	names := append(ids.DataGroups(n.id.Site.Groups), ids.SystemGroup)
	if !n.cfg.UsesZooKeeper() {
		names = append(names, ids.ControlGroup)
	}
	return names
}

func (n *Node) self() site.Node {
	return site.Node{ID: n.id.Node, Name: n.id.NodeName, URL: n.server.Advertise(), Backup: n.id.Backup}
}

// finishFirstStart founds the site. Each step can be repeated after a crash,
// and only the last makes the directory a site's. The site's fact is never
// written again, so a store that has lost it is noticed.
func (n *Node) finishFirstStart(ctx context.Context) error {
	if !n.id.Draft {
		return nil
	}
	for _, name := range n.groupNames() {
		if err := n.host.Found(name); err != nil {
			return err
		}
	}
	founding := coord.Agreement{Put: []coord.Fact{
		site.Sites.Fact(n.id.Site.ID.String(), n.id.Site),
		site.Nodes.Fact(n.id.Node.String(), n.self()),
	}}
	// A restored site's feeds come first: nothing is cleaned until the site's fact is there.
	restored, err := archive.ReadRestored(n.cfg.FS, n.cfg.Data)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, foundingPatience)
	defer cancel()
	for _, a := range append(restored, founding) {
		for err := n.coord.Propose(ctx, a); err != nil; err = n.coord.Propose(ctx, a) {
			if wake.Sleep(ctx, registerPause) != nil {
				return fmt.Errorf("a new site needs its coordination store (--coord %s): %w", n.cfg.Coord, err)
			}
		}
	}
	n.nodes.Set([]site.Node{n.self()})
	return site.Confirm(n.cfg.FS, n.cfg.Data)
}

// keepRegistered tells the site if this node's address has changed.
func (n *Node) keepRegistered(context.Context) error {
	n.background(func(ctx context.Context) {
		for n.register(ctx) != nil && wake.Sleep(ctx, registerPause) == nil {
		}
	})
	return nil
}

func (n *Node) register(ctx context.Context) error {
	row, err := site.Nodes.Get(ctx, n.coord, n.id.Node.String())
	if err != nil || row.Version == 0 || row.Value.URL == n.server.Advertise() {
		return err
	}
	row.Value.URL = n.server.Advertise()
	return n.coord.Propose(ctx, coord.Agreement{
		If:  []coord.Condition{site.Nodes.At(row.Name, row.Version)},
		Put: []coord.Fact{site.Nodes.Fact(row.Name, row.Value)},
	})
}

// checkSite fails unless the coordination store holds this site's id.
func (n *Node) checkSite(ctx context.Context) error {
	row, err := site.Sites.Get(ctx, n.coord, n.id.Site.ID.String())
	if err == nil && row.Version == 0 {
		return fmt.Errorf("the coordination store (--coord %s) does not know site %s", n.cfg.Coord, n.id.Site.ID)
	}
	return err
}
