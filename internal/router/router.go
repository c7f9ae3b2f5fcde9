// Package router gets a request to its group: a read to any replica, this
// node's if it can, and a write to the leader.
//
// It rides out an election by trying again, but repeats a write only if that
// certainly was not appended. Otherwise the caller is told that the outcome is
// unknown. A group without a majority is answered for within seconds.
package router

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/blobsync"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/state"
	"github.com/tarn-store/tarn/internal/store"
	"github.com/tarn-store/tarn/internal/transport"
)

const (
	methodDo = "router/do"
	// patience is how long a group may be without a leader before requests are refused.
	patience   = 3 * time.Second
	retryPause = 10 * time.Millisecond
	// elsewhere is a node's answer to a request that it did not act on.
	elsewhere refusal.Code = "Elsewhere"
)

// Config is what a router needs.
type Config struct {
	Site      site.Site
	Host      *replica.Host
	Store     *store.Store
	Blobs     *blobsync.Service
	Transport *transport.Transport
	Locator   *Locator
	// Room refuses a blob of that size if this node's disk is too full.
	Room func(bytes int64) error
	Now  func() time.Time
}

// Router implements op.Doer and op.Bodies.
type Router struct {
	cfg        Config
	dataGroups []string

	mu      sync.Mutex
	outages map[string]outage
}

// outage is a run of attempts that found no one to serve a group.
type outage struct{ since, latest time.Time }

// New returns a router, which serves the other nodes from now on.
func New(cfg Config) *Router {
	r := &Router{cfg: cfg, dataGroups: ids.DataGroups(cfg.Site.Groups), outages: map[string]outage{}}
	cfg.Transport.Handle(methodDo, r.serveForwarded)
	return r
}

func (r *Router) groupOf(bucket string) string {
	return r.dataGroups[ids.GroupIndex(bucket, len(r.dataGroups))]
}

func (r *Router) target(req *op.Request) string {
	if req.Group != "" {
		return req.Group
	}
	return r.groupOf(req.Bucket)
}

// Do implements op.Doer. A ListBuckets that names no group asks them all.
func (r *Router) Do(ctx context.Context, req *op.Request) (*op.Reply, error) {
	if req.GetListBuckets() != nil && req.Group == "" {
		return r.listBuckets(ctx, req)
	}
	name := r.target(req)
	reply, err := r.local(ctx, name, req)
	for refusal.CodeOf(err) == elsewhere {
		changed := r.cfg.Host.Changed()
		if reply, err = r.forward(ctx, name, req); refusal.CodeOf(err) != elsewhere {
			break
		}
		if err := r.pause(ctx, name, changed); err != nil {
			return nil, err
		}
		reply, err = r.local(ctx, name, req)
	}
	return reply, err
}

func notHere() error { return &refusal.Error{Code: elsewhere} }

// local serves a request from this node's replica, if that can.
func (r *Router) local(ctx context.Context, name string, req *op.Request) (*op.Reply, error) {
	g := r.cfg.Host.Get(name)
	if g == nil || req.IsRead() && !following(g.Status()) {
		return nil, notHere()
	}
	reply, err := r.cfg.Store.Do(ctx, g, req)
	switch {
	case err == nil:
		return reply, nil
	case errors.Is(err, group.ErrNotLeader), errors.Is(err, group.ErrStopped), errors.Is(err, state.ErrClosed):
		return nil, notHere()
	case errors.Is(err, group.ErrNoQuorum):
		r.noteOutage(name, time.Now().Add(-patience))
		return nil, notHere()
	case errors.Is(err, group.ErrBusy):
		return nil, refusal.New(refusal.SlowDown, "%v", err)
	case errors.Is(err, group.ErrUnknown):
		return nil, refusal.New(refusal.OutcomeUnknown, "%s: %v, so it may or may not have happened", name, err)
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return nil, refusal.New(refusal.ServiceUnavailable, "the request was given up: %v", err)
	default:
		return nil, err
	}
}

