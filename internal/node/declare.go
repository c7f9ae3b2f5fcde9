package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tarn-store/tarn/internal/declare"
	"github.com/tarn-store/tarn/internal/wake"
)

const readyPause = 5 * time.Millisecond

var errDeclaring = errors.New("the buckets and keys in this node's settings are not made yet")

// applyDeclared works in the background, since in a cluster it needs the others.
func (n *Node) applyDeclared(context.Context) error {
	site := declare.Site{
		Ready: n.router.Ready, Doer: n.router, Key: n.keyAdmin().Ensure, Listener: n.feeds.listeners.Declare, Logger: n.log,
	}
	n.background(func(ctx context.Context) {
		err := declare.Apply(ctx, n.cfg.Config, site, func() { n.declared.Store(true) })
		if err != nil && ctx.Err() == nil {
			n.fail(err)
		}
	})
	return nil
}

// ready returns why clients should not be sent to this node, or nil.
func (n *Node) ready(ctx context.Context) error {
	if err := n.router.Ready(ctx); err != nil {
		return err
	}
	if !n.declared.Load() {
		return errDeclaring
	}
	return nil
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
