// Package importer_test imports into real nodes, from MinIO and from other nodes.
package importer_test

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/nodetest"
	"github.com/tarn-store/tarn/internal/testkit"
)

// startMinIO returns a real one, in a region that the import has to learn.
func startMinIO(t *testing.T, like *nodetest.Node) (url string, c *s3.Client) {
	program, address, dir := testkit.Need(t, "minio", "it is the source of an import"), testkit.FreeAddr(t), t.TempDir()
	cmd := exec.CommandContext(t.Context(), program, "server", "--quiet", "--address", address, "--certs-dir", dir+"/certs", dir+"/data")
	cmd.Env = []string{
		"HOME=" + dir, "MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off", "MINIO_SITE_REGION=eu-north-1",
		"MINIO_ROOT_USER=" + nodetest.AccessKey, "MINIO_ROOT_PASSWORD=" + nodetest.SecretKey,
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	url = "http://" + address
	c = s3.New(like.S3().Options(), func(o *s3.Options) { o.BaseEndpoint, o.Region = &url, "eu-north-1" })
	testkit.Eventually(t, "MinIO to start", func() bool {
		_, err := c.ListBuckets(t.Context(), nil)
		return err == nil
	})
	return url, c
}

// run imports, and returns the notes as text.
func run(t *testing.T, n *nodetest.Node, o client.ImportOptions) (result client.ImportResult, notes string) {
	t.Helper()
	o.AccessKey, o.SecretKey = nodetest.AccessKey, nodetest.SecretKey
	result, err := n.Admin().Import(t.Context(), o, nil, func(note client.ImportNote) error {
		notes += fmt.Sprintf("%s/%s: %s\n", note.Bucket, note.Key, note.Message)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return result, notes
}

// expect imports, and checks the counts of versions and that each text is in a note.
func expect(t *testing.T, n *nodetest.Node, o client.ImportOptions, want client.ImportResult, says ...string) {
	t.Helper()
	result, notes := run(t, n, o)
	result.Buckets, result.Bytes = 0, 0
	if result != want || len(says) == 0 && notes != "" || slices.ContainsFunc(says, func(s string) bool { return !strings.Contains(notes, s) }) {
		t.Fatalf("got %+v\nwant %+v saying %q\n%s", result, want, says, notes)
	}
}

func put(t *testing.T, c *s3.Client, bucket, key, content string) *string {
	return testkit.Must(c.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: strings.NewReader(content)})).VersionId
}

func remove(t *testing.T, c *s3.Client, bucket, key string, id *string) {
	testkit.Must(c.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &bucket, Key: &key, VersionId: id}))
}

func setVersioning(t *testing.T, c *s3.Client, bucket string, status types.BucketVersioningStatus) {
	testkit.Must(c.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{Bucket: &bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: status}}))
}

func putParts(t *testing.T, c *s3.Client, bucket, key string, sizes ...int) {
	const crc = types.ChecksumAlgorithmCrc32
	upload := testkit.Must(c.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &bucket, Key: &key, ChecksumAlgorithm: crc}))
	var done types.CompletedMultipartUpload
	for i, size := range sizes {
		number := aws.Int32(int32(i + 1))
		out := testkit.Must(c.UploadPart(t.Context(), &s3.UploadPartInput{
			Bucket: &bucket, Key: &key, UploadId: upload.UploadId, PartNumber: number, ChecksumAlgorithm: crc, Body: bytes.NewReader(bytes.Repeat([]byte{byte(i)}, size)),
		}))
		done.Parts = append(done.Parts, types.CompletedPart{PartNumber: number, ETag: out.ETag, ChecksumCRC32: out.ChecksumCRC32})
	}
	testkit.Must(c.CompleteMultipartUpload(t.Context(), &s3.CompleteMultipartUploadInput{Bucket: &bucket, Key: &key, UploadId: upload.UploadId, MultipartUpload: &done}))
}

// look describes every version of a bucket as a client sees it.
func look(t *testing.T, c *s3.Client, bucket string) (all []string) {
	ctx := t.Context()
	list := testkit.Must(c.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &bucket}))
	for _, m := range list.DeleteMarkers {
		all = append(all, fmt.Sprintln("marker", *m.Key, *m.VersionId, *m.IsLatest, m.LastModified))
	}
	for _, v := range list.Versions {
		o := testkit.Must(c.GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket, Key: v.Key, VersionId: v.VersionId}))
		line := fmt.Sprintln(*v.Key, *v.VersionId, *v.IsLatest, v.LastModified, *v.ETag, md5.Sum(testkit.Must(io.ReadAll(o.Body))), o.Body.Close(), o.Metadata,
			aws.ToString(o.ContentType), aws.ToString(o.ContentEncoding), aws.ToString(o.CacheControl), aws.ToString(o.ChecksumCRC32),
			o.ObjectLockMode, o.ObjectLockRetainUntilDate, o.ObjectLockLegalHoldStatus == types.ObjectLockLegalHoldStatusOn)
		line += nodetest.TagText(testkit.Must(c.GetObjectTagging(ctx, &s3.GetObjectTaggingInput{Bucket: &bucket, Key: v.Key, VersionId: v.VersionId})).TagSet)
		if strings.Contains(*v.ETag, "-") {
			head := testkit.Must(c.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &bucket, Key: v.Key, VersionId: v.VersionId, PartNumber: aws.Int32(1)}))
			line += fmt.Sprint(" first part ", *head.ContentLength)
		}
		all = append(all, line)
	}
	return all
}

func mirrors(t *testing.T, here, there *s3.Client, buckets ...string) {
	t.Helper()
	for _, bucket := range buckets {
		if have, want := look(t, here, bucket), look(t, there, bucket); !slices.Equal(have, want) {
			t.Fatalf("%s has\n%s\nand the source\n%s", bucket, strings.Join(have, "\n"), strings.Join(want, "\n"))
		}
	}
}

func isPublic(t *testing.T, n *nodetest.Node, path string) bool {
	resp, err := n.HTTP().Get(n.S3URL + path)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}
