// Package keyring says what an access key stands for, from this node's copy of
// the system group.
//
// A key is refused as unknown only after the copy is shown to be current, so a
// new key works at once on every node. A removed one stops as soon as the
// removal arrives; a node that is cut off refuses all but root after ten seconds.
package keyring

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/seal"
)

// SealPurpose is what the secrets of access keys are sealed for.
const SealPurpose = "access key"

const (
	// refreshAfter is when the copy is confirmed again in the background, and
	// trustFor when a request has to wait for that.
	refreshAfter = 2 * time.Second
	trustFor     = 10 * time.Second
	maxCached    = 10_000
)

// Credential is what is known of an access key that is in force.
type Credential struct {
	Secret   string
	Account  string
	Scope    *change.Scope
	PeerSite ids.Site
}

// Config is what a keyring needs.
type Config struct {
	Host   *replica.Host
	Secret seal.Secret
	// The root key is the node's own, and is not stored in any group.
	RootAccessKey, RootSecretKey string
	Now                          func() time.Time
}

// Keyring is safe for concurrent use.
type Keyring struct {
	cfg        Config
	confirmed  atomic.Pointer[time.Time]
	refreshing atomic.Bool

	mu sync.Mutex
	// cached holds opened keys for as long as the copy stays at cachedAt.
	cached   map[string]entry
	cachedAt uint64
}

type entry struct {
	Credential
	expiresMs int64
}

// New returns a keyring.
func New(cfg Config) *Keyring { return &Keyring{cfg: cfg, cached: map[string]entry{}} }

// Lookup refuses a key that is unknown, removed or expired.
func (k *Keyring) Lookup(ctx context.Context, accessKey string) (Credential, error) {
	if accessKey == k.cfg.RootAccessKey {
		return Credential{Secret: k.cfg.RootSecretKey, Account: change.RootAccount}, nil
	}
	system, err := k.recent(ctx)
	if err != nil {
		return Credential{}, err
	}
	e, found, err := k.find(system, accessKey)
	if err == nil && !found {
		if system, err = k.current(ctx); err == nil {
			e, found, err = k.find(system, accessKey)
		}
	}
	switch {
	case err != nil:
		return Credential{}, err
	case !found:
		return Credential{}, refusal.New(refusal.InvalidAccessKeyID, "the access key does not exist at this site")
	case e.expiresMs != 0 && k.cfg.Now().UnixMilli() >= e.expiresMs:
		return Credential{}, refusal.New(refusal.InvalidAccessKeyID, "the access key expired at %s", time.UnixMilli(e.expiresMs).UTC().Format(time.RFC3339))
	}
	return e.Credential, nil
}

func (k *Keyring) find(system *replica.Replica, accessKey string) (e entry, found bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if at := system.Applied(); at != k.cachedAt || len(k.cached) >= maxCached {
		clear(k.cached)
		k.cachedAt = at
	}
	if e, found = k.cached[accessKey]; found {
		return e, true, nil
	}
	key, err := system.State().Key(accessKey)
	if key == nil || key.Removed {
		return e, false, err
	}
	secret, err := k.cfg.Secret.Open(SealPurpose, key.SealedSecret)
	if err != nil {
		return e, false, err
	}
	e = entry{Credential{string(secret), key.Account, key.Scope, ids.Site(key.PeerSite)}, key.ExpiresMs}
	k.cached[key.AccessKey] = e
	return e, true, nil
}

// current returns the copy once it has all that was committed before the call.
func (k *Keyring) current(ctx context.Context) (*replica.Replica, error) {
	asked := time.Now() // The monotonic clock: a jump must not extend the trust.
	system := k.cfg.Host.Get(ids.SystemGroup)
	if system == nil || system.Barrier(ctx) != nil {
		return nil, refusal.New(refusal.ServiceUnavailable, "this node cannot confirm its copy of the keys with a majority of the site")
	}
	k.confirmed.Store(&asked)
	return system, nil
}

// recent returns the copy if it was current not long ago.
func (k *Keyring) recent(ctx context.Context) (*replica.Replica, error) {
	system, at := k.cfg.Host.Get(ids.SystemGroup), k.confirmed.Load()
	if system == nil || at == nil || time.Since(*at) > trustFor {
		return k.current(ctx)
	}
	if time.Since(*at) > refreshAfter && k.refreshing.CompareAndSwap(false, true) {
		go func() {
			defer k.refreshing.Store(false)
			// If this fails, trust runs out and a request is told.
			_, _ = k.current(context.WithoutCancel(ctx))
		}()
	}
	return system, nil
}

// Keys returns the stored keys that have not been removed.
func (k *Keyring) Keys(ctx context.Context) ([]*change.Key, error) {
	all, err := k.records(ctx)
	return slices.DeleteFunc(all, (*change.Key).GetRemoved), err
}

// HasAccount reports whether an account has ever had a key.
func (k *Keyring) HasAccount(ctx context.Context, account string) (bool, error) {
	if account == change.RootAccount {
		return true, nil
	}
	all, err := k.records(ctx)
	return slices.ContainsFunc(all, func(key *change.Key) bool { return key.Account == account }), err
}

func (k *Keyring) records(ctx context.Context) ([]*change.Key, error) {
	system, err := k.current(ctx)
	if err != nil {
		return nil, err
	}
	return system.State().Keys()
}
