// Package join is the exchange by which a new node gets the site's secret and
// becomes one of its nodes.
//
// The request is signed with the root key, and carries a fresh X25519 key. The
// answer is sealed under what that and another fresh key agree on, mixed with the
// root secret. So even over plain HTTP nobody without the root key can read or
// forge it, and learning that key later does not open a recording.
package join

import (
	"context"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/seal"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/transport"
	"github.com/tarn-store/tarn/internal/version"
)

// Path is where a node takes requests to join.
const Path = "/_tarn/v1/join"

const purpose = "join"

// Application is what a new node says of itself.
type Application struct {
	Node  site.Node `json:"node"`
	Coord string    `json:"coord"`
	// Site is zero to only ask for the welcome. The node saves that, and then asks
	// to be admitted to the site that it named, so a crash leaves no stranger behind.
	Site ids.Site `json:"site,omitzero"`
}

// Welcome is what a node needs to take part.
type Welcome struct {
	Site   site.Site
	Secret seal.Secret
	// Nodes is empty until the node is admitted.
	Nodes []site.Node
}

type request struct {
	Application
	Version   string              `json:"version"`
	Format    int                 `json:"format"`
	Protocols transport.Protocols `json:"protocols"`
	Key       []byte              `json:"key"`
}

type reply struct {
	Key    []byte `json:"key"`
	Sealed []byte `json:"sealed"`
}

type sealedWelcome struct {
	Site   site.Site   `json:"site"`
	Secret string      `json:"secret"`
	Nodes  []site.Node `json:"nodes"`
}

// sessionKey is the same at both ends. transcript is both public keys.
func sessionKey(ours *ecdh.PrivateKey, theirs, transcript []byte, root config.Credentials) (key seal.Secret, err error) {
	public, err := ecdh.X25519().NewPublicKey(theirs)
	if err != nil {
		return key, err
	}
	shared, err := ours.ECDH(public)
	if err != nil {
		return key, err
	}
	derived, err := hkdf.Key(sha256.New, shared, []byte(root.SecretKey), "tarn join: "+string(transcript), len(key))
	copy(key[:], derived)
	return key, err
}

// Door answers those who ask to join.
type Door struct {
	Site    site.Site
	Secret  seal.Secret
	RootKey config.Credentials
	Coord   string
	Admit   func(context.Context, site.Node) ([]site.Node, error)
}

// Answer serves a request whose signature, by accessKey, has been checked. It
// takes JSON with fields that it does not know, so that another release is told
// what is wrong.
func (d Door) Answer(ctx context.Context, accessKey string, body json.RawMessage) (json.RawMessage, error) {
	var req request
	if accessKey != d.RootKey.AccessKey {
		return nil, refusal.New(refusal.AccessDenied, "a node joins with the root key that the other nodes are started with")
	}
	if err := json.Unmarshal(body, &req); err != nil {
		return nil, refusal.New(refusal.InvalidArgument, "the request to join is unreadable: %v", err)
	}
	if err := d.check(req); err != nil {
		return nil, err
	}
	ours, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	public := ours.PublicKey().Bytes()
	key, err := sessionKey(ours, req.Key, slices.Concat(req.Key, public), d.RootKey)
	if err != nil {
		return nil, refusal.New(refusal.InvalidArgument, "the request to join has no usable key: %v", err)
	}
	w := sealedWelcome{Site: d.Site, Secret: d.Secret.Encode()}
	if req.Site != 0 {
		req.Node.Leaving = false
		if w.Nodes, err = d.Admit(ctx, req.Node); err != nil {
			return nil, err
		}
	}
	plain, err := json.Marshal(w)
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply{Key: public, Sealed: key.Seal(purpose, plain)})
}

func (d Door) check(req request) error {
	url, err := config.ParseURL(req.Node.URL)
	switch {
	case req.Format != site.Format || !req.Protocols.Overlap(transport.Spoken()):
		return refusal.New(refusal.Conflict, "the site runs version %q, which cannot work with this node's version %.64q: upgrade the older", version.String(), req.Version)
	case !sameCoord(req.Coord, d.Coord):
		return refusal.New(refusal.Conflict, "the site runs with --coord %s, and this node with --coord %.256s: give it the same", d.Coord, req.Coord)
	case req.Site != 0 && req.Site != d.Site.ID:
		return refusal.New(refusal.Conflict, "this node began to join site %s, and this is site %s: empty its data directory", req.Site, d.Site.ID)
	case err != nil || url == "" || req.Node.ID == 0 || !config.IsName(req.Node.Name):
		return refusal.New(refusal.InvalidArgument, "a node needs an id, a name and a URL")
	}
	return nil
}

// sameCoord lets two lists of one ensemble's servers differ, if they have one in common.
func sameCoord(a, b string) bool {
	split := func(coord string) (servers []string, path string) {
		list, path, _ := strings.Cut(strings.TrimPrefix(coord, "zk://"), "/")
		return strings.Split(list, ","), strings.TrimSuffix(path, "/")
	}
	serversA, pathA := split(a)
	serversB, pathB := split(b)
	return pathA == pathB && slices.ContainsFunc(serversA, func(server string) bool { return slices.Contains(serversB, server) })
}

func openReply(body []byte, ours *ecdh.PrivateKey, root config.Credentials) (Welcome, error) {
	var r reply
	if err := json.Unmarshal(body, &r); err != nil {
		return Welcome{}, fmt.Errorf("its answer is not a Tarn node's: %w", err)
	}
	key, err := sessionKey(ours, r.Key, slices.Concat(ours.PublicKey().Bytes(), r.Key), root)
	var plain []byte
	if err == nil {
		plain, err = key.Open(purpose, r.Sealed)
	}
	var w sealedWelcome
	if err != nil || json.Unmarshal(plain, &w) != nil {
		return Welcome{}, errForged
	}
	secret, err := seal.Decode(w.Secret)
	return Welcome{Site: w.Site, Secret: secret, Nodes: w.Nodes}, err
}
