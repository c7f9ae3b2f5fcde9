package admin

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/keyring"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/policy"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/seal"
)

var (
	// An account's name is also its id in ACL headers and policies, so it has none of their punctuation.
	accountPattern = regexp.MustCompile(`^[\pL\pN]([\pL\pN ._@+-]{0,62}[\pL\pN._@+-])?$`)
	scopedBucket   = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
)

// Keys manages access keys.
type Keys struct {
	Doer   op.Doer
	Secret seal.Secret
	// List returns the stored keys, as of no earlier than the call.
	List func(ctx context.Context) ([]*change.Key, error)
	// RootAccessKey is not stored, and no other key may take its name.
	RootAccessKey string
	Now           func() time.Time
}

// Routes implements Area.
func (k Keys) Routes() []Route {
	return []Route{
		{Pattern: "POST /_tarn/v1/keys", Access: Root, Handler: JSON(k.create)},
		{Pattern: "GET /_tarn/v1/keys", Access: Root, Handler: JSON(k.list)},
		{Pattern: "DELETE /_tarn/v1/keys/{key}", Access: Root, Handler: JSON(k.remove)},
	}
}

func (k Keys) create(r *Request, spec client.KeySpec) (client.Key, error) {
	if spec.AccessKey == "" && spec.SecretKey == "" {
		made := config.NewCredentials()
		spec.AccessKey, spec.SecretKey = made.AccessKey, string(made.SecretKey)
	}
	key, err := k.record(spec)
	if err != nil {
		return client.Key{}, err
	}
	if !spec.Expires.IsZero() && !spec.Expires.After(k.Now()) {
		return client.Key{}, refusal.New(refusal.InvalidArgument, "the key would have expired already, at %s", spec.Expires.UTC().Format(time.RFC3339))
	}
	if err := k.put(r.Context(), r.Caller, &op.PutKey{Key: key}); err != nil {
		return client.Key{}, err
	}
	made := describeKey(key)
	made.SecretKey = spec.SecretKey
	return made, nil
}

// Ensure makes a key exist as spec says, replacing one of that name that
// differs. It writes nothing if there is nothing to change.
func (k Keys) Ensure(ctx context.Context, spec client.KeySpec) error {
	want, err := k.record(spec)
	if err != nil {
		return err
	}
	keys, err := k.List(ctx)
	if err != nil {
		return err
	}
	for _, have := range keys {
		if have.AccessKey != want.AccessKey || have.Removed {
			continue
		}
		secret, _ := k.Secret.Open(keyring.SealPurpose, have.SealedSecret) // One that does not open differs.
		if string(secret) == spec.SecretKey && have.Account == want.Account && have.ExpiresMs == want.ExpiresMs && have.Scope.EqualVT(want.Scope) {
			return nil
		}
	}
	return k.put(ctx, op.Server(), &op.PutKey{Key: want, Replace: true})
}

func (k Keys) put(ctx context.Context, caller *op.Caller, put *op.PutKey) error {
	_, err := k.Doer.Do(ctx, &op.Request{Caller: caller, Group: ids.SystemGroup, Op: &op.Request_PutKey{PutKey: put}})
	return err
}

// CheckKey refuses a key that no site would take.
func CheckKey(spec client.KeySpec) error {
	if !accountPattern.MatchString(spec.Account) || spec.Account == policy.Anonymous {
		return refusal.New(refusal.InvalidArgument,
			"%q cannot name an account: use up to 64 letters, digits and . _ @ + -, other than %q", spec.Account, policy.Anonymous)
	}
	if err := (config.Credentials{AccessKey: spec.AccessKey, SecretKey: config.Secret(spec.SecretKey)}).Validate(); err != nil {
		return refusal.New(refusal.InvalidArgument, "%v", err)
	}
	_, err := scopeOf(spec.KeyScope)
	return err
}

// record checks a key, and returns it as it is stored.
func (k Keys) record(spec client.KeySpec) (*change.Key, error) {
	if err := CheckKey(spec); err != nil {
		return nil, err
	}
	if spec.AccessKey == k.RootAccessKey {
		return nil, refusal.New(refusal.Conflict, "%q is the root key", spec.AccessKey)
	}
	scope, err := scopeOf(spec.KeyScope)
	if err != nil {
		return nil, err
	}
	key := &change.Key{
		AccessKey: spec.AccessKey, Account: spec.Account, Scope: scope, Created: k.Now().UnixNano(),
		SealedSecret: k.Secret.Seal(keyring.SealPurpose, []byte(spec.SecretKey)),
	}
	if !spec.Expires.IsZero() {
		key.ExpiresMs = max(spec.Expires.UnixMilli(), 1) // Zero would be never.
	}
	return key, nil
}

// scopeOf returns nil for no limits, which is what makes a key of root's a root key.
func scopeOf(s client.KeyScope) (*change.Scope, error) {
	if s.Buckets != nil && len(s.Buckets) == 0 {
		// Whoever computed a list and got none did not mean a key for every bucket.
		return nil, refusal.New(refusal.InvalidArgument, "the list of buckets is empty; name at least one, or leave it out to set no such limit")
	}
	if s.Buckets == nil && s.Prefix == "" && !s.ReadOnly && s.Policy == "" {
		return nil, nil
	}
	for _, bucket := range s.Buckets {
		if !scopedBucket.MatchString(bucket) {
			return nil, refusal.New(refusal.InvalidBucketName, "%q is not a bucket's name; a prefix is given apart, and wildcards need a policy", bucket)
		}
	}
	scope := &change.Scope{Buckets: s.Buckets, Prefix: s.Prefix, ReadOnly: s.ReadOnly, Policy: []byte(s.Policy)}
	return scope, access.CheckScope(scope)
}

func (k Keys) list(r *Request, _ None) ([]client.Key, error) {
	stored, err := k.List(r.Context())
	keys := []client.Key{}
	for _, key := range stored {
		if !key.Removed {
			keys = append(keys, describeKey(key))
		}
	}
	slices.SortFunc(keys, func(a, b client.Key) int {
		return cmp.Or(cmp.Compare(a.AccountID, b.AccountID), cmp.Compare(a.AccessKey, b.AccessKey))
	})
	return keys, err
}

func (k Keys) remove(r *Request, _ None) (None, error) {
	name := r.PathValue("key")
	if name == k.RootAccessKey {
		return None{}, refusal.New(refusal.InvalidArgument, "the root key cannot be removed: restart each node with another")
	}
	if err := config.CheckAccessKey(name); err != nil {
		return None{}, refusal.New(refusal.NotFound, "there is no such key: %v", err)
	}
	_, err := k.Doer.Do(r.Context(), &op.Request{
		Caller: r.Caller, Group: ids.SystemGroup, Op: &op.Request_RemoveKey{RemoveKey: &op.RemoveKey{AccessKey: name}},
	})
	return None{}, err
}

func describeKey(k *change.Key) client.Key {
	scope := k.GetScope()
	key := client.Key{
		AccessKey: k.AccessKey, AccountID: k.Account, Created: time.Unix(0, k.Created).UTC(),
		KeyScope: client.KeyScope{
			Buckets: scope.GetBuckets(), Prefix: scope.GetPrefix(), ReadOnly: scope.GetReadOnly(), Policy: string(scope.GetPolicy()),
		},
	}
	if k.ExpiresMs != 0 {
		key.Expires = time.UnixMilli(k.ExpiresMs).UTC()
	}
	if k.PeerSite != 0 {
		key.PeerSite = ids.Site(k.PeerSite).String()
	}
	return key
}
