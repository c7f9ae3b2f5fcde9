package importer_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/nodetest"
	"github.com/tarn-store/tarn/internal/testkit"
)

// meddler stands before a node, and alters its replies.
type meddler struct {
	client.ImportOptions
	alter atomic.Pointer[func(*http.Response)]
}

func meddle(t *testing.T, source *nodetest.Node) *meddler {
	m, to := new(meddler), testkit.Must(url.Parse(source.S3URL))
	m.set(func(*http.Response) {})
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(to); r.Out.Host = r.In.Host },
		Transport:      source.HTTP().Transport,
		ModifyResponse: func(resp *http.Response) error { (*m.alter.Load())(resp); return nil },
	})
	t.Cleanup(server.Close)
	m.URL = server.URL
	return m
}

func (m *meddler) set(alter func(*http.Response)) { m.alter.Store(&alter) }

func isContent(resp *http.Response) bool {
	return resp.Request.Method == http.MethodGet && resp.Request.Header.Get("If-Match") != ""
}

func TestDamagedContentIsNotTaken(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("data"), meddle(t, source)
	b.Put("small", []byte("content"))
	putParts(t, b.Client, b.Name, "parts", 5<<20, 1)
	m.set(func(resp *http.Response) {
		if isContent(resp) {
			data := testkit.Must(io.ReadAll(resp.Body))
			data[0]++
			resp.Body = io.NopCloser(bytes.NewReader(data))
		}
	})
	expect(t, n, m.ImportOptions, client.ImportResult{Failed: 2}, "data/small: what the source sent does not match", "data/parts: what")
	if here := n.Bucket("data"); len(here.Keys()) > 0 || len(testkit.Must(here.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &b.Name})).Uploads) > 0 {
		t.Fatal("something damaged was kept")
	}
	m.KeepUnverified = true
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 2, Unverified: 2}, "checksum could not be confirmed")
}

func TestAnInterruptedObjectGoesOnFromItsLastPart(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("data"), meddle(t, source)
	putParts(t, b.Client, b.Name, "parts", 5<<20, 9)
	ctx, interrupt := context.WithCancel(t.Context())
	m.set(func(resp *http.Response) {
		if resp.Request.URL.Query().Get("partNumber") == "2" {
			interrupt()
			<-resp.Request.Context().Done()
		}
	})
	m.AccessKey, m.SecretKey = nodetest.AccessKey, nodetest.SecretKey
	if _, err := n.Admin().Import(ctx, m.ImportOptions, nil, nil); err == nil {
		t.Fatal("it was not interrupted")
	}
	n.Restart()

	var reads atomic.Int32
	m.set(func(resp *http.Response) {
		if isContent(resp) && reads.Add(1) == 1 {
			resp.StatusCode = http.StatusServiceUnavailable
		}
	})
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 1})
	if mirrors(t, n.S3(), b.Client, b.Name); reads.Load() != 2 {
		t.Fatalf("it took %d reads, and not the second part's two", reads.Load())
	}
}

func TestASourceWithoutPartsKeepsItsETag(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("data"), meddle(t, source)
	putParts(t, b.Client, b.Name, "parts", 5<<20, 9)
	m.set(func(resp *http.Response) {
		if resp.Request.URL.Query().Has("partNumber") {
			resp.StatusCode = http.StatusNotImplemented
		}
	})
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 1, Unverified: 1}, "part by part")
	expect(t, n, m.ImportOptions, client.ImportResult{Unchanged: 1})
	if !bytes.Equal(n.Bucket("data").Get("parts"), b.Get("parts")) {
		t.Fatal("the content differs")
	}
}

func TestAVersionThatFailedFindsItsPlace(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("data"), meddle(t, source)
	setVersioning(t, b.Client, b.Name, types.BucketVersioningStatusEnabled)
	var ids []string
	for i := range 7 {
		ids = append(ids, *put(t, b.Client, b.Name, "key", fmt.Sprint(i)))
	}
	m.set(func(resp *http.Response) {
		if resp.Request.URL.Query().Get("versionId") == ids[4] {
			resp.StatusCode = http.StatusForbidden
		}
	})
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 6, Failed: 1}, "403")
	m.set(func(*http.Response) {})
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 3, Unchanged: 4})
	mirrors(t, n.S3(), b.Client, b.Name)
}

func TestNothingIsDeletedOnTheWordOfABadListing(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("data"), meddle(t, source)
	b.Put("key", []byte("x"))
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 1})
	m.Delete = true
	for listing, failed := range map[string]int64{"<ListBucketResult/>": 0, "<html>Welcome</html>": 1} {
		m.set(func(resp *http.Response) {
			if q := resp.Request.URL.Query(); q.Has("list-type") && !q.Has("max-keys") {
				resp.Header.Del("Content-Length")
				resp.Body = io.NopCloser(strings.NewReader(listing))
			}
		})
		if result, notes := run(t, n, m.ImportOptions); result.Deleted > 0 || result.Failed != failed {
			t.Fatalf("%s gave %+v\n%s", listing, result, notes)
		}
	}
}

func TestAWrongKeyIsNamedAndNotShown(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	for says, o := range map[string]client.ImportOptions{
		"SignatureDoesNotMatch": {URL: source.S3URL, AccessKey: nodetest.AccessKey, SecretKey: "hunter22"},
		"TARN_PEER_ACCESS_KEY":  {URL: source.S3URL},
		"does not go in its":    {URL: "http://me:hunter22@" + testkit.FreeAddr(t)},
	} {
		if _, err := n.Admin().Import(t.Context(), o, nil, nil); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter22") {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}
