package main

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"time"
)

const region = "us-east-1"

// client is one keep-alive connection that signs with SigV4. It bypasses
// http.Client so that the load generator leaves most of the CPU to the server.
type client struct {
	host, access, secret string

	conn    net.Conn
	in      *bufio.Reader
	day     string
	dayKey  []byte
	replied bytes.Buffer
}

// do sends one request and returns the body of a 2xx reply, valid until the
// next call. Path and query must already be in canonical form.
func (c *client) do(method, path, query string, body []byte) ([]byte, error) {
	reply, err := c.roundTrip(method, path, query, body)
	if err != nil && c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
	return reply, err
}

func (c *client) roundTrip(method, path, query string, body []byte) ([]byte, error) {
	if c.conn == nil {
		conn, err := net.DialTimeout("tcp", c.host, 5*time.Second)
		if err != nil {
			return nil, err
		}
		c.conn, c.in = conn, bufio.NewReaderSize(conn, 32<<10)
	}
	if err := c.conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return nil, err
	}
	request := net.Buffers{c.head(method, path, query, body), body}
	if _, err := request.WriteTo(c.conn); err != nil {
		return nil, err
	}
	resp, err := http.ReadResponse(c.in, &http.Request{Method: method})
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	c.replied.Reset()
	if _, err := c.replied.ReadFrom(resp.Body); err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s %s: %s: %.300s", method, path, resp.Status, c.replied.Bytes())
	}
	return c.replied.Bytes(), nil
}

// head builds the signed request head. Bodies up to 64 KiB are signed too.
func (c *client) head(method, path, query string, body []byte) []byte {
	payload := "UNSIGNED-PAYLOAD"
	if len(body) <= 64<<10 {
		payload = hexSum(body)
	}
	now := time.Now().UTC().Format("20060102T150405Z")
	if c.day != now[:8] {
		c.day, c.dayKey = now[:8], []byte("AWS4"+c.secret)
		for _, part := range []string{c.day, region, "s3", "aws4_request"} {
			c.dayKey = mac(c.dayKey, part)
		}
	}
	const signed = "host;x-amz-content-sha256;x-amz-date"
	scope := c.day + "/" + region + "/s3/aws4_request"
	canonical := method + "\n" + path + "\n" + query + "\nhost:" + c.host +
		"\nx-amz-content-sha256:" + payload + "\nx-amz-date:" + now + "\n\n" + signed + "\n" + payload
	signature := mac(c.dayKey, "AWS4-HMAC-SHA256\n"+now+"\n"+scope+"\n"+hexSum([]byte(canonical)))
	if query != "" {
		path += "?" + query
	}
	return fmt.Appendf(make([]byte, 0, 512),
		"%s %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\nX-Amz-Date: %s\r\nX-Amz-Content-Sha256: %s\r\n"+
			"Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x\r\n\r\n",
		method, path, c.host, len(body), now, payload, c.access, scope, signed, signature)
}

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

func hexSum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
