// Package placement decides which node holds what, and brings that about.
//
// The plan is a wish: a fact in the coordination store, rewritten together with
// each change of the site's nodes. A group's Raft membership is the truth, and
// only its leader changes that. Voters change only once a majority of the
// resulting ones has every entry and blob, and a node deletes a replica only on
// the leader's word that it is no member. So a stale or wrong plan costs copying,
// and never data.
//
// A node that is down keeps its seats until it is removed or replaced. A site
// that is as planned does no work here, and one that never grew has no plan.
package placement

import (
	"slices"

	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/ids"
)

// Seats says which nodes should hold one group.
type Seats struct {
	Leader   ids.Node   `json:"leader"`
	Voters   []ids.Node `json:"voters"`
	Learners []ids.Node `json:"learners,omitempty"`
}

// Has reports whether a node should hold the group, in either role.
func (s Seats) Has(node ids.Node) bool {
	return slices.Contains(s.Voters, node) || slices.Contains(s.Learners, node)
}

// Plan is a stored format.
type Plan struct {
	// A plan of another site or an earlier generation, as a restore may bring
	// along, counts as none.
	Site       ids.Site         `json:"site"`
	Generation uint32           `json:"generation"`
	Groups     map[string]Seats `json:"groups"`
	// Removed has the latest nodes to have left, so that one which returns is told.
	Removed []ids.Node `json:"removed,omitempty"`
}

const (
	planName   = "plan"
	maxRemoved = 1024
)

var plans = coord.Table[Plan]{Kind: coord.KindPlacement}
