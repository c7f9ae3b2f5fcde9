package retention

import (
	"context"
	"io"

	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/units"
)

// recheckEvery is how much of an upload is stored between looks at the disk.
const recheckEvery = 4 * units.MiB

// Guard stops a large upload when the disk runs out of room. Room is asked at
// its start, but uploads that each fit may not fit together.
func (s *Space) Guard(bodies op.Bodies) op.Bodies { return guarded{bodies, s} }

type guarded struct {
	op.Bodies
	space *Space
}

func (g guarded) Stage(ctx context.Context, bucket string, r io.Reader, size int64) (*op.Staged, error) {
	if size < 0 || size > recheckEvery {
		r = &rechecking{r: r, space: g.space}
	}
	return g.Bodies.Stage(ctx, bucket, r, size)
}

type rechecking struct {
	r         io.Reader
	space     *Space
	unchecked int64
}

func (c *rechecking) Read(p []byte) (int, error) {
	if c.unchecked >= recheckEvery {
		if err := c.space.room(c.unchecked, 0); err != nil {
			return 0, err
		}
		c.unchecked = 0
	}
	n, err := c.r.Read(p)
	c.unchecked += int64(n)
	return n, err
}
