package http1

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/tarn-store/tarn/internal/wake"
)

const (
	// readBuffer takes a PUT of 4 KiB with its header in one read.
	readBuffer = 8 << 10
	// maxBlankBytes may come before a request, since old clients end a body with a line break.
	maxBlankBytes = 4
	// lingerFor lets a client read its reply before the reset that unread bytes cause.
	lingerFor = time.Second
)

// conn is one connection, and what its requests reuse.
type conn struct {
	server  *Server
	handler Handler
	raw     net.Conn
	remote  string
	secure  *tls.ConnectionState
	socket  socket
	in      *bufio.Reader
	watcher watcher
	// busy is set from a request's header until its reply has been sent.
	busy     atomic.Bool
	hijacked bool

	header http.Header
	writer writer
}

func newConn(s *Server, raw net.Conn, h Handler) *conn {
	c := &conn{server: s, handler: h, raw: raw, remote: raw.RemoteAddr().String(), header: http.Header{}}
	c.socket.conn, c.socket.stall = raw, s.cfg.StallTimeout
	c.in = bufio.NewReaderSize(&c.socket, readBuffer)
	c.watcher.socket, c.watcher.in = &c.socket, c.in
	return c
}

func (c *conn) serve() {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // It is panicked with as it is.
			c.server.cfg.Logger.Error("a request's handler panicked", "from", c.remote, "cause", cause, "stack", string(debug.Stack()))
		}
		if !c.hijacked {
			_ = c.socket.conn.Close()
			c.server.forget(c)
		}
	}()
	if !c.handshake() {
		return
	}
	for wait := c.server.cfg.HeaderTimeout; c.await(wait); wait = c.server.cfg.IdleTimeout {
		if r := c.readRequest(); r == nil || !c.answer(r) {
			return
		}
	}
}

func (c *conn) handshake() (ok bool) {
	cfg := &c.server.cfg
	if cfg.TLS == nil {
		return true
	}
	secure := tls.Server(c.raw, cfg.TLS)
	_ = secure.SetDeadline(time.Now().Add(cfg.HeaderTimeout)) // It fails only if the handshake will.
	if err := secure.Handshake(); err != nil {
		// Anyone who can connect can fail a handshake, so that is only for debugging.
		cfg.Logger.Debug("a TLS handshake failed", "from", c.remote, "error", err)
		if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
			c.refuse(http.StatusBadRequest, "this port speaks TLS: use https://")
		}
		return false
	}
	c.socket.conn, c.socket.secure, c.secure = secure, true, new(secure.ConnectionState())
	return secure.SetDeadline(time.Time{}) == nil
}

// await reports whether a request begins to arrive in time.
func (c *conn) await(patience time.Duration) bool {
	c.socket.allowAll(patience, c.server.cfg.MaxHeaderBytes)
	for blank := 0; ; blank++ {
		next, err := c.in.Peek(1)
		if err != nil || blank == maxBlankBytes || next[0] != '\r' && next[0] != '\n' {
			return err == nil
		}
		_, _ = c.in.Discard(1) // It is in the buffer.
	}
}

// readRequest returns nil, having said why to a client that is still there, if
// no sound request comes.
func (c *conn) readRequest() *http.Request {
	cfg := &c.server.cfg
	c.socket.allowAll(cfg.HeaderTimeout, cfg.MaxHeaderBytes-c.in.Buffered())
	c.socket.readErr = nil
	r, err := http.ReadRequest(c.in)
	c.socket.allowEach(cfg.StallTimeout)
	switch {
	case errors.Is(c.socket.readErr, errTooLong) && err != nil:
		c.refuse(http.StatusRequestHeaderFieldsTooLarge, fmt.Sprintf("a request's header is at most %d bytes", cfg.MaxHeaderBytes))
	case c.socket.readErr != nil && err != nil:
	case err != nil || !soundNames(r.Header):
		c.refuse(http.StatusBadRequest, "the request line, a header or the transfer encoding is not valid HTTP/1.1")
	case r.ProtoMajor != 1:
		c.refuse(http.StatusHTTPVersionNotSupported, "use HTTP/1.1")
	case !httpguts.ValidHostHeader(r.Host): // Some health probes name none.
		c.refuse(http.StatusBadRequest, "the Host header is not valid")
	case !expectsContinue(r) && r.Header.Get("Expect") != "":
		c.refuse(http.StatusExpectationFailed, "only 100-continue can be expected")
	default:
		return r
	}
	return nil
}

// soundNames refuses what the parser lets through: a name with a space, which a
// proxy may have read as another header.
func soundNames(h http.Header) bool {
	for name := range h {
		if !httpguts.ValidHeaderFieldName(name) {
			return false
		}
	}
	return true
}

func expectsContinue(r *http.Request) bool {
	values := r.Header["Expect"]
	return len(values) > 0 && strings.EqualFold(values[0], "100-continue")
}

// refuse answers what no handler will see. Nothing of the request is repeated.
func (c *conn) refuse(status int, why string) {
	text := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n",
		status, http.StatusText(status), len(why)+1, why)
	if c.socket.write(text, nil, nil) == nil {
		c.linger()
	}
}

// linger comes before closing a connection on which more may be arriving. It
// waits for the client to close, and takes only a little more from it.
func (c *conn) linger() {
	if half, ok := c.socket.conn.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		return
	}
	c.socket.allowAll(lingerFor, maxSkipped)
	if _, err := io.Copy(io.Discard, &c.socket); errors.Is(err, errTooLong) {
		_ = wake.Sleep(c.server.closing, lingerFor) // A server that closes waits for no one.
	}
}

// answer serves one request, and reports whether another may follow.
func (c *conn) answer(r *http.Request) (again bool) {
	c.busy.Store(true)
	w := c.newReply(r)
	c.run(w)
	if c.hijacked || w.finish() != nil {
		return false
	}
	// A last reply has not waited for the body.
	if !w.body.takeBack(true) {
		c.linger()
		return false
	}
	c.watcher.reclaim()
	// In this order, so that Close misses no connection.
	c.busy.Store(false)
	return !w.last && c.server.closing.Err() == nil
}

func (c *conn) run(w *Reply) {
	defer c.watcher.giveUp()
	c.handler(w, &w.request)
}
