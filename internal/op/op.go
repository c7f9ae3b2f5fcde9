// Package op has the requests that a group serves and its replies, in a form
// that one node can forward to another.
package op

import (
	"context"
	"errors"
	"io"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/refusal"
)

// Doer serves requests from any node of a site. Its errors are refusals, except
// for faults of the server. Every answer is linearizable, Authorize's aside.
type Doer interface {
	Do(ctx context.Context, req *Request) (*Reply, error)
}

// Bodies moves content in and out of the group that holds a bucket.
type Bodies interface {
	// Stage stores exactly size bytes, or up to the end of r if size is
	// negative. It reads r to io.EOF, so that r can refuse at the end, and
	// returns r's error unchanged.
	Stage(ctx context.Context, bucket string, r io.Reader, size int64) (*Staged, error)
	// Clone stages the content of a stored body again, without copying a blob
	// where it can be linked.
	Clone(ctx context.Context, fromBucket string, body *change.Body, toBucket string) (*Staged, error)
	// Discard frees what was staged for a write that certainly did not happen.
	Discard(bucket string, staged ...*Staged)
	// Read writes length bytes of a body from offset, each verified beforehand.
	Read(ctx context.Context, w io.Writer, bucket string, body *change.Body, offset, length int64) error
}

// Server returns the caller for the server's own work.
func Server() *Caller {
	return &Caller{Server: true, Actor: &change.Actor{Account: change.RootAccount}}
}

// Account returns the caller's account, or "" if it is anonymous.
func (c *Caller) Account() string { return c.GetActor().GetAccount() }

// IsRoot reports whether the caller is the server, or root with a key that
// nothing narrows.
func (c *Caller) IsRoot() bool {
	return c.GetServer() || c.Account() == change.RootAccount && c.Scope == nil
}

// IsRead reports whether any replica can serve the request.
func (r *Request) IsRead() bool {
	switch r.Op.(type) {
	case *Request_Authorize, *Request_HeadBucket, *Request_ListBuckets, *Request_Stat, *Request_List,
		*Request_ListVersions, *Request_ListUploads, *Request_ListParts, *Request_ReadBody, *Request_FindBody, *Request_Scan:
		return true
	default:
		return false
	}
}

// Staged returns the bodies that the request introduces.
func (r *Request) Staged() []*Staged {
	switch o := r.Op.(type) {
	case *Request_Put:
		return o.Put.Staged
	case *Request_Merge:
		return o.Merge.Staged
	case *Request_PutPart:
		if o.PutPart.Staged != nil {
			return []*Staged{o.PutPart.Staged}
		}
	}
	return nil
}

// RefusalOf returns the wire form of an error.
func RefusalOf(err error) *Refusal {
	if err == nil {
		return nil
	}
	e, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		e = &refusal.Error{Code: refusal.InternalError, Message: err.Error()}
	}
	return &Refusal{Code: string(e.Code), Message: []byte(e.Message), DeleteMarker: e.DeleteMarker, VersionId: e.VersionID}
}

// Err returns the refusal as an error, or nil if there is none.
func (r *Refusal) Err() error {
	if r == nil {
		return nil
	}
	return &refusal.Error{Code: refusal.Code(r.Code), Message: string(r.Message), DeleteMarker: r.DeleteMarker, VersionID: r.VersionId}
}

// ReadObject writes length bytes of an object's content from offset.
func ReadObject(ctx context.Context, from Bodies, w io.Writer, bucket string, o *change.Object, offset, length int64) error {
	for _, p := range o.Parts {
		if n := min(p.Body.Size-offset, length); n > 0 {
			if err := from.Read(ctx, w, bucket, p.Body, offset, n); err != nil {
				return err
			}
			length -= n
		}
		offset = max(offset-p.Body.Size, 0)
	}
	return nil
}
