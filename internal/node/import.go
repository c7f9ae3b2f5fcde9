package node

import (
	"context"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/httpd"
	"github.com/tarn-store/tarn/internal/importer"
)

func (n *Node) openImport(context.Context) error {
	trust, err := httpd.ClientTLS(n.cfg.TLSCA)
	if err != nil {
		return err
	}
	service := importer.New(importer.Config{Doer: n.router, Bodies: n.router, Dial: n.cfg.Dial, TLS: trust, Now: n.cfg.Now})
	n.areas = append(n.areas, admin.Import{Service: service})
	return nil
}
