package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/httpd"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/join"
	"github.com/tarn-store/tarn/internal/seal"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/wake"
)

// foundingPatience bounds a first start's wait for the coordination store.
const foundingPatience = 15 * time.Second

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

func (n *Node) newIdentity() site.Identity {
	node := ids.NewNode()
	return site.Identity{
		Node: node, NodeName: n.nameFor(node),
		Backup: n.cfg.Role == config.RoleBackup, Coord: n.cfg.Coord, Joined: n.cfg.Join != "", Draft: true,
	}
}

// nameFor is --node, or else a name made of the id.
func (n *Node) nameFor(id ids.Node) string { return cmp.Or(n.cfg.Node, "node-"+id.String()[2:]) }

// nameRestored lets --site and --node count at a restored site's first start.
func (n *Node) nameRestored() {
	if n.id.Draft && n.id.NodeName == "" {
		n.id.NodeName = n.nameFor(n.id.Node)
		n.id.Site.Name = cmp.Or(n.cfg.Site, n.id.Site.Name)
	}
}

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

// forgetRestored drops the facts that a restore left, once the first start has
// agreed on them.
func (n *Node) forgetRestored(context.Context) error {
	if err := n.cfg.FS.Remove(n.path(site.RestoredFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
