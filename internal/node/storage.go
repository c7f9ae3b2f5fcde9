package node

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/tarn-store/tarn/internal/blob"
	"github.com/tarn-store/tarn/internal/blobsync"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/coord/raftcoord"
	"github.com/tarn-store/tarn/internal/coord/zkcoord"
	"github.com/tarn-store/tarn/internal/httpd"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/keyring"
	"github.com/tarn-store/tarn/internal/memory"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/retention"
	"github.com/tarn-store/tarn/internal/router"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/state"
	"github.com/tarn-store/tarn/internal/store"
	"github.com/tarn-store/tarn/internal/transport"
	"github.com/tarn-store/tarn/internal/version"
)

func (n *Node) path(name string) string { return filepath.Join(n.cfg.Data, name) }

func (n *Node) openGroups(context.Context) error {
	trust, err := httpd.ClientTLS(n.cfg.TLSCA)
	if err != nil {
		return err
	}
	n.transport = transport.New(transport.Config{
		Self: n.id.Node, Site: n.id.Site.ID, Generation: uint64(n.id.Site.Generation), Secret: n.id.Secret,
		Advertise: n.server.Advertise(), Version: version.String(), Resolve: n.nodes.URL,
		Dial: n.cfg.Dial, TLS: trust, Logger: n.log,
	})
	n.onClose(func() error { n.transport.Close(); return nil })

	cache := state.NewCache(memory.Plan(n.cfg.Memory).Cache, n.id.Site.Groups)
	n.onClose(func() error { cache.Close(); return nil })
	n.host, err = replica.Open(replica.Config{
		FS: n.cfg.FS, Dir: n.path(replica.GroupsDir), Transport: n.transport, Cache: cache,
		SegmentSize: n.cfg.SegmentSize, ImageEvery: n.cfg.ImageEvery, ImageEveryTxns: n.cfg.ImageEveryTxns, Tick: n.cfg.Tick,
		Failed: n.fail, Now: n.cfg.Now, Logger: n.log,
	})
	if err != nil {
		return err
	}
	n.onClose(n.host.Close)
	return nil
}

func (n *Node) openCoord(context.Context) error {
	if n.cfg.UsesZooKeeper() {
		if n.host.Get(ids.ControlGroup) != nil {
			return fmt.Errorf("this site coordinates by embedded Raft: start it without --coord %s", n.cfg.Coord)
		}
		address, err := zkcoord.ParseAddress(n.cfg.Coord)
		if err != nil {
			return err
		}
		n.coord = zkcoord.Open(zkcoord.Config{
			Address: address, Site: n.id.Site.ID, Self: n.id.Node,
			FS: n.cfg.FS, File: n.path(site.FactsFile), Dial: n.cfg.Dial, Logger: n.log,
		})
	} else {
		n.coord = raftcoord.Open(raftcoord.Config{Host: n.host, Transport: n.transport, FS: n.cfg.FS, File: n.path(site.FactsFile), Logger: n.log})
	}
	n.onClose(n.coord.Close)
	stopFollowing := n.nodes.Follow(n.coord)
	n.onClose(func() error { stopFollowing(); return nil })
	return nil
}

// openStore builds the way of a request, from the router down to the blobs.
func (n *Node) openStore(context.Context) error {
	// Content is never given the ballast's space.
	files, err := blob.Open(n.ballast.FS, n.path(site.BlobsDir))
	if err != nil {
		return err
	}
	n.space = retention.NewSpace(n.cfg.FS, n.cfg.Data)
	n.locator = router.NewLocator(n.host, n.transport, &n.nodes)
	n.blobs = blobsync.New(blobsync.Config{
		Store: files, Transport: n.transport, Host: blobsync.HostOf(n.host), Holders: n.locator.Members, Now: n.cfg.Now, Logger: n.log,
		Leaving: func(id ids.Node) bool {
			other, _ := n.nodes.Get(id)
			return other.Leaving
		},
	})
	n.background(n.blobs.Run)
	here := &change.Site{Id: uint64(n.id.Site.ID), Name: n.id.Site.Name, Generation: n.id.Site.Generation}
	n.router = router.New(router.Config{
		Site: n.id.Site, Host: n.host, Blobs: n.blobs, Transport: n.transport, Locator: n.locator, Room: n.space.Room, Now: n.cfg.Now,
		Store: store.New(store.Config{Site: here, Secure: n.blobs.Secure, Room: n.space.Room, Now: n.cfg.Now}),
	})
	n.keys = keyring.New(keyring.Config{
		Host: n.host, Secret: n.id.Secret, Now: n.cfg.Now,
		RootAccessKey: n.cfg.RootKey.AccessKey, RootSecretKey: string(n.cfg.RootKey.SecretKey),
	})
	return nil
}

// layBallast comes late, since a first start expects an empty directory.
func (n *Node) layBallast(context.Context) error {
	n.ballast.Lay()
	n.background(n.ballast.Run)
	return nil
}

func (n *Node) others() []ids.Node { return n.nodes.Others(n.id.Node) }
