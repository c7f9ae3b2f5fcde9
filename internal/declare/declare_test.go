package declare

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/testkit"
)

func TestWhatANodeWaitsFor(t *testing.T) {
	for name, c := range map[string]struct {
		fails string // its first call
		with  error
		want  string
	}{
		"all is well":                    {"", nil, "listener key usable peer:admin"},
		"a group has no leader":          {"key", refusal.New(refusal.ServiceUnavailable, ""), "listener key peer:admin key usable"},
		"the coordination store is down": {"listener", coord.ErrUnavailable, "listener key usable peer:admin listener"},
		"the peer refuses for now":       {"peer:admin", refusal.New(refusal.InvalidArgument, ""), "listener key usable peer:admin peer:admin"},
		"the site refuses an entry":      {"key", refusal.New(refusal.StorageFull, ""), "listener key usable peer:admin"},
		"an entry is wrong":              {"listener", refusal.New(refusal.InvalidArgument, "no"), "listener the declared listener hook: InvalidArgument: no"},
	} {
		var calls []string
		call := func(what string) (err error) {
			if calls = append(calls, what); what == c.fails {
				err, c.with = c.with, nil
			}
			return err
		}
		notReady := errors.New("not yet")
		site := Site{
			Ready:    func(context.Context) (err error) { err, notReady = notReady, nil; return err },
			Key:      func(context.Context, client.KeySpec) error { return call("key") },
			Listener: func(context.Context, client.Listener, string) error { return call("listener") },
			Peer:     func(_ context.Context, p config.Peer) error { return call("peer:" + p.AccessKey) },
			Logger:   testkit.Logger(t),
		}
		settings := config.Config{
			RootKey: config.Credentials{AccessKey: "admin"},
			Keys:    []config.Key{{}}, Listeners: []config.Listener{{Name: "hook"}}, Peers: []config.Peer{{}},
		}
		if err := Apply(t.Context(), settings, site, func() { calls = append(calls, "usable") }); err != nil {
			calls = append(calls, err.Error())
		}
		if got := strings.Join(calls, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
