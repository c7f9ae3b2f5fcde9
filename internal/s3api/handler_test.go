package s3api

import (
	"bytes"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// script is a store that answers as a test tells it to, for the faults that a
// real one does not have on demand. Whole stories are told in tests/s3.
type script struct {
	// refuse is the answer to all but Authorize, and forbid the answer to that.
	refuse, forbid error
	object         *change.Object
	data           []byte
	// readable bytes of the object come before the damage.
	readable          int
	staged, discarded int
}

func (s *script) Do(_ context.Context, req *op.Request) (*op.Reply, error) {
	switch o := req.Op.(type) {
	case *op.Request_Authorize:
		return &op.Reply{}, s.forbid
	case *op.Request_Put:
		o.Put.Object.VersionId = change.NullVersion
		return &op.Reply{Object: o.Put.Object}, s.refuse
	default:
		return &op.Reply{Object: s.object, Data: s.data}, s.refuse
	}
}

func (s *script) Stage(_ context.Context, _ string, r io.Reader, _ int64) (*op.Staged, error) {
	n, err := io.Copy(io.Discard, r)
	if err != nil {
		return nil, err
	}
	s.staged++
	return &op.Staged{Body: &change.Body{Size: n}}, nil
}

func (s *script) Clone(context.Context, string, *change.Body, string) (*op.Staged, error) {
	return nil, s.refuse
}

func (s *script) Discard(_ string, staged ...*op.Staged) { s.discarded += len(staged) }

func (s *script) Read(_ context.Context, w io.Writer, _ string, _ *change.Body, _, _ int64) error {
	if s.readable > 0 {
		if _, err := w.Write(make([]byte, s.readable)); err != nil {
			return err
		}
	}
	return errors.New("/data/blobs/0123: bad checksum")
}

func (s *script) handler() *Handler {
	return New(Config{
		Store: s, Bodies: s,
		Lookup: func(_ context.Context, key string) (Credential, error) {
			if key == "peer" {
				return Credential{Secret: "secret", Account: change.RootAccount, PeerSite: 1}, nil
			}
			return Credential{Secret: "secret", Account: key}, nil
		},
		HasAccount: func(context.Context, string) (bool, error) { return true, nil },
	})
}

func put(size int) *http.Request {
	r := httptest.NewRequest(http.MethodPut, "/b/k", bytes.NewReader(make([]byte, size)))
	r.Header.Set("Content-Length", fmt.Sprint(size))
	return r
}

func answer(h *Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func TestRouting(t *testing.T) {
	h := (&script{refuse: refusal.New(refusal.AccessDenied, "no")}).handler()
	for request, want := range map[string]string{
		"GET /b/?prefix=a;b&delimiter=&x-id=List": "ListObjects",
		"GET /b?list-type=2&_=123":                "ListObjectsV2",
		"POST /b/k?uploads=":                      "CreateMultipartUpload",
		"GET /b/k?v=2":                            "GetObject",
		"GET /b//":                                "GetObject",
		"PUT /b/k?x-amz-copy-source=b/j":          "CopyObject",
		"PUT /b?website":                          "NotImplemented",
		"DELETE /b?encryption":                    "NotImplemented",
		"DELETE /b?versioning":                    "NotImplemented",
		"DELETE /b?novelty":                       "NotImplemented",
		"GET /b?replication-metrics=2":            "NotImplemented",
		"PUT /b/k?novelty":                        "NotImplemented",
		"DELETE /b/k?acl":                         "NotImplemented",
		"GET /b/k?torrent=1":                      "NotImplemented",
		"GET /b?acl&policy":                       "InvalidArgument",
		"PUT /b/k?partNumber=1":                   "InvalidArgument",
		"POST /":                                  "MethodNotAllowed",
		"GET /b/%ff":                              "InvalidURI",
	} {
		method, target, _ := strings.Cut(request, " ")
		c := h.newCall(httptest.NewRecorder(), httptest.NewRequest(method, target, nil))
		var route *Route
		err := c.parseTarget()
		if err == nil {
			route, err = h.routes.find(c)
		}
		if err == nil && route.Name != want || err != nil && string(refusal.CodeOf(err)) != want {
			t.Errorf("%s: got %+v, %v, want %s", request, route, err, want)
		}
	}
	if len(h.routes.routes) != len(Routes()) {
		t.Error("two routes have one pattern")
	}
}

func TestBodiesAreDiscardedOnlyIfTheWriteCertainlyFailed(t *testing.T) {
	for code, want := range map[refusal.Code]struct{ status, discarded int }{
		refusal.PreconditionFailed: {412, 1}, refusal.OutcomeUnknown: {503, 0}, refusal.InternalError: {500, 0},
	} {
		s := &script{refuse: refusal.New(code, "no")}
		if w := answer(s.handler(), put(10)); w.Code != want.status || s.discarded != want.discarded {
			t.Errorf("%s: got %d with %d discarded, want %v", code, w.Code, s.discarded, want)
		}
	}
}

func TestCostlyBodiesAreAuthorizedUnread(t *testing.T) {
	large, expecting, huge, unsigned := signed(t, put(limit.SmallBody+1), "ann"), signed(t, put(1), "ann"), put(1), put(1)
	expecting.Header.Set("Expect", "100-continue")
	huge.ContentLength = limit.PutBytes + 1
	h := (&script{forbid: refusal.New(refusal.AccessDenied, "no")}).handler()
	for r, want := range map[*http.Request]string{large: "AccessDenied", expecting: "AccessDenied", huge: "EntityTooLarge", unsigned: "AccessDenied"} {
		r.Body = io.NopCloser(iotest.ErrReader(errors.New("the body was read")))
		if w := answer(h, r); !strings.Contains(w.Body.String(), want) {
			t.Errorf("%d bytes: got %s, want %s", r.ContentLength, w.Body, want)
		}
	}
	if w := answer(h, signed(t, put(limit.SmallBody), "ann")); w.Code != http.StatusOK {
		t.Errorf("a small body was authorized twice: %s", w.Body)
	}
}

func TestETagOfEverySizeAroundTheHashBlocks(t *testing.T) {
	h := new(script).handler()
	for _, size := range []int{0, 1, hashBlockSize, hashBlockSize + 1, 2 * hashBlockSize, 3*hashBlocksAhead*hashBlockSize - 1} {
		content := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		r := put(size)
		r.Body = io.NopCloser(bytes.NewReader(content))
		if got, want := answer(h, r).Header()["ETag"], fmt.Sprintf(`"%x"`, md5.Sum(content)); len(got) != 1 || got[0] != want { //nolint:staticcheck // S3's spelling.
			t.Errorf("%d bytes: got %s, want %s", size, got, want)
		}
	}
}

func TestOverloadIsSlowDownAndLeavesNothingHeld(t *testing.T) {
	h := new(script).handler()
	for _, b := range []*budget{&h.requests, &h.buffered} {
		b.used.Store(b.size)
		if w := answer(h, put(10)); w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "SlowDown") {
			t.Errorf("too many %s: got %d %s", b.what, w.Code, w.Body)
		}
		b.give(b.size)
		if w := answer(h, put(10)); w.Code != http.StatusOK || h.requests.used.Load() != 0 || h.buffered.used.Load() != 0 {
			t.Errorf("after too many %s: got %d, with %d requests and %d bytes held", b.what, w.Code, h.requests.used.Load(), h.buffered.used.Load())
		}
	}
}

func TestDocumentsHoldLittleAndNotForLong(t *testing.T) {
	h := (&script{refuse: refusal.New(refusal.NoSuchBucket, "no")}).handler()
	document := func() *http.Request {
		return httptest.NewRequest(http.MethodPost, "/b?delete", iotest.OneByteReader(strings.NewReader("<Delete><Object><Key>k</Key></Object></Delete>")))
	}
	h.anonymous.used.Store(limit.AnonymousBytes)
	if stranger, ann := answer(h, document()), answer(h, signed(t, document(), "ann")); stranger.Code != http.StatusServiceUnavailable || ann.Code != http.StatusNotFound {
		t.Errorf("while strangers hold their share, another got %d and an account %d", stranger.Code, ann.Code)
	}
	h.anonymous.give(limit.AnonymousBytes)

	now := time.Now()
	h.cfg.Now = func() time.Time { now = now.Add(limit.DocumentTime / 10); return now }
	if w := answer(h, document()); !strings.Contains(w.Body.String(), "RequestTimeout") || h.anonymous.used.Load()+h.buffered.used.Load() != 0 {
		t.Errorf("a dripped document got %s, and left %d bytes held", w.Body, h.anonymous.used.Load()+h.buffered.used.Load())
	}
}

// onRead and onReply let a test act in the middle of a call.
type onRead func()

func (f onRead) Read([]byte) (int, error) { f(); return 0, io.EOF }

type onReply struct {
	http.ResponseWriter
	do func()
}

func (w onReply) WriteHeader(int) { w.do() }

func TestAStrangersShareIsHeldUntilTheReply(t *testing.T) {
	h := new(script).handler()
	var held int64
	h.ServeHTTP(onReply{httptest.NewRecorder(), func() { held = h.anonymous.used.Load() }},
		httptest.NewRequest(http.MethodPost, "/b?delete", strings.NewReader("<Delete><Object><Key>k</Key></Object></Delete>")))
	if left := h.anonymous.used.Load(); held == 0 || left != 0 {
		t.Errorf("%d bytes were held during the reply, and %d after it", held, left)
	}
}

func TestOnlyTheFileOfAFormMayTakeAnyTime(t *testing.T) {
	upload := formOf("k", "meow")
	for _, c := range []struct{ target, body, pauseAt, want string }{
		{"/b", upload, "Key", "400 RequestTimeout"},
		{"/b", upload, "eow", "204 "},
		{"/", "Version=2011-06-15&Action=AssumeRole", "2011", "405 MethodNotAllowed"},
	} {
		h, now := new(script).handler(), time.Now()
		h.cfg.Now = func() time.Time { return now }
		at := strings.Index(c.body, c.pauseAt)
		pause := onRead(func() { now = now.Add(limit.DocumentTime + 1) })
		r := httptest.NewRequest(http.MethodPost, c.target,
			iotest.OneByteReader(io.MultiReader(strings.NewReader(c.body[:at]), pause, strings.NewReader(c.body[at:]))))
		r.Header.Set("Content-Type", formType)
		status, code, _ := strings.Cut(c.want, " ")
		if w := answer(h, r); fmt.Sprint(w.Code) != status || !strings.Contains(w.Body.String(), code) {
			t.Errorf("a pause at %q: got %d %s, want %s", c.pauseAt, w.Code, w.Body, c.want)
		}
	}
}

func TestDamageIsNeverAWholeReply(t *testing.T) {
	const size = 1 << 20
	for _, readable := range []int{0, size / 2} {
		s := &script{readable: readable, object: &change.Object{Size: size, Parts: []*change.Part{{Body: &change.Body{Size: size}}}}}
		server := httptest.NewServer(s.handler())
		reply, err := server.Client().Get(server.URL + "/b/k")
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		server.Close()
		if readable > 0 && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("damage midway: got %d bytes, %v", len(body), err)
		}
		if readable == 0 && (reply.StatusCode != http.StatusInternalServerError || bytes.Contains(body, []byte("/data"))) {
			t.Errorf("damage at the start: got %s %s", reply.Status, body)
		}
	}
}

