// Package s3api is the S3 protocol: it turns HTTP requests into requests to the
// store, and the store's replies and refusals into S3's.
//
// It proves who is calling and that the bytes arrived as sent, and names the
// policy action of each route. Whatever depends on stored state, the access
// decision above all, is left to the store, which decides it atomically with the
// write. A request for a feature that is not built is refused, never taken for a
// plainer one. Deadlines, proxies, metrics and the access log are package httpd's.
package s3api

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/keyring"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/s3api/s3xml"
	"github.com/tarn-store/tarn/internal/sigv4"
	"github.com/tarn-store/tarn/internal/watch"
)

const defaultRegion = "us-east-1"

// Credential is what an access key stands for.
type Credential = keyring.Credential

// Config has what a Handler needs. The first four fields are required.
type Config struct {
	Store  op.Doer
	Bodies op.Bodies
	// Lookup finds a key. It refuses one that is unknown or has expired.
	Lookup func(ctx context.Context, accessKey string) (Credential, error)
	// HasAccount reports whether an ACL may name an account.
	HasAccount func(ctx context.Context, account string) (bool, error)

	// HasListener reports whether a notification rule may name a listener.
	HasListener func(ctx context.Context, name string) (bool, error)
	// Watch follows the journal for MinIO's stream of events.
	Watch func(ctx context.Context, q watch.Query, to watch.Receiver) error

	// Region defaults to us-east-1.
	Region string
	// Domains are the names under which BUCKET.DOMAIN addresses a bucket.
	Domains []string
	Now     func() time.Time
	Logger  *slog.Logger
}

// Handler serves the S3 API. Do not put it behind a ServeMux, which would clean
// its paths: "a//b" and "a/../b" are keys.
type Handler struct {
	cfg      Config
	routes   routeTable
	verifier *sigv4.Verifier
	judge    *access.Judge

	requests, buffered, anonymous budget

	writers sync.Pool // of *s3xml.Writer
	blocks  sync.Pool // of *hashBlock
}

// New returns a handler.
func New(cfg Config) *Handler {
	cfg.Region = cmp.Or(cfg.Region, defaultRegion)
	cfg.Domains = normalDomains(cfg.Domains)
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	return &Handler{
		cfg:       cfg,
		routes:    newRouteTable(),
		verifier:  sigv4.NewVerifier(cfg.Now),
		judge:     access.NewJudge(),
		requests:  budget{what: "requests", size: limit.Requests},
		buffered:  budget{what: "bytes", size: limit.BufferedBytes},
		anonymous: budget{what: "anonymous bytes", size: limit.AnonymousBytes},
		writers:   sync.Pool{New: func() any { return new(s3xml.Writer) }},
		blocks:    sync.Pool{New: func() any { return new(hashBlock) }},
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The server sends this only for a body. Without it, botocore takes the status
	// of this reply for that of the next one on the connection, and hangs.
	if r.ContentLength == 0 && r.ProtoAtLeast(1, 1) && len(r.Header["Expect"]) > 0 {
		w.WriteHeader(http.StatusContinue)
	}
	c := h.newCall(w, r)
	defer c.release()
	if err := c.serve(); err != nil {
		c.fail(err)
	}
}

func (c *call) serve() error {
	if err := c.h.requests.take(1); err != nil {
		return err
	}
	defer c.h.requests.give(1)
	if err := c.parseTarget(); err != nil {
		return err
	}
	if c.r.Method == http.MethodOptions {
		// A preflight carries no credentials, and its query is that of the request to come.
		c.operation = "Preflight"
		return c.preflight()
	}
	c.allowOrigin()
	route, err := c.h.routes.find(c)
	if err != nil {
		return err
	}
	if err := c.follow(route); err != nil {
		return err
	}
	if err := c.authenticate(); err != nil {
		return err
	}
	if err := c.scanHeaders(); err != nil {
		return err
	}
	return route.serve(c)
}
