package httpd

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// writeChunk is the most that is written under one deadline, so that a slow
// client is not taken for a stalled one.
const writeChunk = 256 << 10

// exchange is one request and its reply, in one allocation. It counts what
// passes, and moves the connection's deadlines along while anything does.
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	server  *Server
	api     api
	// request is a copy: net/http looks at the original's body to see whether it
	// has to send "100 Continue".
	request http.Request
	body    body
	start   time.Time
	// pushed is how long after start the write deadline was last set, or negative.
	pushed time.Duration

	status     int
	sent       int64
	finished   bool // the handler returned, rather than panicked
	stopStream func() bool
}

func (s *Server) begin(api api, w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{ResponseWriter: w, control: http.NewResponseController(w), server: s, api: api, request: *r, start: time.Now(), pushed: -s.stall}
	if len(s.config.TrustedProxies) > 0 {
		believeProxy(&x.request, s.config.TrustedProxies)
	}
	if r.Body != http.NoBody {
		x.body.ReadCloser, x.body.exchange = r.Body, x
		x.request.Body = &x.body
		// Even if the handler reads nothing, net/http does, to reuse the connection.
		x.body.push()
	}
	return x
}

func (x *exchange) end() {
	if x.stopStream != nil {
		x.stopStream()
	}
	elapsed := x.push() // For what is still buffered.
	if x.status == 0 && x.finished {
		x.status = http.StatusOK
	} else if x.status == 0 {
		x.status = http.StatusInternalServerError
	}
	x.server.metrics.observe(x, elapsed)
	if x.server.accessLog != nil {
		x.server.accessLog.record(x, elapsed)
	}
}

// push renews the write deadline, unless it is still fresh.
func (x *exchange) push() (elapsed time.Duration) {
	elapsed = time.Since(x.start)
	if stall := x.server.stall; elapsed-x.pushed > stall/8 {
		x.pushed = elapsed
		_ = x.control.SetWriteDeadline(x.start.Add(elapsed + stall)) // Fails only if the write will.
	}
	return elapsed
}

func (x *exchange) WriteHeader(status int) {
	if x.status == 0 && status >= http.StatusOK {
		x.status = status
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) Write(p []byte) (total int, err error) {
	if x.status == 0 {
		x.status = http.StatusOK
	}
	for {
		x.push()
		n, err := x.ResponseWriter.Write(p[total:min(len(p), total+writeChunk)])
		total += n
		x.sent += int64(n)
		if err != nil || total == len(p) {
			return total, err
		}
	}
}

// FlushError takes a reply that is flushed for a stream, which may never end by
// itself, so its context ends when the server drains.
func (x *exchange) FlushError() error {
	if x.stopStream == nil {
		x.stopStream = hangUpAfter(x.server.draining, &x.request)
	}
	x.push()
	return x.control.Flush()
}

func (x *exchange) Flush() { _ = x.FlushError() }

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// body is a request's body. It may be read by another goroutine than the handler's.
type body struct {
	io.ReadCloser
	exchange *exchange
	received atomic.Int64
	ended    bool
}

func (b *body) Read(p []byte) (int, error) {
	// After the end, net/http reads on to notice a hang-up, and would take a
	// deadline for one.
	if !b.ended {
		b.push()
	}
	n, err := b.ReadCloser.Read(p)
	b.received.Add(int64(n))
	b.ended = b.ended || err != nil
	return n, err
}

func (b *body) push() {
	_ = b.exchange.control.SetReadDeadline(time.Now().Add(b.exchange.server.stall)) // Fails only if the read will.
}
