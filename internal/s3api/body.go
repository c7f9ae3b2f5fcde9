package s3api

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// mustAskFirst reports whether to authorize before reading a body of that size.
func (c *call) mustAskFirst(size int64) bool {
	return size < 0 || size > limit.SmallBody || size > 0 && c.get("Expect") != ""
}

// document reads a body of at most maxBytes that is no object's content.
func (c *call) document(maxBytes int64) ([]byte, error) {
	want, err := c.declaredDigests()
	if err != nil {
		return nil, err
	}
	return c.readAll(maxBytes, want)
}

// parsedSize is about what a byte of XML costs while it is being parsed.
const parsedSize = 4

func (c *call) readAll(maxBytes int64, want digests) ([]byte, error) {
	body, err := c.signature.Body()
	if err != nil {
		return nil, err
	}
	tooLong := func() error {
		return refusal.New(messageTooLong, "The body of %s is at most %d bytes.", c.operation, maxBytes)
	}
	if body.Size() > maxBytes {
		return nil, tooLong()
	}
	r := c.newDigester(body, body.Size(), want)
	r.trailers = body
	var data []byte
	var anonymous int64
	defer func() { c.h.anonymous.give(anonymous) }()
	for {
		// Memory is reserved as bytes arrive, so merely announcing them holds none.
		if len(data) == cap(data) {
			more := max(len(data)/2, 2*bytes.MinRead)
			cost := parsedSize * int64(more)
			if c.actor.Account == "" {
				if err := c.h.anonymous.take(cost); err != nil {
					return nil, err
				}
				anonymous += cost
			}
			if err := c.reserve(cost); err != nil {
				return nil, err
			}
			data = slices.Grow(data, more)
		}
		n, err := r.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case int64(len(data)) > maxBytes:
			return nil, tooLong()
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		case c.h.cfg.Now().Sub(c.start) > limit.DocumentTime:
			return nil, refusal.New(sigv4.RequestTimeout, "The body of %s must arrive within %v.", c.operation, limit.DocumentTime)
		}
	}
}
