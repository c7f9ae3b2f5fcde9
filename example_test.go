package tarn_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tarn-store/tarn"
	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/listener"
)

// In a test, use t.TempDir() for the directory and t.Cleanup to close the node.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "tarn")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	node, err := tarn.Start(ctx, tarn.Config{Data: dir, Buckets: []string{"photos"}})
	check(err)
	defer func() { check(node.Close()) }()

	put(ctx, node, "photos", "cat.txt", "meow")

	buckets, err := node.Admin().Buckets(ctx)
	check(err)
	fmt.Println(buckets[0].Name, buckets[0].Objects, buckets[0].Bytes)
	// Output: photos 1 4
}

// A sink of your own gets every event at least once, in order for each key.
func Example_sink() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "tarn")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	keys := make(keySink)
	node, err := tarn.Start(ctx, tarn.Config{
		Data:    dir,
		Buckets: []string{"photos"},
		Sinks:   map[string]listener.Driver{"keys": keys},
	})
	check(err)
	defer func() { check(node.Close()) }()

	_, err = node.Admin().AddListener(ctx, client.ListenerSpec{
		Listener: client.Listener{Name: "index", URL: "keys:", AllBuckets: true},
	})
	check(err)
	put(ctx, node, "photos", "cat.txt", "meow")

	fmt.Println(<-keys)
	// Output: photos/cat.txt
}

// keySink hands the key of each event to whoever reads the channel.
type keySink chan string

func (keySink) Check(t listener.Target) (listener.Plan, error) {
	return listener.Plan{DisplayURL: t.URL}, nil
}

func (s keySink) Open(context.Context, listener.Stream) (listener.Sink, error) { return s, nil }

func (s keySink) Send(ctx context.Context, batch []listener.Message) (acknowledged int, err error) {
	for i, message := range batch {
		select {
		case s <- message.Key:
		case <-ctx.Done():
			return i, ctx.Err()
		}
	}
	return len(batch), nil
}

func (keySink) Close() error { return nil }

// put stores an object. Any S3 client would do.
func put(ctx context.Context, node *tarn.Node, bucket, key, text string) {
	accessKey, secretKey := node.RootKey()
	s3, err := minio.New(strings.TrimPrefix(node.URL(), "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""),
	})
	check(err)
	_, err = s3.PutObject(ctx, bucket, key, strings.NewReader(text), int64(len(text)), minio.PutObjectOptions{})
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
