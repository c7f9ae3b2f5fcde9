package admin

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics serves a registry to Prometheus.
type Metrics struct{ Gatherer prometheus.Gatherer }

// Routes implements Area.
func (m Metrics) Routes() []Route {
	metrics := promhttp.HandlerFor(m.Gatherer, promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: 4, // Anyone can ask.
	})
	return []Route{{Pattern: "GET /_tarn/metrics", Access: Public, Handler: func(w http.ResponseWriter, r *Request) error {
		metrics.ServeHTTP(w, r.Request)
		return nil
	}}}
}
