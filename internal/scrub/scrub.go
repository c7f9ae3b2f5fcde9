// Package scrub has every node of a site verify its bodies at once, and gathers
// what they find. A node that cannot be asked is reported, and never taken for sound.
package scrub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/blobsync"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/transport"
)

const (
	path          = "/scrub"
	progressEvery = 200 * time.Millisecond
)

// Service scrubs the site, and this node for the others.
type Service struct {
	blobs *blobsync.Service
	net   *transport.Transport
	nodes *site.Directory
}

// New returns a service that answers the other nodes from now on.
func New(blobs *blobsync.Service, net *transport.Transport, nodes *site.Directory) *Service {
	s := &Service{blobs, net, nodes}
	net.HandleHTTP("POST "+path, http.HandlerFunc(s.serve))
	return s
}

// line is one of a node's answer: progress, and at last the result.
type line struct {
	Bytes  int64             `json:"bytes"`
	Result *client.NodeScrub `json:"result,omitempty"`
}

// Site scrubs every node. It tells progress how many bytes have been verified.
func (s *Service) Site(ctx context.Context, progress func(bytes int64)) client.ScrubReport {
	nodes := slices.SortedFunc(slices.Values(s.nodes.All()), func(a, b site.Node) int { return cmp.Compare(a.Name, b.Name) })
	report := client.ScrubReport{Nodes: make([]client.NodeScrub, len(nodes))}
	var mu sync.Mutex
	var total int64
	var scrubbing sync.WaitGroup
	for i, node := range nodes {
		scrubbing.Go(func() {
			var counted int64
			count := func(bytes int64) {
				mu.Lock()
				defer mu.Unlock()
				total, counted = total+bytes-counted, bytes
				progress(total)
			}
			result := &report.Nodes[i]
			if node.ID == s.net.Self() {
				*result = s.here(ctx, count)
			} else if err := s.ask(ctx, node, count, result); err != nil {
				result.Error = "it did not answer: " + err.Error()
			}
			result.Node = node.Name
		})
	}
	scrubbing.Wait()
	for _, n := range report.Nodes {
		report.Bodies += n.Bodies
		report.Bytes += n.Bytes
		report.Damaged += n.Damaged
		report.Repaired += n.Repaired
	}
	return report
}

func (s *Service) here(ctx context.Context, progress func(bytes int64)) client.NodeScrub {
	var told time.Time
	found, err := s.blobs.Scrub(ctx, func(p blobsync.ScrubProgress) {
		if time.Since(told) >= progressEvery {
			told = time.Now()
			progress(p.Bytes)
		}
	})
	result := client.NodeScrub{ScrubTotals: client.ScrubTotals{Bodies: found.Bodies, Bytes: found.Bytes, Damaged: found.Damaged, Repaired: found.Repaired}}
	for _, d := range found.Damage {
		result.Damage = append(result.Damage, client.Damage{Group: d.Group, Body: d.Body.ID.String(), Problem: d.Problem, Unrepaired: d.Unrepaired})
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result
}

func (s *Service) serve(w http.ResponseWriter, r *http.Request) {
	// If the caller has gone, the request's context ends the scrub.
	send := func(l line) { _ = errors.Join(json.NewEncoder(w).Encode(l), http.NewResponseController(w).Flush()) }
	result := s.here(r.Context(), func(bytes int64) { send(line{Bytes: bytes}) })
	send(line{result.Bytes, &result})
}

func (s *Service) ask(ctx context.Context, node site.Node, progress func(bytes int64), result *client.NodeScrub) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.net.URL(node.ID, path), nil)
	if err != nil {
		return err
	}
	resp, err := s.net.Client().Do(req)
	if err != nil {
		return cmp.Or(errors.Unwrap(err), err) // The URL means nothing to an operator.
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	for lines := json.NewDecoder(resp.Body); ; {
		var l line
		if err := lines.Decode(&l); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		if progress(l.Bytes); l.Result != nil {
			*result = *l.Result
			return nil
		}
	}
}
