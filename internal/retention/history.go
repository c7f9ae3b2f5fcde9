package retention

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/replica"
)

// The calls between the cleaners of a site. Requests and replies are JSON.
const (
	methodClean    = "retention.clean"
	methodDescribe = "retention.describe"
	callTimeout    = time.Minute
)

// described is one replica's history.
type described struct {
	client.GroupHistory
	Leading bool
}

func (c *Cleaner) handleCalls() {
	c.cfg.Network.Handle(methodClean, func(ctx context.Context, _ ids.Node, request []byte) ([]byte, error) {
		var d demand
		if err := json.Unmarshal(request, &d); err != nil {
			return nil, err
		}
		c.pass(ctx, d)
		return nil, nil
	})
	c.cfg.Network.Handle(methodDescribe, func(ctx context.Context, _ ids.Node, _ []byte) ([]byte, error) {
		return json.Marshal(c.describeAll(ctx))
	})
}

// call returns the replies of the nodes that answer.
func (c *Cleaner) call(ctx context.Context, nodes []ids.Node, method string, request []byte) [][]byte {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var wg sync.WaitGroup
	replies := make([][]byte, len(nodes))
	for i, node := range nodes {
		wg.Go(func() {
			var err error
			if replies[i], err = c.cfg.Network.Call(ctx, node, method, request); err != nil {
				c.cfg.Logger.Debug("another node's cleaner did not answer", "node", node, "error", err)
			}
		})
	}
	wg.Wait()
	return replies
}

// ask has other nodes make a pass.
func (c *Cleaner) ask(ctx context.Context, nodes []ids.Node, d demand) {
	request, _ := json.Marshal(d) // Two integers always encode.
	c.call(ctx, nodes, methodClean, request)
}

// Drop gives up the history before a time, on every node that answers. It goes
// only as far as the newest image at or before that time, which for a group with
// no later change is a new one, and never past a cursor.
func (c *Cleaner) Drop(ctx context.Context, before time.Time) error {
	if before.After(c.cfg.Now().Add(time.Minute)) {
		return refusal.New(refusal.InvalidArgument, "%s is in the future: use now, or an earlier time", before.Format(time.RFC3339))
	}
	if before.Unix() <= 0 {
		return nil
	}
	// The second round lets followers reach the floors of the first.
	d := demand{Before: before.UnixNano()}
	for range 2 {
		c.pass(ctx, d)
		c.ask(ctx, c.cfg.Others(), d)
	}
	return ctx.Err()
}

// History describes every group's history, as its leader has it if that answers.
func (c *Cleaner) History(ctx context.Context) client.History {
	all := c.describeAll(ctx)
	for _, reply := range c.call(ctx, c.cfg.Others(), methodDescribe, nil) {
		var more []described
		if json.Unmarshal(reply, &more) == nil {
			all = append(all, more...)
		}
	}
	h := client.History{KeepSeconds: c.cfg.KeepHistory.Seconds()}
	for _, d := range all {
		i := slices.IndexFunc(h.Groups, func(g client.GroupHistory) bool { return g.Group == d.Group })
		if i < 0 {
			h.Groups = append(h.Groups, d.GroupHistory)
		} else if d.Leading {
			h.Groups[i] = d.GroupHistory
		}
	}
	slices.SortFunc(h.Groups, func(a, b client.GroupHistory) int { return cmp.Compare(a.Group, b.Group) })
	for _, g := range h.Groups {
		h.Bytes += bytesOf(g)
		if ids.IsDataGroup(g.Group) && g.Since.After(h.Since) {
			h.Since = g.Since
		}
	}
	return h
}

func (c *Cleaner) describeAll(ctx context.Context) []described {
	var all []described
	for _, r := range c.cfg.Replicas() {
		all = append(all, described{c.describe(ctx, r, demand{}), r.Status().Leading})
	}
	return all
}

func (c *Cleaner) measure(r *replica.Replica) client.GroupHistory {
	images := r.Images()
	h := client.GroupHistory{
		Group: r.Name(), FirstTxid: r.First(), LastTxid: r.Status().Applied, Images: len(images),
		ImageBytes: c.unsharedBytes(r, images), Problem: c.Problems()[r.Name()],
	}
	for _, s := range r.Segments() {
		h.EditsBytes += s.Size
	}
	var failed error
	if h.BodyBytes, failed = r.State().Droppable(math.MaxUint64, math.MaxInt64); failed != nil {
		h.Problem = failed.Error()
	}
	return h
}

func (c *Cleaner) describe(ctx context.Context, r *replica.Replica, d demand) client.GroupHistory {
	h := c.measure(r)
	a, err := c.readAgreed(ctx, r.Name())
	if err != nil {
		h.Problem = err.Error()
	} else {
		h.HeldBy = c.holderOf(r, c.situationOf(r, a, d))
	}
	// Going back starts from an image whose bodies are all there.
	if h.Floor = max(a.record.Value.Floor+1, h.FirstTxid) - 1; h.Floor > 0 {
		changed := r.State().Position().Time
		for _, info := range slices.Backward(r.Images()) {
			if info.Txid >= h.Floor {
				changed = info.Time
			}
		}
		if changed != 0 {
			h.Since = time.Unix(0, changed).UTC()
		}
	}
	return h
}

// holderOf names what keeps most of a replica's journal. New images come by
// themselves, so it is not the images if something else would keep half as much.
func (c *Cleaner) holderOf(r *replica.Replica, s situation) string {
	at := r.State().Position()
	now, then := decide(s), decide(s.withFreshImages(at.Txid, at.Time, c.cfg.Now().UnixNano()))
	if r.BytesAfter(then.floor) > r.BytesAfter(now.floor)/2 {
		return then.heldBy
	}
	return now.heldBy
}

func bytesOf(h client.GroupHistory) int64 { return h.EditsBytes + h.ImageBytes + h.BodyBytes }

// unsharedBytes returns the size of the files that some of these images have
// and the live state has not. An image that cannot be read counts for nothing.
func (c *Cleaner) unsharedBytes(r *replica.Replica, images []image.Info) (total int64) {
	live, err := c.cfg.FS.List(filepath.Join(c.cfg.Dir, r.Name(), replica.StateDir))
	if err != nil {
		return 0
	}
	counted := make(map[string]bool, len(live))
	for _, name := range live {
		counted[name] = true
	}
	for _, info := range images {
		manifest, _ := r.ImageManifest(info.Txid)
		for _, f := range manifest.Files {
			if f.Immutable() && !counted[f.Name] {
				counted[f.Name] = true
				total += f.Size
			}
		}
	}
	return total
}

// Bytes returns the size of the history on this node. Finding it reads a row for
// each body that only history keeps, so an answer is reused for long enough
// that asking often takes little of the node's time.
func (c *Cleaner) Bytes() int64 {
	c.size.Lock()
	defer c.size.Unlock()
	if began := time.Now(); !began.Before(c.size.until) {
		c.size.bytes = 0
		for _, r := range c.cfg.Replicas() {
			c.size.bytes += bytesOf(c.measure(r))
		}
		c.size.until = time.Now().Add(50 * time.Since(began))
	}
	return c.size.bytes
}
