package client

import (
	"context"
	"net/http"
	"time"
)

// KeyScope narrows what a key may do. The zero value narrows nothing.
type KeyScope struct {
	// Buckets, unless nil, are all that the key has, whoever owns them. A list
	// that is empty but not nil is refused.
	Buckets []string `json:"buckets,omitzero"`
	// Prefix limits the key to objects whose names start so.
	Prefix   string `json:"prefix,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Policy is an identity policy in JSON.
	Policy  string    `json:"policy,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// KeySpec is a key to make.
type KeySpec struct {
	// Account exists from the making of its first key.
	Account string `json:"account"`
	// AccessKey and SecretKey import a key. If both are empty, they are generated.
	AccessKey string `json:"access_key,omitempty"`
	SecretKey string `json:"secret_key,omitempty"`
	KeyScope
}

// Key is an access key.
type Key struct {
	AccessKey string `json:"access_key"`
	// SecretKey is given only by CreateKey.
	SecretKey string `json:"secret_key,omitempty"`
	// AccountID is the account's name, as ACLs and policies give it.
	AccountID string    `json:"account_id"`
	Created   time.Time `json:"created"`
	// PeerSite is set on a key with which that site replicates to this one.
	PeerSite string `json:"peer_site,omitempty"`
	KeyScope
}

// CreateKey makes a key. Like the other calls on keys, it needs the root key.
func (c *Client) CreateKey(ctx context.Context, spec KeySpec) (Key, error) {
	return fetch[Key](ctx, c, http.MethodPost, apiPath("keys"), spec)
}

// Keys lists all keys but the root key, by account.
func (c *Client) Keys(ctx context.Context) ([]Key, error) {
	return fetch[[]Key](ctx, c, http.MethodGet, apiPath("keys"), nil)
}

// RemoveKey removes a key. Its account keeps what it owns.
func (c *Client) RemoveKey(ctx context.Context, accessKey string) error {
	return c.call(ctx, http.MethodDelete, apiPath("keys", accessKey), nil, nil)
}
