package s3api

import (
	"sync/atomic"

	"github.com/tarn-store/tarn/internal/refusal"
)

// budget bounds something in flight. It refuses at once and never queues: SDKs
// back off on SlowDown, while a queue would only hide the overload.
type budget struct {
	what string
	size int64
	used atomic.Int64
}

func (b *budget) take(n int64) error {
	if b.used.Add(n) > b.size {
		b.used.Add(-n)
		return refusal.New(refusal.SlowDown, "Please reduce your request rate: this node has too many %s in flight.", b.what)
	}
	return nil
}

func (b *budget) give(n int64) { b.used.Add(-n) }

// reserve accounts for memory that the call holds until it ends.
func (c *call) reserve(bytes int64) error {
	if err := c.h.buffered.take(bytes); err != nil {
		return err
	}
	c.reserved += bytes
	return nil
}

// reserveUnauthorized is reserve for memory that anyone can make the call take.
// A stranger's also counts against the share of all strangers.
func (c *call) reserveUnauthorized(bytes int64) error {
	if c.actor.Account == "" {
		if err := c.h.anonymous.take(bytes); err != nil {
			return err
		}
		c.reservedAnonymous += bytes
	}
	return c.reserve(bytes)
}

func (c *call) release() {
	if c.reserved > 0 {
		c.h.buffered.give(c.reserved)
	}
	if c.reservedAnonymous > 0 {
		c.h.anonymous.give(c.reservedAnonymous)
	}
}
