package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/declare"
	"github.com/tarn-store/tarn/internal/listeners"
	"github.com/tarn-store/tarn/internal/peer"
	"github.com/tarn-store/tarn/internal/store"
	"github.com/tarn-store/tarn/internal/wake"
)

const (
	readyPause      = 5 * time.Millisecond
	declarePatience = 5 * time.Second
)

var errDeclaring = errors.New("the buckets and keys in this node's settings are not made yet")

// CheckDeclared reports the declared entries that are wrong in themselves,
// without starting a node.
func CheckDeclared(cfg Config) error {
	cfg.setDefaults()
	return declare.Check(cfg.Config, declare.Rules{
		BucketName: store.CheckBucketName, Key: admin.CheckKey, Peer: peer.Check,
		Listener: func(l client.Listener, from string) error { return listeners.Check(l, from, cfg.drivers(), cfg.Now()) },
	})
}

// applyDeclared works in the background, since in a cluster it needs the others.
func (n *Node) applyDeclared(context.Context) error {
	site := declare.Site{
		Ready: n.router.Ready, Doer: n.router, Key: n.keyAdmin().Ensure, Listener: n.feeds.listeners.Declare, Peer: n.peers.Declare, Logger: n.log,
	}
	n.background(func(ctx context.Context) {
		err := declare.Apply(ctx, n.cfg.Config, site, func() { close(n.declared) })
		if err != nil && ctx.Err() == nil {
			n.fail(err)
		}
	})
	return nil
}

// ready returns why clients should not be sent to this node, or nil.
func (n *Node) ready(ctx context.Context) error {
	if err := n.placement.Ready(); err != nil {
		return err
	}
	if err := n.router.Ready(ctx); err != nil {
		return err
	}
	select {
	case <-n.declared:
		return nil
	default:
		return errDeclaring
	}
}

// afterDeclared holds the requests of the node's first seconds until what it
// declares exists, for clients that ask as soon as the port is open.
func (n *Node) afterDeclared(h http.Handler) http.Handler {
	deadline := time.Now().Add(declarePatience)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-n.declared: // Without the cost of a timer.
		default:
			if wait := time.Until(deadline); wait > 0 {
				select {
				case <-n.declared:
				case <-time.After(wait):
				case <-r.Context().Done():
				}
			}
		}
		h.ServeHTTP(w, r)
	})
}

// AwaitReady returns once the node is healthy, has failed, or ctx has ended.
func (n *Node) AwaitReady(ctx context.Context) error {
	for {
		reason := n.ready(ctx)
		if reason == nil || n.Err() != nil {
			return n.Err()
		}
		if err := wake.Sleep(ctx, readyPause); err != nil {
			return fmt.Errorf("the node is not ready (%w): %w", err, reason)
		}
	}
}
