package importer_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/nodetest"
	"github.com/tarn-store/tarn/internal/testkit"
)

// answering replaces the source's replies for one sub-resource.
func answering(name string, status int, body string) func(*http.Response) {
	return func(resp *http.Response) {
		if resp.Request.URL.Query().Has(name) {
			resp.Header.Del("Content-Length")
			resp.StatusCode, resp.Body = status, io.NopCloser(strings.NewReader(body))
		}
	}
}

func readPolicy(principal string) *string {
	return aws.String(`{"Statement":[{"Effect":"Allow","Principal":{"AWS":"` + principal + `"},"Action":"s3:GetObject","Resource":"arn:aws:s3:::site/*"}]}`)
}

func TestPublicGrantsDoNotCarryWithoutTheirGuards(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("site"), meddle(t, source)
	b.Put("page", []byte("x"))
	testkit.Must(b.PutObjectAcl(t.Context(), &s3.PutObjectAclInput{Bucket: &b.Name, Key: aws.String("page"), ACL: types.ObjectCannedACLPublicRead}))
	testkit.Must(b.PutBucketAcl(t.Context(), &s3.PutBucketAclInput{Bucket: &b.Name, ACL: types.BucketCannedACLPublicRead}))
	quick, want := m.ImportOptions, client.ImportResult{Copied: 1}
	quick.Quick = true
	for name, fault := range map[string]func(*http.Response){
		"a refused policy":     answering("policy", http.StatusOK, `{"Statement":[{"Effect":"Deny","Novelty":true}]}`),
		"an unreadable policy": answering("policy", http.StatusForbidden, ""),
		"an unreadable block":  answering("publicAccessBlock", http.StatusForbidden, ""),
	} {
		m.set(fault)
		expect(t, n, quick, want, "site/: its public ACL was not carried", "site/page: its public ACL was not carried")
		if isPublic(t, n, "/site/page") || isPublic(t, n, "/site") {
			t.Fatalf("it is public after %s", name)
		}
		m.set(func(*http.Response) {})
		want = client.ImportResult{Updated: 1}
		expect(t, n, m.ImportOptions, want)
		if !isPublic(t, n, "/site/page") || !isPublic(t, n, "/site") {
			t.Fatalf("it is still private without %s", name)
		}
	}
}

func TestPoliciesThatMeanMoreHereAreReported(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("site"), meddle(t, source)
	b.Put("page", []byte("x"))
	testkit.Must(b.PutBucketPolicy(t.Context(), &s3.PutBucketPolicyInput{Bucket: &b.Name, Policy: readPolicy("arn:aws:iam::123456789012:user/alice")}))
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 1}, "its policy names alice")

	testkit.Must(b.PutBucketPolicy(t.Context(), &s3.PutBucketPolicyInput{Bucket: &b.Name, Policy: readPolicy("*")}))
	m.set(answering("publicAccessBlock", http.StatusForbidden, ""))
	expect(t, n, m.ImportOptions, client.ImportResult{Unchanged: 1}, "policy setting was not carried: it is public")
	if isPublic(t, n, "/site/page") {
		t.Fatal("it is public without its block")
	}

	m.set(func(*http.Response) {})
	expect(t, n, m.ImportOptions, client.ImportResult{Unchanged: 1})
	m.set(answering("policy", http.StatusForbidden, ""))
	expect(t, n, m.ImportOptions, client.ImportResult{Unchanged: 1, Failed: 1}, "already had here makes it public")
}

func TestTagsThatAreNotCountedOnHead(t *testing.T) {
	t.Parallel()
	source, n := nodetest.Start(t), nodetest.Start(t)
	b, m := source.MakeBucket("data"), meddle(t, source)
	b.Put("small", []byte("x"))
	putParts(t, b.Client, b.Name, "parts", 5<<20, 1)
	for _, key := range []string{"small", "parts"} {
		tags := &types.Tagging{TagSet: []types.Tag{{Key: aws.String("keep"), Value: aws.String("yes")}}}
		testkit.Must(b.PutObjectTagging(t.Context(), &s3.PutObjectTaggingInput{Bucket: &b.Name, Key: &key, Tagging: tags}))
	}
	uncounted := func(resp *http.Response) {
		if resp.Request.Method == http.MethodHead {
			resp.Header.Del("X-Amz-Tagging-Count")
		}
	}
	m.set(uncounted)
	expect(t, n, m.ImportOptions, client.ImportResult{Copied: 2})
	expect(t, n, m.ImportOptions, client.ImportResult{Unchanged: 2})
	m.set(func(resp *http.Response) {
		uncounted(resp)
		answering("tagging", http.StatusForbidden, "")(resp)
	})
	expect(t, n, m.ImportOptions, client.ImportResult{Unchanged: 2}, "tags could not be read")
	mirrors(t, n.S3(), b.Client, b.Name)

	m.set(uncounted)
	testkit.Must(b.DeleteObjectTagging(t.Context(), &s3.DeleteObjectTaggingInput{Bucket: &b.Name, Key: aws.String("small")}))
	expect(t, n, m.ImportOptions, client.ImportResult{Updated: 1, Unchanged: 1})
}
