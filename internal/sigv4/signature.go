// Package sigv4 checks and makes the signatures of S3 requests: version 4 and
// the older version 2, in headers, in URLs and in browser forms.
//
// A server takes three steps. [Parse] says which access key a request claims,
// [Verifier.Verify] proves the claim with that key's secret, and
// [Signature.Body] gives the content, checked against what was signed. Content
// is streamed before it is proved, so nothing may be committed until its last
// byte has been read without an error.
//
// The package knows no keys and grants no rights. Its errors are refusals with
// S3's codes, and never hold a secret or a correct signature.
package sigv4

import (
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tarn-store/tarn/internal/refusal"
)

// The S3 codes that this package gives, besides those of package refusal.
const (
	AuthorizationHeaderMalformed      refusal.Code = "AuthorizationHeaderMalformed"      // 400
	AuthorizationQueryParametersError refusal.Code = "AuthorizationQueryParametersError" // 400
	ContentSHA256Mismatch             refusal.Code = "XAmzContentSHA256Mismatch"         // 400
	InvalidURI                        refusal.Code = "InvalidURI"                        // 400
	MalformedTrailer                  refusal.Code = "MalformedTrailerError"             // 400
	MissingContentLength              refusal.Code = "MissingContentLength"              // 411
	RequestTimeout                    refusal.Code = "RequestTimeout"                    // 400
	RequestTimeTooSkewed              refusal.Code = "RequestTimeTooSkewed"              // 403
	SignatureDoesNotMatch             refusal.Code = "SignatureDoesNotMatch"             // 403
)

const (
	// MaxSkew is how far a request's time may be from the server's.
	MaxSkew = 15 * time.Minute
	// MaxExpiry is the longest life of a URL presigned with version 4.
	MaxExpiry = 7 * 24 * time.Hour

	maxAuthorization = 16 << 10
	maxCredential    = 512

	algorithm  = "AWS4-HMAC-SHA256"
	timeFormat = "20060102T150405Z"
	dayLength  = len("20060102")
)

// Signature is a request's claim to have been signed with an access key.
type Signature struct {
	// AccessKey is empty for an anonymous request.
	AccessKey string
	// Version is 2 or 4, and 0 for an anonymous request.
	Version int
	// Presigned says that the signature is in the URL.
	Presigned bool
	// Time is when the request was signed. A version 2 URL does not say.
	Time time.Time

	request *http.Request
	query   Query
	given   string    // the signature itself
	expires time.Time // of a presigned URL

	// Version 4 only.
	scope         scope
	timestamp     string
	signedHeaders string
	key           *signingKey // set once verified
}

// Anonymous reports whether the request carries no signature.
func (s *Signature) Anonymous() bool { return s.Version == 0 }

// Parse finds the signature of a request, whose query has been through
// [ParseQuery]. It checks the form only: nothing is proved until Verify.
func Parse(r *http.Request, query Query) (Signature, error) {
	s := Signature{request: r, query: query}
	header := first(r.Header, "Authorization")
	urlV4 := query.Has("X-Amz-Algorithm") || query.Has("X-Amz-Credential") || query.Has("X-Amz-Signature")
	urlV2 := query.Has("AWSAccessKeyId") || query.Has("Signature")

	var err error
	switch {
	case header != "" && (urlV4 || urlV2), urlV4 && urlV2, len(r.Header["Authorization"]) > 1:
		err = refusal.New(refusal.InvalidArgument,
			"Only one auth mechanism allowed: give the X-Amz-Algorithm query parameter, the Signature query parameter or the Authorization header.")
	case urlV4:
		err = s.parseURLV4()
	case urlV2:
		err = s.parseURLV2()
	case header != "":
		err = s.parseHeader(header)
	}
	if err != nil {
		return Signature{}, err
	}
	return s, nil
}

