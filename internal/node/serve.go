package node

import (
	"context"
	"time"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/console"
	"github.com/tarn-store/tarn/internal/httpd"
	"github.com/tarn-store/tarn/internal/s3api"
)

// drainPatience is how long a stopping node lets requests finish.
const drainPatience = 10 * time.Second

// listen binds the ports early: the node must know its address, and should
// make nothing on disk if that is taken.
func (n *Node) listen(context.Context) (err error) {
	n.server, err = httpd.Listen(n.cfg.Config, httpd.Options{Listen: n.cfg.Bind, Metrics: n.registry, Logger: n.log})
	if err == nil {
		n.onClose(n.server.Close)
	}
	return err
}

func (n *Node) serve(context.Context) (err error) {
	n.areas = append(n.areas,
		admin.Metrics{Gatherer: n.registry},
		admin.Buckets{Doer: n.router},
		n.keyAdmin(),
		console.Session{Site: n.id.Site.Name, Node: n.id.NodeName, S3URL: n.URL(), AdminURL: n.AdminURL()},
	)
	n.admin, err = admin.New(admin.Config{Lookup: n.keys.Lookup, Now: n.cfg.Now, Logger: n.log}, n.areas...)
	if err != nil {
		return err
	}
	s3 := s3api.New(s3api.Config{
		Store: n.router, Bodies: n.space.Guard(n.router), Lookup: n.keys.Lookup, HasAccount: n.keys.HasAccount,
		HasListener: n.feeds.listeners.Exists, Watch: n.feeds.watches.Watch,
		Region: n.cfg.Region, Domains: n.cfg.Domains, Now: n.cfg.Now, Logger: n.log,
	})
	objects := n.afterDeclared(s3)
	n.server.Serve(httpd.Handlers{S3: objects, Admin: n.admin, Console: console.Handler{S3: objects}, Node: n.transport}, n.fail)
	n.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), drainPatience)
		defer cancel()
		n.server.Drain(ctx)
		return nil
	})
	return nil
}

func (n *Node) keyAdmin() admin.Keys {
	return admin.Keys{Doer: n.router, Secret: n.id.Secret, List: n.keys.Keys, RootAccessKey: n.cfg.RootKey.AccessKey, Now: n.cfg.Now}
}
