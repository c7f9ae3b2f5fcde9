package client

import (
	"context"
	"net/http"
)

// Status is a site as one of its nodes sees it.
type Status struct {
	Site SiteStatus `json:"site"`
	// Node is the name of the node that answered.
	Node   string        `json:"node"`
	Nodes  []NodeStatus  `json:"nodes"`
	Groups []GroupStatus `json:"groups"`
	Feeds  []FeedStatus  `json:"feeds"`
	// Warnings are sentences about what needs an operator's attention.
	Warnings []string `json:"warnings"`
}

// SiteStatus identifies a site.
type SiteStatus struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Generation uint32 `json:"generation"`
	// Redundant says that every group can lose a voter and go on.
	Redundant bool `json:"redundant"`
}

// NodeStatus describes one node.
type NodeStatus struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	URL  string `json:"url"`
	// Role is "voter" or "backup".
	Role    string `json:"role"`
	Alive   bool   `json:"alive"`
	Version string `json:"version"`
	// SafeToStop says that every group keeps a majority without this node.
	SafeToStop bool `json:"safe_to_stop"`
	// DamageFound counts the damaged or missing bodies that the node has met
	// since it started, and Unrepaired those of which it still has no sound copy.
	DamageFound int64 `json:"damage_found"`
	Unrepaired  int64 `json:"unrepaired"`
	// Disk is nil for a node that did not answer.
	Disk *DiskUse `json:"disk,omitempty"`
}

// DiskUse is the size of a node's volume, and what Tarn holds on it. The live,
// history and feed bytes do not overlap.
type DiskUse struct {
	TotalBytes int64 `json:"total_bytes"`
	FreeBytes  int64 `json:"free_bytes"`
	// LiveBytes is what objects and open uploads need.
	LiveBytes int64 `json:"live_bytes"`
	// HistoryBytes is what is kept for going back in time, other than FeedBytes.
	HistoryBytes int64 `json:"history_bytes"`
	// FeedBytes is the journal that the slowest feed has yet to send.
	FeedBytes int64 `json:"feed_bytes"`
}

// GroupStatus describes one Raft group. Nodes are given by name.
type GroupStatus struct {
	Name string `json:"name"`
	// Leader is empty while there is none.
	Leader   string   `json:"leader"`
	Voters   []string `json:"voters"`
	Learners []string `json:"learners,omitempty"`
	Term     uint64   `json:"term"`
	// Committed is the last txid, and FirstTxid the first that the journal still has.
	Committed uint64 `json:"committed"`
	FirstTxid uint64 `json:"first_txid"`
}

// FeedKind tells listeners from peers.
type FeedKind string

// The kinds of feed.
const (
	KindListener FeedKind = "listener"
	KindPeer     FeedKind = "peer"
)

// FeedState says how a feed is doing.
type FeedState string

// The states of a feed.
const (
	FeedOK      FeedState = "ok"
	FeedSyncing FeedState = "syncing"
	FeedPaused  FeedState = "paused"
	FeedFailing FeedState = "failing"
	// FeedOverrun says that the feed passed its backlog limit and has a gap.
	FeedOverrun FeedState = "overrun"
)

// FeedStatus describes a listener or a peer.
type FeedStatus struct {
	Name       string    `json:"name"`
	Kind       FeedKind  `json:"kind"`
	State      FeedState `json:"state"`
	LagTxns    uint64    `json:"lag_txns"`
	LagSeconds float64   `json:"lag_seconds"`
	// HeldBytes is the journal that the feed keeps from being freed. It leaves
	// out the bodies deleted since, which the feed keeps too.
	HeldBytes int64          `json:"held_bytes"`
	LastError string         `json:"last_error"`
	Cursors   []CursorStatus `json:"cursors"`

	// The totals since the feed was added. Conflicts counts the writes that met
	// one from another site at the peer, whichever won.
	Delivered uint64 `json:"delivered"`
	Filtered  uint64 `json:"filtered"`
	Retried   uint64 `json:"retried"`
	Conflicts uint64 `json:"conflicts"`
	// Lost has what an overrun feed passed over.
	Lost []Gap `json:"lost,omitempty"`
}

// Gap is a range of a group's txids, both ends included, that a reader missed.
type Gap struct {
	Group string `json:"group"`
	From  uint64 `json:"from"`
	To    uint64 `json:"to"`
}

// CursorStatus is a feed's place in one group's journal.
type CursorStatus struct {
	Group   string `json:"group"`
	Owner   string `json:"owner"`
	Epoch   uint64 `json:"epoch"`
	Txid    uint64 `json:"txid"`
	Segment string `json:"segment"`
	Offset  int64  `json:"offset"`
}

// Status describes the site. It needs the root key.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return fetch[Status](ctx, c, http.MethodGet, apiPath("status"), nil)
}

// Health returns nil if the node can serve reads and writes. It needs no key.
func (c *Client) Health(ctx context.Context) error {
	var reply struct{} // Decoded, so that a stranger's 200 does not pass for health.
	return c.call(ctx, http.MethodGet, "/_tarn/health", nil, &reply)
}
