// Package admin serves the admin API under /_tarn/v1/, with health and metrics.
//
// Each area of the API lists its routes, and each route says who may call it.
// That is enforced here, before any handler runs, and a route that does not
// say is refused at start. Requests are signed as S3's are, body included;
// replies and errors are JSON, in the types of package client.
package admin

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/keyring"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// Access says who may call a route. The zero value is nobody.
type Access int

const (
	// Public needs no key, and looks at none.
	Public Access = iota + 1
	// AnyKey is any key but a peer's. The handler decides what the caller may see.
	AnyKey
	// Root is a key of the root account that nothing narrows.
	Root
	// Peer is a key that was minted for another site to replicate with.
	Peer
)

// Route is one call of the API.
type Route struct {
	// Pattern is as for http.ServeMux: "DELETE /_tarn/v1/keys/{key}".
	Pattern string
	Access  Access
	Handler Handler
	// Bulk lifts the limit on the request's body, and lets it go unsigned. The
	// handler bounds what it reads, and acts on nothing before it has seen io.EOF.
	Bulk bool
}

// Area is a family of routes.
type Area interface{ Routes() []Route }

// Handler serves a route. It returns an error only before it has written.
type Handler func(w http.ResponseWriter, r *Request) error

// Request is a request that its route's Access has let through.
type Request struct {
	*http.Request
	// Caller has no account on a Public route.
	Caller *op.Caller
	// PeerSite is the calling site, on a Peer route.
	PeerSite ids.Site

	log *slog.Logger
}

// Credential is what is known of an access key that is in force.
type Credential = keyring.Credential

// Config is what a Server needs.
type Config struct {
	// Lookup refuses a key that is unknown, removed or expired.
	Lookup func(ctx context.Context, accessKey string) (Credential, error)
	Now    func() time.Time
	Logger *slog.Logger
}

// maxRequests bounds the calls in flight, streams included. Public ones are not
// counted: they hold no body, and probes must get through.
const maxRequests = 1024

// Server is the http.Handler of the API.
type Server struct {
	config   Config
	verifier *sigv4.Verifier
	mux      *http.ServeMux
	routes   []Route
	requests atomic.Int64 // in flight
}

// New returns a server for the routes of the given areas.
func New(config Config, areas ...Area) (*Server, error) {
	s := &Server{config: config, verifier: sigv4.NewVerifier(config.Now), mux: http.NewServeMux()}
	for _, area := range areas {
		for _, route := range area.Routes() {
			if route.Access < Public || route.Access > Peer {
				return nil, fmt.Errorf("the route %s does not say who may call it", route.Pattern)
			}
			s.routes = append(s.routes, route)
			s.mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, route) })
		}
	}
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, refusal.New(refusal.NoSuchCall, "this node has no call %s %q; it may be of another version", r.Method, r.URL.Path))
	})
	return s, nil
}

// Routes lists every route.
func (s *Server) Routes() []Route { return slices.Clone(s.routes) }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	s.mux.ServeHTTP(w, r)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, route Route) {
	if route.Access != Public {
		defer s.requests.Add(-1)
		if s.requests.Add(1) > maxRequests {
			writeError(w, refusal.New(refusal.SlowDown, "this node has too many admin requests in flight"))
			return
		}
	}
	req := &Request{Request: r, Caller: anonymous(r), log: s.config.Logger}
	err := s.admit(w, req, route)
	if err == nil {
		err = route.Handler(w, req)
	}
	if err != nil {
		writeError(w, req.refusalOf(err))
	}
}