func signed(tb testing.TB, r *http.Request, accessKey string) *http.Request {
	tb.Helper()
	if err := (sigv4.Signer{AccessKey: accessKey, Secret: "secret"}).Sign(r, sigv4.UnsignedPayload); err != nil {
		tb.Fatal(err)
	}
	return r
}

func TestPeerKeysAreRefused(t *testing.T) {
	s := new(script)
	if w := answer(s.handler(), signed(t, put(1), "peer")); w.Code != http.StatusForbidden || s.staged > 0 {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

// FuzzRequest sends any request to a store that refuses all: the front end must
// neither panic nor blame itself.
func FuzzRequest(f *testing.F) {
	for _, route := range Routes() {
		method, target, _ := strings.Cut(strings.TrimSuffix(route.Pattern, " copy"), " ")
		f.Add(method, target, "X-Amz-Grant-Read", "id=ann", "<Tagging><TagSet/></Tagging>")
	}
	h := (&script{refuse: refusal.New(refusal.AccessDenied, "no")}).handler()
	f.Fuzz(func(t *testing.T, method, target, name, value, body string) {
		r, err := http.NewRequest(method, "http://tarn.invalid"+target, strings.NewReader(body))
		if err != nil {
			t.Skip(err)
		}
		r.Header.Set(name, value)
		if w := answer(h, r); w.Code < 400 || w.Code == http.StatusInternalServerError || h.buffered.used.Load() != 0 {
			t.Fatalf("got %d %s", w.Code, w.Body)
		}
	})
}

// sink is the cheapest of response writers, so that a benchmark sees the handler.
type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header         { return s.header }
func (s *sink) WriteHeader(status int)      { s.status = status }
func (s *sink) Write(p []byte) (int, error) { return len(p), nil }

func BenchmarkSmallObject(b *testing.B) {
	data := make([]byte, 4096)
	h := (&script{data: data, object: &change.Object{VersionId: change.NullVersion, Size: int64(len(data)), Etag: strings.Repeat("0a", 16)}}).handler()
	for name, r := range map[string]*http.Request{"put": put(len(data)), "get": httptest.NewRequest(http.MethodGet, "/b/k", nil)} {
		b.Run(name, func(b *testing.B) {
			body, w := bytes.NewReader(nil), &sink{header: http.Header{}}
			signed(b, r, "ann").Body = io.NopCloser(body)
			b.ReportAllocs()
			for b.Loop() {
				body.Reset(data)
				clear(w.header)
				if h.ServeHTTP(w, r); w.status != http.StatusOK {
					b.Fatal(w.status)
				}
			}
		})
	}
}

func TestSTSIsNotImplementedAndIAMNotAllowed(t *testing.T) {
	for form, want := range map[string]int{
		"Action=AssumeRole&Version=2011-06-15":                http.StatusNotImplemented,
		"WebIdentityToken=x&Action=AssumeRoleWithWebIdentity": http.StatusNotImplemented,
		"Action=GetCallerIdentity":                            http.StatusNotImplemented,
		"Action=ListRoles&Version=2010-05-08":                 http.StatusMethodNotAllowed,
		"%zz":                                                 http.StatusMethodNotAllowed,
	} {
		if w := answer(new(script).handler(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(form))); w.Code != want {
			t.Errorf("%s: got %d, want %d", form, w.Code, want)
		}
	}
}
