// Package cork lets a reply leave in one system call.
//
// net/http buffers 4 KiB, so it sends a longer reply as two writes, and wakes the
// client twice. A corked connection holds the first write back and sends it with
// the second. It holds only bytes that are certain to be followed by more, so
// nothing depends on how net/http buffers, and nothing needs flushing.
package cork

import (
	"context"
	"net"
	"sync"
)

// maxHeld bounds the bytes that are copied in order to save a write.
const maxHeld = 4 << 10

// Listener returns a listener whose TCP connections can be corked.
func Listener(l net.Listener) net.Listener {
	return &listener{Listener: l, buffers: sync.Pool{New: func() any { return new([maxHeld]byte) }}}
}

type listener struct {
	net.Listener
	buffers sync.Pool
}

func (l *listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if tcp, ok := c.(*net.TCPConn); ok {
		return &conn{Conn: tcp, tcp: tcp, buffers: &l.buffers}, nil
	}
	return c, err
}

type connKey struct{}

// Context is for http.Server.ConnContext. A connection under TLS is left as it is.
func Context(ctx context.Context, c net.Conn) context.Context {
	if corkable, ok := c.(*conn); ok {
		return context.WithValue(ctx, connKey{}, corkable)
	}
	return ctx
}

// Expect says that an HTTP/1 handler is about to write a header and all of a body
// of that many bytes, without waiting for anything in between.
func Expect(ctx context.Context, bodyBytes int) {
	if c, ok := ctx.Value(connKey{}).(*conn); ok {
		c.expected = bodyBytes
	}
}

// conn hides the other ways to write to a TCP connection, which would overtake
// what is held.
type conn struct {
	net.Conn
	tcp     *net.TCPConn
	buffers *sync.Pool

	expected int
	held     []byte
	pair     [2][]byte
	vector   net.Buffers
}

func (c *conn) Write(p []byte) (int, error) {
	if c.expected == 0 && c.held == nil {
		return c.tcp.Write(p)
	}
	expected, held := c.expected, c.held
	c.expected, c.held = 0, nil
	if held == nil {
		// With its header, the reply is longer than its body.
		if len(p) > min(expected, maxHeld) {
			return c.tcp.Write(p)
		}
		c.held = append(c.buffers.Get().(*[maxHeld]byte)[:0], p...)
		return len(p), nil
	}
	c.pair = [2][]byte{held, p}
	c.vector = c.pair[:]
	n, err := c.vector.WriteTo(c.tcp)
	c.pair = [2][]byte{}
	c.buffers.Put((*[maxHeld]byte)(held[:maxHeld]))
	return max(int(n)-len(held), 0), err
}

// CloseWrite lets net/http end a refusal gently while a body is still arriving.
func (c *conn) CloseWrite() error { return c.tcp.CloseWrite() }
