package admin

import (
	"context"
	"testing"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

func TestAWatchEndsWhenItsKeyIsMadeAnew(t *testing.T) {
	scope := func(prefix string) *change.Scope { return &change.Scope{Prefix: prefix} }
	for name, c := range map[string]struct {
		was  *change.Scope
		now  Credential
		err  error
		want refusal.Code
	}{
		"the same":        {was: scope("a/"), now: Credential{Account: "alice", Scope: scope("a/")}},
		"another account": {now: Credential{Account: "bob"}, want: refusal.AccessDenied},
		"narrowed":        {now: Credential{Account: "alice", Scope: scope("a/")}, want: refusal.AccessDenied},
		"another scope":   {was: scope("a/"), now: Credential{Account: "alice", Scope: scope("b/")}, want: refusal.AccessDenied},
		"removed":         {err: refusal.New(refusal.InvalidAccessKeyID, "gone"), want: refusal.InvalidAccessKeyID},
	} {
		w := Watch{Lookup: func(context.Context, string) (Credential, error) { return c.now, c.err }}
		caller := &op.Caller{Actor: &change.Actor{Account: "alice", Principal: "key"}, Scope: c.was}
		if err := w.checkKey(t.Context(), caller); refusal.CodeOf(err) != c.want {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
