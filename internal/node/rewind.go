package node

import (
	"context"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/rewind"
)

func (n *Node) openRewind(context.Context) error {
	service, err := rewind.New(rewind.Config{
		DataGroups: n.id.Site.Groups, Doer: n.router, Leases: n.feeds.manager, Journals: feed.JournalsOf(n.host),
		History: n.feeds.cleaner.History, Network: n.transport, Others: n.others,
		FS: n.cfg.FS, Dir: n.path("rewind" + disk.TempSuffix), Now: n.cfg.Now,
	})
	n.areas = append(n.areas, admin.Rewind{Service: service})
	return err
}
