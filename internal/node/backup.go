package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/backup"
	"github.com/tarn-store/tarn/internal/site"
)

func (n *Node) openBackup(context.Context) error {
	n.areas = append(n.areas, admin.Backup{Service: backup.NewService(backup.Config{
		Site: n.id.Site, Secret: n.id.Secret, Host: n.host, Transport: n.transport, Locator: n.locator,
		Blobs: n.blobs, Store: n.coord, Feeds: n.feeds.manager, Now: n.cfg.Now,
	})})
	return nil
}

// nameRestored lets --site and --node count at a restored site's first start.
func (n *Node) nameRestored() {
	if n.id.Draft && n.id.NodeName == "" {
		n.id.NodeName = cmp.Or(n.cfg.Node, "node-"+n.id.Node.String()[2:])
		n.id.Site.Name = cmp.Or(n.cfg.Site, n.id.Site.Name)
	}
}

// forgetRestored drops the facts that a restore left, once the first start has
// agreed on them.
func (n *Node) forgetRestored(context.Context) error {
	if err := n.cfg.FS.Remove(n.path(site.RestoredFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
