package rewind_test

import (
	"bytes"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/nodetest"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/testkit"
)

// BenchmarkRewind100Keys plans and applies the rewind of 100 deletes. The time
// should not depend on the size of the bucket.
func BenchmarkRewind100Keys(b *testing.B) {
	const changed, writers = 100, 250
	name := func(i int) string { return fmt.Sprintf("key/%08d", i) }
	for _, keys := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint("of=", keys), func(b *testing.B) {
			n := nodetest.Start(b, nodetest.OnDisk(b))
			bucket := n.MakeBucket("bench")
			var fill errgroup.Group
			for first := range writers {
				fill.Go(func() (err error) {
					for i := first; i < keys && err == nil; i += writers {
						staged := testkit.Must(n.Router().Stage(b.Context(), "bench", bytes.NewReader([]byte{1}), 1))
						put := &op.Put{Object: &change.Object{Size: 1, Etag: "1", Parts: []*change.Part{{Body: staged.Body}}}, Staged: []*op.Staged{staged}}
						_, err = n.Router().Do(b.Context(), &op.Request{Caller: op.Server(), Bucket: "bench", Key: name(i), Op: &op.Request_Put{Put: put}})
					}
					return err
				})
			}
			if err := fill.Wait(); err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				b.StopTimer()
				then := moment()
				for i := range changed {
					bucket.Delete(name(i * keys / changed))
				}
				b.StartTimer()
				if result := rewind(b, n, "bench", then); result.Done != changed {
					b.Fatalf("%+v", result)
				}
			}
		})
	}
}
