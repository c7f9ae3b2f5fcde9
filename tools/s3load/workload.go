package main

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// workload names and fills the objects of one run. Object n has a scattered key
// and an incompressible body, both derived from n, so any read can be checked.
type workload struct {
	bucket, prefix string
	size           int
	noise          []byte
}

const noiseSlack = 64 << 20

func newWorkload(bucket, prefix string, size int) *workload {
	noise := make([]byte, size+noiseSlack)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	return &workload{bucket, prefix, size, noise}
}

func scatter(n int) uint64 { return uint64(n+1) * 0x9e3779b97f4a7c15 }

func (w *workload) folder(n int) string { return fmt.Sprintf("%s/%02x/", w.prefix, scatter(n)>>58) }

func (w *workload) key(n int) string { return fmt.Sprintf("%s%016x", w.folder(n), scatter(n)) }

func (w *workload) path(n int) string { return "/" + w.bucket + "/" + w.key(n) }

func (w *workload) body(n int) []byte {
	return w.noise[scatter(n)>>20%noiseSlack:][:w.size]
}

func (w *workload) put(c *client, n int) error {
	_, err := c.do("PUT", w.path(n), "", w.body(n))
	return err
}

func (w *workload) get(c *client, n int) error {
	got, err := c.do("GET", w.path(n), "", nil)
	if err == nil && !bytes.Equal(got, w.body(n)) {
		return fmt.Errorf("GET %s: wrong content", w.path(n))
	}
	return err
}

func (w *workload) remove(c *client, n int) error {
	_, err := c.do("DELETE", w.path(n), "", nil)
	return err
}

// list pages through a prefix and returns the number of keys.
func (w *workload) list(c *client, prefix string) (int, error) {
	keys, resume := 0, ""
	for {
		reply, err := c.do("GET", "/"+w.bucket, resume+"list-type=2&prefix="+url.QueryEscape(prefix), nil)
		if err != nil {
			return keys, err
		}
		keys += bytes.Count(reply, []byte("<Key>"))
		at := bytes.Index(reply, []byte("<NextContinuationToken>"))
		if at < 0 || !bytes.Contains(reply, []byte("<IsTruncated>true")) {
			return keys, nil
		}
		var token string
		if err := xml.Unmarshal(reply[at:], &token); err != nil {
			return keys, err
		}
		resume = "continuation-token=" + url.QueryEscape(token) + "&"
	}
}

// phase is the outcome of running one operation from many connections.
type phase struct {
	latencies []time.Duration // sorted
	elapsed   time.Duration
}

// drive calls op(0), op(1), ... across the clients until count calls were made
// or limit has passed. A client stops at its first error.
func drive(clients []*client, count int, limit time.Duration, op func(*client, int) error) (phase, error) {
	var (
		next      atomic.Int64
		wg        sync.WaitGroup
		latencies = make([][]time.Duration, len(clients))
		errs      = make([]error, len(clients))
		start     = time.Now()
	)
	for i, c := range clients {
		wg.Go(func() {
			for errs[i] == nil && time.Since(start) < limit {
				n := int(next.Add(1)) - 1
				if n >= count {
					return
				}
				began := time.Now()
				errs[i] = op(c, n)
				latencies[i] = append(latencies[i], time.Since(began))
			}
		})
	}
	wg.Wait()
	p := phase{slices.Concat(latencies...), time.Since(start)}
	slices.Sort(p.latencies)
	if len(p.latencies) == 0 {
		return p, errors.New("no request was made")
	}
	for _, err := range errs {
		if err != nil {
			return p, err
		}
	}
	return p, nil
}

// quantile returns the q-quantile of sorted durations in milliseconds.
func quantile(sorted []time.Duration, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return float64(sorted[int(q*float64(len(sorted)-1))].Microseconds()) / 1000
}
