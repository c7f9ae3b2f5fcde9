package demo

import (
	"encoding/json"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	maxMessageBytes = 1 << 20
	// maxEvents is far more than the story raises. What the user does afterwards needs no counting.
	maxEvents = 10_000
)

// hook is a webhook that counts events. One that is delivered again counts once.
type hook struct {
	url    string
	server *http.Server

	mu   sync.Mutex
	seen map[string]bool
}

func startHook() (*hook, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	h := &hook{url: "http://" + listener.Addr().String() + "/events", seen: map[string]bool{}}
	h.server = &http.Server{Handler: h, ReadHeaderTimeout: time.Minute}
	go func() { _ = h.server.Serve(listener) }() // If it fails, the story misses its events and says so.
	return h, nil
}

func (h *hook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var message struct {
		Records []struct{ Tarn struct{ ID string } }
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessageBytes)).Decode(&message); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, record := range message.Records {
		if len(h.seen) < maxEvents {
			h.seen[record.Tarn.ID] = true
		}
	}
}

func (h *hook) events() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.seen)
}

func (h *hook) close() error { return h.server.Close() }
