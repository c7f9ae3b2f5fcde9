// Package httpd is a node's HTTP server: its ports, TLS, limits, access log and
// request metrics, and the choice between S3 and Tarn's own paths.
//
// A transfer may take any time, but one that stalls is ended. Handlers see the
// true client: behind a trusted proxy, a request's RemoteAddr and TLS are those
// that the proxy reported. Traffic between nodes keeps its own deadlines, and
// is neither counted, logged nor turned away.
package httpd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/s3api/cork"
)

const (
	headerTimeout = 30 * time.Second
	// idleTimeout exceeds those of common clients and load balancers, so that they hang up first.
	idleTimeout    = 2 * time.Minute
	stallTimeout   = time.Minute
	maxHeaderBytes = 64 << 10
	// headerSlack is what net/http reads beyond the limit that it is given.
	headerSlack = 4 << 10
	// spareConnections are accepted beyond the limit, to be told to slow down and
	// so that nodes and probes still get in. Any more are closed unread.
	spareConnections = 512
	// closeGrace lets the replies of finished handlers leave.
	closeGrace = 250 * time.Millisecond
)

// Options are what a Server needs besides the operator's settings.
type Options struct {
	// Listen defaults to net.Listen.
	Listen func(network, address string) (net.Listener, error)
	// Metrics may be nil.
	Metrics prometheus.Registerer
	Logger  *slog.Logger
	// StallTimeout is how long a transfer may make no progress. It defaults to a minute.
	StallTimeout time.Duration
}

// Handlers are where requests go.
type Handlers struct {
	S3 http.Handler
	// Admin gets /minio/health/ and all of /_tarn/ that the others do not.
	Admin http.Handler
	// Console gets /_tarn/console and below, and browsers that come to the root. It may be nil.
	Console http.Handler
	// Node gets /_tarn/node and below.
	Node http.Handler
}

// Server owns a node's ports.
type Server struct {
	config    config.Config
	log       *slog.Logger
	stall     time.Duration
	handlers  Handlers
	metrics   *metrics
	accessLog *accessLog // nil if there is none
	ports     []*port    // the main one, then any admin port

	connections atomic.Int64
	requests    atomic.Int64 // of clients, in flight
	nodeCalls   atomic.Int64 // in flight
	draining    context.Context
	drain       context.CancelFunc
	running     context.Context
	stop        context.CancelFunc
	serving     sync.WaitGroup
}

type port struct {
	listener net.Listener
	server   *http.Server
	s3, tarn bool
}

// Listen binds the ports. Connections wait until Serve is called.
func Listen(c config.Config, o Options) (_ *Server, err error) {
	s := &Server{config: c, log: o.Logger, stall: cmp.Or(o.StallTimeout, stallTimeout)}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.running, s.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if o.Listen == nil {
		o.Listen = net.Listen
	}
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil && connectionsWithin(files.Cur) < c.MaxConnections {
		s.config.MaxConnections = connectionsWithin(files.Cur)
		s.log.Info("the limit on open files lowers --max-connections", "files", files.Cur, "connections", s.config.MaxConnections)
	}
	if s.metrics, err = newMetrics(o.Metrics, s); err != nil {
		return nil, err
	}
	var secure *tls.Config
	if c.TLSCert != "" {
		if secure, err = serverTLS(c.TLSCert, c.TLSKey, o.Logger); err != nil {
			return nil, err
		}
	}
	if c.AccessLog != "" {
		if s.accessLog, err = openAccessLog(c.AccessLog, o.Logger); err != nil {
			return nil, err
		}
	}
	bind := func(address string, p *port) error {
		listener, err := o.Listen("tcp", address)
		if err != nil {
			return err
		}
		if secure != nil {
			listener = tls.NewListener(listener, secure)
		} else {
			listener = cork.Listener(listener)
		}
		p.listener, p.server = listener, s.newHTTPServer(p)
		s.ports = append(s.ports, p)
		return nil
	}
	if err = bind(c.Listen, &port{s3: true, tarn: c.AdminListen == ""}); err == nil && c.AdminListen != "" {
		err = bind(c.AdminListen, &port{tarn: true})
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// connectionsWithin leaves half of a process's files to the store, which must
// never find that clients have taken them all.
func connectionsWithin(files uint64) int {
	const least = 128
	return max(int(min(files/2, math.MaxInt32))-spareConnections, least)
}

// hangUpKey finds, in a request's context, the func that cancels it.
type hangUpKey struct{}

func (s *Server) newHTTPServer(p *port) *http.Server {
	return &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(p, w, r) }),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes - headerSlack,
		ErrorLog:          slog.NewLogLogger(serverLog{s.log.Handler()}, slog.LevelError),
		// net/http would answer "OPTIONS *" itself, and wait for its body for ever.
		DisableGeneralOptionsHandler: true,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			// net/http cancels what it derives from this when the connection ends,
			// and the parent has no Done channel, so nothing is left behind.
			ctx, hangUp := context.WithCancel(cork.Context(ctx, conn))
			return context.WithValue(ctx, hangUpKey{}, hangUp)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				if s.connections.Add(1) > int64(s.config.MaxConnections)+spareConnections {
					_ = conn.Close()
				}
			case http.StateClosed, http.StateHijacked:
				s.connections.Add(-1)
			}
		},
	}
}

