// Package store is S3's semantics: a request and the state go in, and a change
// comes out. A request that is refused leaves no trace in the journal.
//
// A write is evaluated at the group's leader, under latches that are held until
// its entry's fate is known, and is appended only in the term that evaluated it.
// A read is served by any replica, behind a barrier. Either way the answer is
// linearizable. Errors that are no refusal come from the group or the disk.
package store

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/state"
)

// Group is the local replica of the group that a request is for.
type Group interface {
	Name() string
	State() *state.State
	Barrier(ctx context.Context) error
	Lead() (group.Lease, error)
	Confirm(ctx context.Context, lease group.Lease) error
	Commit(lease group.Lease, c *change.Change) (uint64, error)
}

// Config is what a store needs of its node.
type Config struct {
	Site *change.Site
	// Secure returns once staged blobs are synced on a majority of members.
	Secure func(ctx context.Context, group string, members group.Members, staged []*op.Staged) error
	// Room refuses a write that adds that many bytes if the disk is too full.
	Room func(bytes int64) error
	Now  func() time.Time
}

// Store serves all groups of one node.
type Store struct {
	cfg     Config
	route   []*change.Site
	judge   *access.Judge
	latches latches
	// lastStamp is the hybrid time that was last handed out.
	lastStamp atomic.Int64
}

// New returns a store.
func New(cfg Config) *Store {
	return &Store{cfg: cfg, route: []*change.Site{cfg.Site}, judge: access.NewJudge()}
}

// Do serves a request. It leaves the request as it is, so that it can be made
// again after group.ErrNotLeader.
func (s *Store) Do(ctx context.Context, g Group, req *op.Request) (*op.Reply, error) {
	switch {
	case req.GetAuthorize() != nil:
		// A stale "yes" only costs reading a body. A "no" is final.
		if reply, err := s.read(g, req); err == nil {
			return reply, nil
		}
	case !req.IsRead():
		return s.write(ctx, g, req)
	}
	if err := g.Barrier(ctx); err != nil {
		return nil, err
	}
	return s.read(g, req)
}

func (s *Store) read(g Group, req *op.Request) (*op.Reply, error) {
	t := s.begin(g, req)
	look := g.State().Read
	if t.bucket.HasHidden() || req.VersionId != "" || req.GetListVersions() != nil || req.GetListParts() != nil || req.GetScan() != nil || t.versioning() != change.Versioning_UNVERSIONED {
		// The answer may span rows that a concurrent write moves, after the
		// bucket's totals were read.
		look, t.unlatched = g.State().Snapshot, true
	}
	if err := look(func(v state.View) error { t.view = v; return t.query() }); err != nil {
		return nil, err
	}
	return &t.reply, nil
}

func (s *Store) write(ctx context.Context, g Group, req *op.Request) (*op.Reply, error) {
	lease, err := g.Lead()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(req.Staged(), func(b *op.Staged) bool { return b.Body.GetBlob() }) {
		if err := s.cfg.Secure(ctx, g.Name(), lease.Members, req.Staged()); err != nil {
			return nil, err
		}
		lease.Fixed = true
	}
	held := s.latches.acquire(latchesFor(g.Name(), req, lease.Fixed))
	defer s.latches.release(held)
	for {
		t := s.begin(g, req)
		refused := g.State().Read(func(v state.View) error { t.view = v; return t.evaluate() })
		if refused != nil || t.change.Type == change.Type_NO_TYPE {
			// This answer appends nothing, so nothing else shows that the state was current.
			if err := g.Confirm(ctx, lease); err != nil {
				return nil, err
			} else if refused != nil {
				return nil, refused
			}
			return &t.reply, nil
		}
		if t.reply.Txid, err = g.Commit(lease, t.change); err != nil {
			return nil, err
		} else if !t.unfinished {
			return &t.reply, nil
		}
	}
}

func (t *txn) query() error {
	switch o := t.req.Op.(type) {
	case *op.Request_Authorize:
		return t.authorize(o.Authorize)
	case *op.Request_HeadBucket:
		return t.headBucket()
	case *op.Request_ListBuckets:
		return t.listBuckets()
	case *op.Request_Stat:
		return t.stat(o.Stat)
	case *op.Request_List:
		return t.list(o.List, func() (*op.Page, error) { return t.view.List(t.req.Bucket, o.List) })
	case *op.Request_ListVersions:
		return t.list(o.ListVersions.List, func() (*op.Page, error) { return t.view.ListVersions(t.req.Bucket, o.ListVersions) })
	case *op.Request_ListUploads:
		return t.list(o.ListUploads.List, func() (*op.Page, error) { return t.view.ListUploads(t.req.Bucket, o.ListUploads) })
	case *op.Request_ListParts:
		return t.listParts(o.ListParts)
	case *op.Request_ReadBody:
		return t.readBody(o.ReadBody.Body)
	case *op.Request_Scan:
		return t.scan(o.Scan)
	case *op.Request_FindBody:
		return t.findBody(o.FindBody.Body)
	default:
		return unknownOp(t.req)
	}
}

func (t *txn) evaluate() error {
	t.change = &change.Change{Actor: t.req.Caller.GetActor(), Route: t.store.route, Bucket: t.req.Bucket}
	if t.req.Bucket != "" {
		t.change.BucketOwner = t.bucket.Record.Owner
	}
	switch o := t.req.Op.(type) {
	case *op.Request_MakeBucket:
		return t.makeBucket(o.MakeBucket)
	case *op.Request_RemoveBucket:
		return t.removeBucket()
	case *op.Request_Configure:
		return t.configure(o.Configure)
	case *op.Request_Put:
		return t.put(o.Put)
	case *op.Request_Delete:
		return t.delete(o.Delete)
	case *op.Request_Rename:
		return t.rename(o.Rename)
	case *op.Request_SetTags:
		return t.setTags(o.SetTags)
	case *op.Request_SetAcl:
		return t.setACL(o.SetAcl)
	case *op.Request_SetRetention:
		return t.setRetention(o.SetRetention)
	case *op.Request_SetLegalHold:
		return t.setLegalHold(o.SetLegalHold)
	case *op.Request_OpenUpload:
		return t.openUpload(o.OpenUpload)
	case *op.Request_PutPart:
		return t.putPart(o.PutPart)
	case *op.Request_CommitUpload:
		return t.commitUpload(o.CommitUpload)
	case *op.Request_AbortUpload:
		return t.abortUpload(o.AbortUpload)
	case *op.Request_Expire:
		return t.expire(o.Expire)
	case *op.Request_Rewind:
		return t.rewind(o.Rewind)
	case *op.Request_Merge:
		return t.merge(o.Merge)
	case *op.Request_PutKey:
		return t.putKey(o.PutKey)
	case *op.Request_RemoveKey:
		return t.removeKey(o.RemoveKey)
	case *op.Request_RaiseMarks:
		return t.raiseMarks(o.RaiseMarks)
	default:
		return unknownOp(t.req)
	}
}

func unknownOp(req *op.Request) error {
	return refusal.New(refusal.NotImplemented, "this node does not know the request %T: finish upgrading the site", req.Op)
}
