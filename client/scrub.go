package client

import (
	"context"
	"net/http"
	"slices"
)

// ScrubTotals count copies, so a body on three nodes counts three times.
type ScrubTotals struct {
	Bodies int64 `json:"bodies"`
	Bytes  int64 `json:"bytes"`
	// Damaged counts those that were damaged or missing, and Repaired those of
	// them that are sound again.
	Damaged  int64 `json:"damaged"`
	Repaired int64 `json:"repaired"`
}

// ScrubReport is what a scrub found in the whole site.
type ScrubReport struct {
	ScrubTotals
	Nodes []NodeScrub `json:"nodes"`
}

// Sound reports whether every node was scrubbed to the end, and no damage is left.
func (r ScrubReport) Sound() bool {
	return r.Damaged == r.Repaired && !slices.ContainsFunc(r.Nodes, func(n NodeScrub) bool { return n.Error != "" })
}

// NodeScrub is what a scrub found on one node.
type NodeScrub struct {
	Node string `json:"node"`
	ScrubTotals
	// Damage has the first thousand findings. The node's log has them all.
	Damage []Damage `json:"damage,omitempty"`
	// Error says why the node was not scrubbed to the end.
	Error string `json:"error,omitempty"`
}

// Damage is one copy of a body that was not sound.
type Damage struct {
	Group   string `json:"group"`
	Body    string `json:"body"`
	Problem string `json:"problem"`
	// Unrepaired says why it is still so, and is empty if it was repaired.
	Unrepaired string `json:"unrepaired,omitempty"`
}

// Scrub verifies every body on every node, and repairs from other replicas.
// Damage is no error: see the report. onProgress may be nil. It needs the root key.
func (c *Client) Scrub(ctx context.Context, onProgress func(Progress)) (ScrubReport, error) {
	return stream[struct{}, ScrubReport](ctx, c, http.MethodPost, apiPath("scrub"), nil, onProgress, nil)
}