func (s *Signature) parseHeader(header string) error {
	if len(header) > maxAuthorization {
		return refusal.New(AuthorizationHeaderMalformed, "The Authorization header is longer than %d bytes.", maxAuthorization)
	}
	switch scheme, rest, _ := strings.Cut(header, " "); scheme {
	case algorithm:
		return s.parseHeaderV4(rest)
	case "AWS":
		return s.parseHeaderV2(rest)
	}
	return refusal.New(refusal.InvalidArgument, "Unsupported Authorization type: sign with %s.", algorithm)
}

// Verifier checks signatures. It is safe for concurrent use.
type Verifier struct {
	now  func() time.Time
	keys keyCache
	// unproved is the bytes of bodies that are held until their signature is checked.
	unproved atomic.Int64
}

// NewVerifier returns a verifier that reads the time from now.
func NewVerifier(now func() time.Time) *Verifier {
	return &Verifier{now: now}
}

// Verify proves that the request was signed with secret and is still in time.
// hostBucket is the bucket that the Host header names, and is empty for a
// request in path style.
//
// Verify reads no content, but for a version 4 request that has a body and no
// x-amz-content-sha256: there it may hash up to 1 MiB, which Body still gives.
// It answers SlowDown while such bodies hold 32 MiB together.
func (v *Verifier) Verify(s *Signature, secret, hostBucket string) error {
	if s.Anonymous() {
		return refusal.New(refusal.AccessDenied, "The request is not signed.")
	}
	if err := s.checkTime(v.now()); err != nil {
		return err
	}
	if s.Version == 2 {
		return s.verifyV2(secret, hostBucket)
	}
	key, cached := v.keys.get(secret, s.scope)
	if err := s.verifyV4(v, key); err != nil {
		return err
	}
	// Only a proved key is kept, so that strangers cannot flush the cache.
	if !cached {
		v.keys.put(secret, s.scope, key)
	}
	s.key = key
	return nil
}

func (s *Signature) checkTime(now time.Time) error {
	switch {
	case !s.Presigned:
		if now.Sub(s.Time).Abs() > MaxSkew {
			return refusal.New(RequestTimeTooSkewed,
				"The difference between the request time (%s) and the server's time (%s) is too large. Check both clocks.",
				readable(s.Time), readable(now))
		}
	case !now.Before(s.expires):
		return refusal.New(refusal.AccessDenied, "Request has expired")
	case s.Time.After(now.Add(MaxSkew)):
		return refusal.New(refusal.AccessDenied, "Request is not valid yet: it is dated %s, and the server's time is %s.",
			readable(s.Time), readable(now))
	}
	return nil
}

func readable(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// requestTime reads the time of a request that is signed in its headers.
func requestTime(h http.Header) (time.Time, error) {
	values, ok := h["X-Amz-Date"]
	if !ok {
		values = h["Date"]
	}
	if len(values) > 0 {
		for _, layout := range [...]string{timeFormat, time.RFC1123Z, time.RFC1123, time.RFC850, time.ANSIC} {
			if t, err := time.Parse(layout, values[0]); err == nil && t.Unix() >= 0 {
				return t, nil
			}
		}
	}
	return time.Time{}, refusal.New(refusal.AccessDenied, "AWS authentication requires a valid Date or x-amz-date header")
}

// mismatch shows what the server signed, for the client to compare with its own.
func mismatch(what string, text []byte) error {
	return refusal.New(SignatureDoesNotMatch,
		"The request signature we calculated does not match the signature you provided. "+
			"Check your secret key, and that no proxy alters the Host header or the path. The %s was:\n%s",
		what, hideToken(string(text)))
}

// hideToken drops a session token, and all after it on its line. Tarn issues
// none, but a client may send one that is good elsewhere.
func hideToken(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		for _, name := range [...]string{"x-amz-security-token:", "X-Amz-Security-Token="} {
			if before, _, found := strings.Cut(line, name); found {
				lines[i] = before + name + "(hidden)"
			}
		}
	}
	return strings.Join(lines, "\n")
}

// first is Header.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func isAmz(name string) bool {
	const prefix = "x-amz-"
	return len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix)
}
