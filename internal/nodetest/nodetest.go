// Package nodetest runs real nodes for tests, on loopback: in the test's process
// on a disk that can crash, or as the built binary.
package nodetest

import (
	"math/rand/v2"
	"net/url"
	"testing"

	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/disk/disktest"
	"github.com/tarn-store/tarn/internal/node"
	"github.com/tarn-store/tarn/internal/testkit"
)

// The root key of every test node.
const (
	AccessKey = "rootkey"
	SecretKey = "rootsecret123"
)

// Option changes a node's settings before it starts.
type Option func(*node.Config)

// Node is a node in this process. It ends with the test.
type Node struct {
	*node.Node
	Endpoint
	// Config is what the next start uses.
	Config node.Config
	t      testing.TB
}

// OnDisk keeps the node's data in a real directory, and not in memory.
func OnDisk(t testing.TB) Option {
	return func(c *node.Config) { c.FS, c.Data = nil, t.TempDir() }
}

// Start starts a node. Unless options say otherwise it founds a site with two
// data groups, on a disk in memory.
func Start(t testing.TB, options ...Option) *Node {
	t.Helper()
	n := &Node{t: t, Config: node.Config{Config: config.Default(), FS: disktest.New(), Logger: testkit.Logger(t)}}
	c := &n.Config
	c.Data, c.Listen, c.Groups = "/data", testkit.FreeAddr(t), 2
	c.RootKey = config.Credentials{AccessKey: AccessKey, SecretKey: SecretKey}
	for _, option := range options {
		option(c)
	}
	t.Cleanup(n.Stop)
	n.Restart()
	return n
}

// Disk returns the node's disk in memory.
func (n *Node) Disk() *disktest.FS { return n.Config.FS.(*disktest.FS) }

// Stop stops the node cleanly, if it is running.
func (n *Node) Stop() {
	n.t.Helper()
	if n.Node == nil {
		return
	}
	failed := n.Err()
	if err := n.Close(); err != nil && failed == nil {
		n.t.Errorf("stopping the node: %v", err)
	}
	n.Node = nil
}

// PowerCut ends the node as a loss of power does, keeping what was synced and a
// random part of the rest; with a nil rng, none of the rest.
func (n *Node) PowerCut(rng *rand.Rand) {
	n.Config.FS = n.Disk().PowerCut(rng)
	if n.Node != nil {
		_ = n.Close() // Its disk fails.
		n.Node = nil
	}
}

// Restart starts the node again on the same address, stopping it first if need be.
func (n *Node) Restart() {
	n.t.Helper()
	if err := n.TryRestart(); err != nil {
		n.t.Fatalf("starting a node: %v", err)
	}
}

// TryRestart is Restart for a start that may be refused.
func (n *Node) TryRestart() (err error) {
	n.Stop()
	if n.Node, err = node.Start(n.t.Context(), n.Config); err != nil {
		return err
	}
	address, err := url.Parse(n.URL())
	if err != nil {
		return err
	}
	n.Config.Listen = address.Host
	n.Endpoint = Endpoint{t: n.t, S3URL: n.URL(), APIURL: n.AdminURL(), CAFile: n.Config.TLSCA}
	return nil
}
