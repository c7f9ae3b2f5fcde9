package s3api

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/s3api/s3xml"
)

// set sets a reply header under exactly that spelling. The names that the server
// looks for itself must be canonical.
func (c *call) set(name, value string) {
	c.values = append(c.values, value)
	n := len(c.values)
	c.replyHeader[name] = c.values[n-1 : n : n]
}

func (c *call) setInt(name string, n int64) { c.set(name, strconv.FormatInt(n, 10)) }

func (c *call) setETag(etag string) { c.set("ETag", `"`+etag+`"`) }

func httpTime(t time.Time) string { return t.UTC().Format(http.TimeFormat) }

// reply sends the status and headers. It returns nil, for a route to return.
func (c *call) reply(status int) error {
	c.status = status
	c.w.WriteHeader(status)
	return nil
}

// errClientGone is a failure to write the reply.
var errClientGone = errors.New("the client did not take the reply")

func (c *call) write(data []byte) error {
	n, err := c.w.Write(data)
	if c.bytesOut += int64(n); err != nil {
		return errClientGone
	}
	return nil
}

// send replies with content that is all at hand.
func (c *call) send(status int, data []byte) error {
	c.setInt("Content-Length", int64(len(data)))
	if err := c.reply(status); err != nil || c.r.Method == http.MethodHead {
		return err
	}
	return c.write(data)
}

// sendXML replies with the document that build writes, unless build fails.
func (c *call) sendXML(status int, build func(*s3xml.Writer) error) error {
	w := c.h.writers.Get().(*s3xml.Writer)
	defer func() {
		if cap(w.Bytes()) <= limit.PooledBytes {
			c.h.writers.Put(w)
		}
	}()
	w.Reset()
	if err := build(w); err != nil {
		return err
	}
	// A long listing is held for as long as its reader dawdles. A write's reply is
	// never refused: it has happened.
	if size := int64(len(w.Bytes())); size > limit.SmallBody && c.r.Method == http.MethodGet {
		if err := c.reserve(size); err != nil {
			return err
		}
	}
	c.set("Content-Type", "application/xml")
	return c.send(status, w.Bytes())
}

// ok replies with 200 and a document.
func (c *call) ok(build func(*s3xml.Writer)) error {
	return c.sendXML(http.StatusOK, func(w *s3xml.Writer) error { build(w); return nil })
}

// fail answers with an error, or breaks the connection if it is too late for that.
func (c *call) fail(err error) {
	refused := c.explain(err)
	if c.status != 0 {
		// The client must not take what it has for the whole.
		panic(http.ErrAbortHandler)
	}
	if refused.DeleteMarker {
		c.set("x-amz-delete-marker", "true")
		c.set("x-amz-version-id", refused.VersionID)
		if refused.Code == refusal.MethodNotAllowed {
			c.set("Allow", http.MethodDelete)
		}
	}
	status := statusOf(refused.Code)
	if status == http.StatusServiceUnavailable {
		c.set("Retry-After", "1")
	}
	// If this fails the client has gone, and there is nobody left to tell.
	_ = c.sendXML(status, func(w *s3xml.Writer) error {
		w.BeginBare("Error")
		w.Text("Code", string(refused.Code))
		w.Text("Message", truncate(refused.Message, limit.HeaderSize))
		// XML 1.0 cannot hold most control characters, and a client that cannot
		// parse an error loses its code.
		if !hasControl(c.bucket) && !hasControl(c.key) {
			w.Optional("BucketName", truncate(c.bucket, limit.KeyBytes))
			w.Optional("Key", truncate(c.key, limit.KeyBytes))
		}
		w.Text("RequestId", c.actor.RequestId)
		w.Close("Error")
		return nil
	})
}

// explain returns what the client is told of an error. The details of a fault go
// to the log alone, since they name files and nodes.
func (c *call) explain(err error) *refusal.Error {
	refused, _ := errors.AsType[*refusal.Error](err)
	switch code := refusal.CodeOf(err); {
	case code == refusal.OutcomeUnknown:
		return &refusal.Error{Code: refusal.ServiceUnavailable, Message: refused.Message}
	case code != refusal.InternalError:
		return refused
	case errors.Is(err, errClientGone), c.ctx.Err() != nil:
		return refusal.New(clientGone, "The request was cancelled before it was answered.")
	}
	c.h.cfg.Logger.Error("S3 request failed", "operation", c.operation, "bucket", c.bucket, "key", c.key, "request_id", c.actor.RequestId, "error", err)
	return refusal.New(refusal.InternalError, "We encountered an internal error. Please try again. The server's log has the cause, under request id %s.", c.actor.RequestId)
}