// following reports whether a replica hears from a leader that counts it a member.
func following(s group.Status) bool {
	return s.Leader != 0 && (s.Members.Votes(s.Self) || slices.Contains(s.Members.Learners, s.Self))
}

func (r *Router) forward(ctx context.Context, name string, req *op.Request) (*op.Reply, error) {
	leader, ok := r.cfg.Locator.Leader(ctx, name)
	if !ok || leader == r.cfg.Transport.Self() {
		return nil, notHere()
	}
	encoded, err := req.MarshalVT()
	if err != nil {
		return nil, err
	}
	reply := new(op.Reply)
	if encoded, err = r.cfg.Transport.Call(ctx, leader, methodDo, encoded); err == nil {
		err = reply.UnmarshalVTUnsafe(encoded)
	}
	switch {
	case err == nil && reply.Refusal == nil:
		return reply, nil
	case err == nil && reply.Refusal.Code != string(elsewhere):
		return nil, reply.Refusal.Err()
	}
	r.cfg.Locator.Doubt(name)
	if err == nil || req.IsRead() || errors.Is(err, transport.ErrNotSent) {
		return nil, notHere()
	}
	return nil, refusal.New(refusal.OutcomeUnknown, "the leader of %s did not answer, so the write may or may not have happened", name)
}

// serveForwarded never forwards again, so a request cannot go round.
func (r *Router) serveForwarded(ctx context.Context, _ ids.Node, encoded []byte) ([]byte, error) {
	req := new(op.Request)
	if err := req.UnmarshalVTUnsafe(encoded); err != nil {
		return nil, err
	}
	reply, err := r.local(ctx, r.target(req), req)
	if err != nil {
		reply = &op.Reply{Refusal: op.RefusalOf(err)}
	}
	return reply.MarshalVT()
}

// pause waits before another attempt, or refuses if the outage has lasted too
// long. All requests share the one wait, so that they do not pile up.
func (r *Router) pause(ctx context.Context, name string, changed <-chan struct{}) error {
	if time.Since(r.noteOutage(name, time.Now())) < patience {
		timer := time.NewTimer(retryPause)
		defer timer.Stop()
		select {
		case <-changed:
			return nil
		case <-timer.C:
			return nil
		case <-ctx.Done():
		}
	}
	return refusal.New(refusal.ServiceUnavailable, "%s has no leader that this node can reach: a majority of its voters must be up (see tarn status)", name)
}

// noteOutage records that a group has not been served since a time, and returns
// when its outage began.
func (r *Router) noteOutage(name string, since time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	o, now := r.outages[name], time.Now()
	if now.Sub(o.latest) > patience/6 || since.Before(o.since) {
		o.since = since
	}
	o.latest = now
	r.outages[name] = o
	return o.since
}

func (r *Router) listBuckets(ctx context.Context, req *op.Request) (*op.Reply, error) {
	all := new(op.Reply)
	for _, name := range r.dataGroups {
		reply, err := r.Do(ctx, &op.Request{Caller: req.Caller, Action: req.Action, Group: name, Op: req.Op})
		if err != nil {
			return nil, err
		}
		all.Buckets = append(all.Buckets, reply.Buckets...)
	}
	slices.SortFunc(all.Buckets, func(a, b *op.BucketInfo) int { return strings.Compare(a.Bucket.Name, b.Bucket.Name) })
	return all, nil
}

// Ready returns why some group cannot be served through this node, or nil.
func (r *Router) Ready(ctx context.Context) error {
	for _, name := range append([]string{ids.SystemGroup}, r.dataGroups...) {
		// Any read goes through a barrier, which needs a leader with a majority.
		_, err := r.Do(ctx, &op.Request{Caller: op.Server(), Group: name, Op: &op.Request_ReadBody{ReadBody: &op.ReadBody{}}})
		if err != nil {
			return err
		}
	}
	return nil
}
