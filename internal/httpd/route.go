package httpd

import (
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/tarn-store/tarn/internal/httpd/http1"
	"github.com/tarn-store/tarn/internal/refusal"
)

// api is the part of the server that a request is for.
type api int

const (
	apiS3 api = iota
	apiAdmin
	apiConsole
	apiHealth
	apiNode
)

func (a api) String() string { return [...]string{"s3", "admin", "console", "health", "node"}[a] }

// classify looks at the host first: under BUCKET.DOMAIN, every path is a key.
func (s *Server) classify(r *http.Request) api {
	path := r.URL.Path
	switch {
	case !strings.HasPrefix(path, "/_tarn/") && !strings.HasPrefix(path, "/minio/health/"), s.namesBucket(r.Host):
		return apiS3
	case within(path, "/_tarn/health"):
		return apiHealth
	case within(path, "/_tarn/node"):
		return apiNode
	case within(path, "/_tarn/console"):
		return apiConsole
	case strings.HasPrefix(path, "/_tarn/"):
		return apiAdmin
	}
	// "minio" is also a valid name for a bucket.
	switch strings.TrimPrefix(path, "/minio/health/") {
	case "live", "ready", "cluster", "cluster/read":
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			return apiHealth
		}
	}
	return apiS3
}

func within(path, root string) bool {
	rest, ok := strings.CutPrefix(path, root)
	return ok && (rest == "" || rest[0] == '/')
}

func (s *Server) namesBucket(host string) bool {
	if len(s.config.Domains) == 0 {
		return false
	}
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	below := false
	for _, domain := range s.config.Domains {
		if host == domain {
			return false
		}
		below = below || strings.HasSuffix(host, "."+domain)
	}
	return below
}

func (s *Server) serve(p *port, reply *http1.Reply, r *http.Request) {
	api := s.classify(r)
	if !p.s3 && api == apiS3 {
		api = apiAdmin
	}
	if api == apiNode && p.tarn {
		s.handlers.Node.ServeHTTP(reply, r)
		return
	}
	s.requests.Add(1)
	defer s.requests.Add(-1)
	w := s.begin(api, reply, r)
	defer w.end()

	switch {
	case api != apiS3 && api != apiHealth && !p.tarn:
		refuse(w, api, http.StatusNotFound, refusal.NoSuchCall, "this port serves only S3 and health: use the address in --admin-listen")
	case s.draining.Err() != nil:
		refuse(w, api, http.StatusServiceUnavailable, refusal.ServiceUnavailable, "the node is stopping")
	case api != apiHealth && s.http.Connections() > int64(s.config.MaxConnections):
		refuse(w, api, http.StatusServiceUnavailable, refusal.SlowDown, "the node has too many connections")
	case p.tarn && s.handlers.Console != nil && s.isBrowserAtRoot(r):
		http.Redirect(w, r, "/_tarn/console/", http.StatusTemporaryRedirect)
	case api == apiS3:
		s.handlers.S3.ServeHTTP(w, r)
	case api == apiConsole && s.handlers.Console != nil:
		s.handlers.Console.ServeHTTP(w, r)
	default:
		s.handlers.Admin.ServeHTTP(w, r)
	}
	w.finished = true
}

func (s *Server) isBrowserAtRoot(r *http.Request) bool {
	return r.RequestURI == "/" && r.Method == http.MethodGet && r.Header.Get("Authorization") == "" &&
		strings.Contains(r.Header.Get("Accept"), "text/html") && !s.namesBucket(r.Host)
}

// refuse answers in the form of the API that was called, and hangs up. message
// is a constant that needs no escaping.
func refuse(w http.ResponseWriter, api api, status int, code refusal.Code, message string) {
	contentType, format := "application/json", `{"error":{"code":"%s","message":"%s"}}`
	if api == apiS3 {
		contentType, format = "application/xml", `<?xml version="1.0" encoding="UTF-8"?><Error><Code>%s</Code><Message>%s</Message></Error>`
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Connection", "close")
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	fmt.Fprintf(w, format+"\n", code, message)
}