// URL is where clients on this machine reach S3.
func (s *Server) URL() string { return s.urlOf(s.ports[0], s.config.Listen) }

// AdminURL is where clients on this machine reach /_tarn/.
func (s *Server) AdminURL() string {
	return s.urlOf(s.ports[len(s.ports)-1], cmp.Or(s.config.AdminListen, s.config.Listen))
}

// Advertise is where other nodes reach /_tarn/: as the operator said, else from
// the address that it is served on.
func (s *Server) Advertise() string {
	host, _, _ := net.SplitHostPort(cmp.Or(s.config.AdminListen, s.config.Listen))
	if s.config.Advertise == "" && isEveryInterface(host) {
		return s.urlOf(s.ports[len(s.ports)-1], net.JoinHostPort(outwardHost(), "0"))
	}
	return cmp.Or(s.config.Advertise, s.AdminURL())
}

// urlOf keeps the host as it was given, which a certificate may name, with the
// port that was bound.
func (s *Server) urlOf(p *port, given string) string {
	host, _, _ := net.SplitHostPort(given)
	_, bound, _ := net.SplitHostPort(p.listener.Addr().String())
	return LocalURL(s.config.Scheme(), net.JoinHostPort(host, bound))
}

// Serve starts to answer, and returns at once. failed is called if a port can
// accept no more connections.
func (s *Server) Serve(h Handlers, failed func(error)) {
	s.handlers = h
	for _, p := range s.ports {
		s.serving.Go(func() {
			if err := p.server.Serve(p.listener); !errors.Is(err, http.ErrServerClosed) {
				failed(fmt.Errorf("serving on %s: %w", p.listener.Addr(), err))
			}
		})
	}
}

// Drain turns new requests away, ends streams, and waits for the other requests
// until ctx ends. Traffic between nodes goes on, since those requests need it.
func (s *Server) Drain(ctx context.Context) {
	s.drain()
	awaitZero(ctx, &s.requests)
}

// Close ends every connection, and returns once no handler is running.
func (s *Server) Close() error {
	s.drain()
	s.stop()
	grace, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	for _, p := range s.ports {
		_ = p.server.Shutdown(grace) // What it leaves, Close ends.
		_ = p.server.Close()
		_ = p.listener.Close() // In case Serve was never called.
	}
	s.serving.Wait()
	awaitZero(context.Background(), &s.requests)
	awaitZero(context.Background(), &s.nodeCalls)
	if s.accessLog != nil {
		return s.accessLog.close()
	}
	return nil
}

// awaitZero polls, so that a request pays for no more than a counter.
func awaitZero(ctx context.Context, n *atomic.Int64) {
	for n.Load() > 0 && ctx.Err() == nil {
		time.Sleep(2 * time.Millisecond)
	}
}
