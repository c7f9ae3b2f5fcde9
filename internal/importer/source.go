package importer

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/sigv4"
)

const (
	// maxDocumentBytes holds a page of 1,000 long keys with every byte escaped.
	maxDocumentBytes = 16 << 20
	maxErrorBytes    = 16 << 10
	maxHeaderBytes   = 64 << 10
	// stallTimeout is how long the source may send nothing.
	stallTimeout = 2 * time.Minute
)

// source reads the other store, in path style. It is not an SDK because the
// documents and headers are wanted as they are, to be read as a client's would be.
type source struct {
	base   url.URL
	signer sigv4.Signer
	region atomic.Pointer[string]
	http   *http.Transport
}

// newSource takes options that have passed Check.
func newSource(cfg Config, o client.ImportOptions) *source {
	u, _ := url.Parse(o.URL)
	s := &source{
		base:   url.URL{Scheme: u.Scheme, Host: u.Host},
		signer: sigv4.Signer{AccessKey: o.AccessKey, Secret: o.SecretKey, Now: cfg.Now},
		http: &http.Transport{
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := cfg.Dial(ctx, network, address)
				if err != nil {
					return nil, err
				}
				return impatientConn{conn}, nil
			},
			TLSClientConfig:        cfg.TLS,
			DisableCompression:     true, // An object's Content-Encoding is part of it.
			MaxIdleConnsPerHost:    o.Parallel + 1,
			IdleConnTimeout:        stallTimeout / 4,
			MaxResponseHeaderBytes: maxHeaderBytes,
		},
	}
	s.region.Store(&o.Region)
	return s
}

func (s *source) close() { s.http.CloseIdleConnections() }

type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// request is a GET, or a HEAD.
type request struct {
	head        bool
	bucket, key string
	query       url.Values
	header      http.Header
}

// sourceError is the source's refusal.
type sourceError struct {
	status                int
	anonymous             bool
	Code, Message, Region string
}

func (e *sourceError) Error() string {
	text := fmt.Sprintf("the source answered %d %.64s", e.status, cmp.Or(e.Code, http.StatusText(e.status)))
	if e.Message != "" {
		text += fmt.Sprintf(": %.300s", e.Message)
	}
	switch {
	case e.status == http.StatusForbidden && e.anonymous:
		text += " (set TARN_PEER_ACCESS_KEY and TARN_PEER_SECRET_KEY to its key)"
	case e.status/100 == 3:
		text += " (give the URL of the bucket's own region)"
	}
	return text
}

// statusOf returns the status with which the source refused, or zero.
func statusOf(err error) int {
	if e, ok := errors.AsType[*sourceError](err); ok {
		return e.status
	}
	return 0
}

// open makes one attempt, and returns a successful response to be closed.
func (s *source) open(ctx context.Context, r request) (*http.Response, error) {
	u, method := s.base, http.MethodGet
	if u.Path = "/" + r.bucket; r.key != "" {
		u.Path += "/" + r.key
	}
	if r.head {
		method = http.MethodHead
	}
	u.RawPath, u.RawQuery = sigv4.EscapePath(u.Path), strings.ReplaceAll(r.query.Encode(), "+", "%20")
	req, err := http.NewRequestWithContext(ctx, method, u.String(), nil)
	if err != nil {
		return nil, err
	}
	if r.header != nil {
		req.Header = r.header.Clone()
	}
	req.Header.Set("User-Agent", "tarn-import")
	signer := s.signer
	if signer.Region = *s.region.Load(); signer.AccessKey != "" {
		if err := signer.Sign(req, sigv4.PayloadHash(nil)); err != nil {
			return nil, err
		}
	}
	resp, err := s.http.RoundTrip(req)
	if err != nil {
		return nil, passingError{fmt.Errorf("the node cannot reach %s: %w", s.base.Host, err)}
	}
	if resp.StatusCode/100 == 2 {
		return resp, nil
	}
	defer resp.Body.Close()
	e := &sourceError{status: resp.StatusCode, anonymous: signer.AccessKey == ""}
	_ = xml.NewDecoder(io.LimitReader(resp.Body, maxErrorBytes)).Decode(e) // The status will do.
	if region := cmp.Or(e.Region, resp.Header.Get("X-Amz-Bucket-Region")); e.status == http.StatusBadRequest && region != "" && region != cmp.Or(signer.Region, "us-east-1") {
		s.region.Store(&region)
		return nil, passingError{e}
	}
	if e.status == http.StatusTooManyRequests || e.status >= 500 && e.status != http.StatusNotImplemented {
		return nil, passingError{e}
	}
	return nil, e
}

// document returns the body of a reply that is small enough to hold.
func (s *source) document(ctx context.Context, r request) ([]byte, error) {
	return retry(ctx, func() ([]byte, error) {
		resp, err := s.open(ctx, r)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		data, err := io.ReadAll(io.LimitReader(resp.Body, maxDocumentBytes+1))
		if err != nil {
			return nil, passingError{fmt.Errorf("reading from the source: %w", err)}
		} else if len(data) > maxDocumentBytes {
			return nil, fmt.Errorf("the source sent a document of over %d bytes", maxDocumentBytes)
		}
		return data, nil
	})
}

func (s *source) head(ctx context.Context, r request) (http.Header, error) {
	r.head = true
	return retry(ctx, func() (http.Header, error) {
		resp, err := s.open(ctx, r)
		if err != nil {
			return nil, err
		}
		return resp.Header, resp.Body.Close()
	})
}

func (s *source) buckets(ctx context.Context) (names []string, err error) {
	for query := (url.Values{}); ; {
		data, err := s.document(ctx, request{query: query})
		if err != nil {
			return nil, err
		}
		var page struct {
			XMLName           xml.Name `xml:"ListAllMyBucketsResult"`
			Names             []string `xml:"Buckets>Bucket>Name"`
			ContinuationToken string
		}
		if err := xml.Unmarshal(data, &page); err != nil {
			return nil, fmt.Errorf("it does not answer as an S3 store does (is that its console's port?): %w", err)
		}
		if names = append(names, page.Names...); page.ContinuationToken == "" || page.ContinuationToken == query.Get("continuation-token") {
			return names, nil
		}
		query.Set("continuation-token", page.ContinuationToken)
	}
}
