package feed

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/tarn-store/tarn/internal/wake"
)

const (
	firstDelay = 50 * time.Millisecond
	lastDelay  = 5 * time.Second
)

// Backoff spaces out attempts that fail. The zero value is ready, and starts over.
type Backoff struct{ ceiling time.Duration }

// Next returns the next pause. Pauses double up to five seconds, with jitter.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, firstDelay), lastDelay)
	return b.ceiling/2 + rand.N(b.ceiling/2)
}

// Wait pauses for Next, or until the context ends.
func (b *Backoff) Wait(ctx context.Context) error { return wake.Sleep(ctx, b.Next()) }
