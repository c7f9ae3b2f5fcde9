package s3api

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// call is one request on its way. It is a single allocation, and is not pooled,
// since the store may hold on to its caller after the client has gone.
type call struct {
	h   *Handler
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context

	bucket, key, versionID string
	hostBucket             string // the bucket, if the Host header named it
	query                  sigv4.Query
	// header is the request's, plus any x-amz-* from its query or form.
	header http.Header

	operation, action string
	signature         sigv4.Signature
	caller            op.Caller
	actor             change.Actor
	spareConditions   []change.Header
	// bucketCreated ties a write to the bucket that it was authorized in.
	bucketCreated int64

	reserved, reservedAnonymous int64

	replyHeader http.Header
	values      []string // backs the values of replyHeader
	valueSpace  [12]string

	start    time.Time
	status   int
	bytesOut int64
}

func (h *Handler) newCall(w http.ResponseWriter, r *http.Request) *call {
	c := &call{h: h, w: w, r: r, ctx: r.Context(), header: r.Header, replyHeader: w.Header(), start: h.cfg.Now()}
	c.values = c.valueSpace[:0]
	c.caller.Actor = &c.actor
	c.actor.RequestId = newRequestID()
	c.actor.UserAgent = []byte(truncate(c.get("User-Agent"), limit.UserAgentBytes))
	c.caller.Secure = r.TLS != nil
	if client, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		c.actor.SourceIp, c.actor.SourcePort = client.Addr().Unmap().WithZone("").String(), uint32(client.Port())
	}
	c.set("x-amz-request-id", c.actor.RequestId)
	return c
}

func newRequestID() string {
	var id [16]byte
	for i, n := 0, rand.Uint64(); i < len(id); i, n = i+1, n>>4 {
		id[i] = "0123456789ABCDEF"[n&15]
	}
	return string(id[:])
}

func truncate(s string, bytes int) string { return s[:min(len(s), bytes)] }

// get returns a request header by its canonical name.
func (c *call) get(name string) string {
	if values := c.header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// flag reads a header that is true, false or absent.
func (c *call) flag(name string) (bool, error) {
	text := c.get(name)
	if text == "" {
		return false, nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, refusal.New(refusal.InvalidArgument, "%s must be true or false.", name)
	}
	return on, nil
}

// number reads a count that defaults to absent when text is empty.
func number(name, text string, absent int64) (int64, error) {
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, refusal.New(refusal.InvalidArgument, "%s must be a whole number, from zero.", name)
	}
	return int64(n), nil
}

// request returns a request for the call's target and action, lacking its Op.
func (c *call) request() *op.Request {
	return &op.Request{
		Caller: &c.caller, Action: c.action, Bucket: c.bucket, Key: c.key, VersionId: c.versionID,
		ExpectedOwner: c.get("X-Amz-Expected-Bucket-Owner"), BucketCreated: c.bucketCreated,
	}
}

// do sends a request, and frees what it staged if it certainly failed.
func (c *call) do(req *op.Request) (*op.Reply, error) {
	reply, err := c.h.cfg.Store.Do(c.ctx, req)
	if err != nil && refusal.Certain(err) {
		if staged := req.Staged(); len(staged) > 0 {
			c.h.cfg.Bodies.Discard(req.Bucket, staged...)
		}
	}
	return reply, err
}

// authorize asks ahead of a body whether size bytes would be taken.
func (c *call) authorize(size int64) error {
	req := c.request()
	req.Op = &op.Request_Authorize{Authorize: &op.Authorize{Size: max(size, 0)}}
	reply, err := c.do(req)
	c.bucketCreated = reply.GetBucket().GetCreated()
	return err
}

// readBucket returns the bucket, if the caller is allowed the call's action on it.
func (c *call) readBucket() (*change.Bucket, error) {
	req := c.request()
	req.Op = &op.Request_HeadBucket{HeadBucket: &op.HeadBucket{}}
	reply, err := c.do(req)
	return reply.GetBucket(), err
}

// stat returns the object, if the caller is allowed the call's action on it.
func (c *call) stat(withData bool) (*op.Reply, error) {
	req := c.request()
	req.Op = &op.Request_Stat{Stat: &op.Stat{WithData: withData}}
	return c.do(req)
}
