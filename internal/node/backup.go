package node

import (
	"context"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/backup"
)

func (n *Node) openBackup(context.Context) error {
	n.areas = append(n.areas, admin.Backup{Service: backup.NewService(backup.Config{
		Site: n.id.Site, Secret: n.id.Secret, Host: n.host, Transport: n.transport, Locator: n.locator,
		Blobs: n.blobs, Store: n.coord, Feeds: n.feeds.manager, Now: n.cfg.Now,
	})})
	return nil
}
