package http1

import (
	"errors"
	"math"
	"net"
	"time"
)

// writeStep is the most that is written under one deadline, so that a slow
// client is not taken for a stalled one.
const writeStep = 256 << 10

var errTooLong = errors.New("more came than was allowed")

// socket is a connection whose reads and writes each have a deadline.
type socket struct {
	conn   net.Conn
	secure bool

	// patience is for each read, or if once is set, for all reads together. At
	// zero, reads leave the deadline alone.
	patience time.Duration
	once     bool
	// room is how much more may be read.
	room    int64
	readErr error
	readBy  time.Time

	stall   time.Duration
	writeBy time.Time
	parts   [3][]byte
	vector  net.Buffers
}

// allowEach gives each read from now on that long.
func (s *socket) allowEach(patience time.Duration) {
	s.patience, s.once, s.room = patience, false, math.MaxInt64
}

// allowAll bounds the bytes and the time of all reads from now on.
func (s *socket) allowAll(patience time.Duration, bytes int) {
	s.patience, s.once, s.room = patience, true, int64(bytes)
}

// setReadDeadline holds until the next allowEach or allowAll.
func (s *socket) setReadDeadline(at time.Time) {
	s.allowEach(0)
	s.readBy = at
	_ = s.conn.SetReadDeadline(at) // It fails only if the read will.
}

// renew moves a deadline to patience from now, unless it is within an eighth of
// that already, which spares most small requests any work on timers.
func renew(deadline *time.Time, patience time.Duration) (moved bool) {
	if left := time.Until(*deadline); patience-patience/8 <= left && left <= patience {
		return false
	}
	*deadline = time.Now().Add(patience)
	return true
}

func (s *socket) Read(p []byte) (n int, err error) {
	if s.room <= 0 {
		s.readErr = errTooLong
		return 0, s.readErr
	}
	if s.patience > 0 && renew(&s.readBy, s.patience) {
		_ = s.conn.SetReadDeadline(s.readBy) // It fails only if the read will.
	}
	if s.once {
		s.patience = 0
	}
	n, s.readErr = s.conn.Read(p[:min(int64(len(p)), s.room)])
	s.room -= int64(n)
	return n, s.readErr
}

// write sends the three in order, with one system call if it can.
func (s *socket) write(before, content, after []byte) error {
	for ; len(content) > writeStep; before, content = nil, content[writeStep:] {
		if err := s.write(before, content[:writeStep], nil); err != nil {
			return err
		}
	}
	s.vector = s.parts[:0]
	for _, part := range [...][]byte{before, content, after} {
		if len(part) > 0 {
			s.vector = append(s.vector, part)
		}
	}
	if len(s.vector) == 0 {
		return nil
	}
	if renew(&s.writeBy, s.stall) {
		_ = s.conn.SetWriteDeadline(s.writeBy) // It fails only if the write will.
	}
	_, err := s.vector.WriteTo(s.conn)
	clear(s.parts[:])
	if s.secure {
		// A read may have to answer a change of keys, at any time.
		s.clearWriteDeadline()
	}
	return err
}

func (s *socket) clearWriteDeadline() {
	s.writeBy = time.Time{}
	_ = s.conn.SetWriteDeadline(s.writeBy) // It fails only if a write will.
}
