package importer

import (
	"context"
	"fmt"
	"time"

	"github.com/tarn-store/tarn/internal/op"
)

const pageEntries = 1000

// target is the bucket at this site.
type target struct {
	Config
	caller *op.Caller
	bucket string
}

// once makes a request that must not be repeated blindly.
func (t target) once(ctx context.Context, req *op.Request) (*op.Reply, error) {
	req.Caller, req.Bucket = t.caller, t.bucket
	return t.Doer.Do(ctx, req)
}

func (t target) do(ctx context.Context, req *op.Request) (*op.Reply, error) {
	return retry(ctx, func() (*op.Reply, error) { return t.once(ctx, req) })
}

func (t target) list(ctx context.Context, list *op.List, afterVersion string) (*op.Page, error) {
	reply, err := t.do(ctx, &op.Request{Op: &op.Request_ListVersions{ListVersions: &op.ListVersions{List: list, AfterVersion: afterVersion}}})
	return reply.GetPage(), err
}

// versions returns those of one key, newest first.
func (t target) versions(ctx context.Context, key string) (all []version, err error) {
	list, after := &op.List{Prefix: key, Limit: 4}, ""
	for len(all) <= maxVersions {
		page, err := t.list(ctx, list, after)
		if err != nil {
			return nil, err
		}
		for _, e := range page.Entries {
			if e.Key != key {
				return all, nil
			}
			all = append(all, version{key: key, id: e.VersionId, etag: e.Etag, size: e.Size, modified: time.Unix(0, e.Modified), marker: e.DeleteMarker})
		}
		if !page.Truncated {
			return all, nil
		}
		list, after = &op.List{Prefix: key, After: key, Limit: min(8*list.Limit, pageEntries)}, page.NextId
	}
	return nil, fmt.Errorf("it has over %d versions here", maxVersions)
}

// keyCursor walks the keys that have any version here.
type keyCursor struct {
	target
	page  []*op.Entry
	last  string
	ended bool
}

// through gives visit the keys not yet passed that sort before limit, and passes
// limit itself. An empty limit is the end.
func (c *keyCursor) through(ctx context.Context, limit string, visit func(key string)) error {
	for {
		if len(c.page) == 0 && !c.ended {
			page, err := c.list(ctx, &op.List{After: c.last, Limit: pageEntries}, "")
			if err != nil {
				return err
			}
			c.page, c.ended = page.Entries, !page.Truncated
		}
		if len(c.page) == 0 || limit != "" && c.page[0].Key > limit {
			return nil
		}
		if key := c.page[0].Key; key != c.last {
			if c.last = key; key != limit {
				visit(key)
			}
		}
		c.page = c.page[1:]
	}
}
