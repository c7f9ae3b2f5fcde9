package admin

import (
	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/importer"
)

// Import copies buckets in from other stores.
type Import struct{ Service *importer.Service }

// Routes implements Area.
func (a Import) Routes() []Route {
	return []Route{{Pattern: "POST /_tarn/v1/import", Access: Root, Handler: Streaming(a.run)}}
}

func (a Import) run(r *Request, in client.ImportOptions, s *Stream[client.ImportNote]) (client.ImportResult, error) {
	return a.Service.Import(r.Context(), r.Caller.Actor, in, s.Progress, s.Send)
}
