package cork_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/tarn-store/tarn/internal/s3api/cork"
)

// Whatever its size, a reply arrives whole, and leaves nothing behind for the next.
func TestEveryReplyArrives(t *testing.T) {
	content := bytes.Repeat([]byte("0123456789abcde"), 20_000)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Content-Length", r.URL.RawQuery)
		cork.Expect(r.Context(), size)
		_, _ = w.Write(content[:size])
	}))
	server.Listener, server.Config.ConnContext = cork.Listener(server.Listener), cork.Context
	server.Start()
	defer server.Close()
	client := server.Client()
	client.Timeout = time.Minute

	sizes := []int{0, 1, 2048, 8191, 8192, 65536, len(content)}
	for size := 3950; size < 4110; size++ {
		sizes = append(sizes, size)
	}
	for _, size := range sizes {
		reply, err := client.Get(server.URL + "?" + strconv.Itoa(size))
		if err != nil {
			t.Fatalf("%d bytes: %v", size, err)
		}
		got, err := io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		if err != nil || !bytes.Equal(got, content[:size]) {
			t.Fatalf("%d bytes: got %d, %v", size, len(got), err)
		}
	}
}
