package admin

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"net/netip"
	"strings"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// maxBodyBytes bounds the body of a request that is not Bulk.
const maxBodyBytes = 1 << 20

func anonymous(r *http.Request) *op.Caller {
	const maxUserAgent = 256
	agent := r.UserAgent()
	actor := &change.Actor{UserAgent: []byte(agent[:min(len(agent), maxUserAgent)]), RequestId: rand.Text()[:16]}
	if from, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		actor.SourceIp, actor.SourcePort = from.Addr().Unmap().String(), uint32(from.Port())
	}
	return &op.Caller{Actor: actor, Secure: r.TLS != nil}
}

// admit applies the route's Access, and leaves r with its caller and a body
// that is checked against the signature.
func (s *Server) admit(w http.ResponseWriter, r *Request, route Route) error {
	if route.Access == Public {
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		return nil
	}
	signature, err := s.authenticate(r, route)
	if err != nil {
		return err
	}
	if err := route.Access.check(r); err != nil {
		return err
	}
	body, err := signature.Body()
	if err != nil {
		return err
	}
	if route.Bulk {
		r.Body = io.NopCloser(body)
		return nil
	}
	// All of it is read first, so that no handler acts on a body that was altered.
	data, err := io.ReadAll(io.LimitReader(body, maxBodyBytes+1))
	if len(data) > maxBodyBytes {
		return refusal.New(refusal.EntityTooLarge, "the body of an admin request is at most 1 MiB")
	}
	r.Body = io.NopCloser(bytes.NewReader(data))
	return err
}

func (s *Server) authenticate(r *Request, route Route) (*sigv4.Signature, error) {
	query, err := sigv4.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, err
	}
	signature, err := sigv4.Parse(r.Request, query)
	switch payload := r.Header.Get("X-Amz-Content-Sha256"); {
	case err != nil:
		return nil, err
	case signature.Anonymous():
		return nil, refusal.New(refusal.AccessDenied, "this call needs a request that is signed with an access key")
	case signature.Version != 4 || signature.Presigned:
		// Neither of the other forms covers the body.
		return nil, refusal.New(refusal.AccessDenied, "the admin API takes only signatures of version 4 in the Authorization header")
	case r.ContentLength != 0 && (payload == "" || !route.Bulk && strings.Contains(payload, sigv4.UnsignedPayload)):
		// Without the header, Verify would take a signature of no body for one of any body.
		return nil, refusal.New(refusal.AccessDenied, "the body of an admin request must be signed, with its SHA-256 in x-amz-content-sha256")
	}
	key, err := s.config.Lookup(r.Context(), signature.AccessKey)
	if err != nil {
		return nil, err
	}
	if err := s.verifier.Verify(&signature, key.Secret, ""); err != nil {
		return nil, err
	}
	r.Caller.Actor.Account, r.Caller.Actor.Principal = key.Account, signature.AccessKey
	r.Caller.Scope, r.PeerSite = key.Scope, key.PeerSite
	return &signature, nil
}

func (a Access) check(r *Request) error {
	switch isPeer := r.PeerSite != 0; {
	case a == Peer && isPeer, a == AnyKey && !isPeer, a == Root && !isPeer && r.Caller.IsRoot():
		return nil
	case isPeer:
		return refusal.New(refusal.AccessDenied, "a peer's key can only replicate")
	case a == Peer:
		return refusal.New(refusal.AccessDenied, "only a peer site makes this call")
	}
	return refusal.New(refusal.AccessDenied, "this call needs the root key")
}
