package status

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/base/ids"
	"github.com/tarn-store/tarn/internal/blobs/layout"
	"github.com/tarn-store/tarn/internal/blobs/pool"
	"github.com/tarn-store/tarn/internal/cluster/site"
	"github.com/tarn-store/tarn/internal/storage/index"
)

// View is what the nodes have just said of themselves, their drives and the blobs of the groups that they lead.
type View struct {
	Striped bool

	groups []string
	// replicas is how many voters a data group should have.
	replicas int
	nodes    *site.Directory
	all      survey

	// The rest is set only in a site that stripes.
	site    layout.Site
	drives  []pool.Status
	planner *layout.Planner
	proofs  map[ids.Node]driveProof
	// blobs lacks a group whose leader did not answer.
	blobs     map[string]groupBlobs
	bytesRead uint64
}

// Look is for those who wait for work to end. Unlike status, it fails rather than go by facts that may be out of date.
func (s *Service) Look(ctx context.Context) (*View, error) {
	if err := s.sync(ctx, true); err != nil {
		return nil, err
	}
	return s.look(ctx, true), ctx.Err()
}

func (s *Service) look(ctx context.Context, strict bool) *View {
	v := &View{groups: s.cfg.Groups, nodes: s.cfg.Nodes, all: s.survey(ctx), blobs: map[string]groupBlobs{}}
	v.Striped, v.replicas = s.cfg.Pool.Striped(), s.cfg.Site.Replicas
	for _, r := range v.all {
		v.Striped = v.Striped || r.Striped
	}
	if !v.Striped {
		return v
	}
	v.proofs = s.askDrives(ctx, v.all)
	reports := s.askLeaders(ctx, v, strict)
	v.site, v.drives = s.cfg.Pool.Site(), s.provenDrives(v.proofs)
	v.planner = v.plan(v.drives)
	for node, r := range reports {
		v.bytesRead += r.BytesRead
		for name, g := range r.Groups {
			if v.all.best(name).Self.Node() == node {
				v.blobs[name] = g.discount(r.Up, v.drives)
			}
		}
	}
	return v
}

func (v *View) dataGroups() []string {
	return slices.DeleteFunc(slices.Clone(v.groups), func(name string) bool { return !ids.IsDataGroup(name) })
}

// Unanswered returns the data groups of whose blobs no leader has told.
func (v *View) Unanswered() []string {
	return slices.DeleteFunc(v.dataGroups(), func(name string) bool {
		_, told := v.blobs[name]
		return told || !v.Striped && v.all.best(name).Leading
	})
}

func (v *View) shardsOn(id ids.Drive) (sum index.Tally) {
	for _, g := range v.blobs {
		sum.Blobs, sum.Bytes = sum.Blobs+g.Drives[id].Blobs, sum.Bytes+g.Drives[id].Bytes
	}
	return sum
}

// lostUnder counts the lost blobs of the groups that a node leads.
func (v *View) lostUnder(node ids.Node) (lost int64) {
	for name, g := range v.blobs {
		if v.all.best(name).Self.Node() == node {
			lost += g.Lost
		}
	}
	return lost
}

// Drives describes the drives, and names the objects that cannot be read.
func (v *View) Drives() client.DriveList {
	lost := []string{}
	for g := range maps.Values(v.blobs) {
		lost = append(lost, g.LostObjects...)
	}
	slices.Sort(lost)
	return client.DriveList{
		Drives: v.describeDrives(), Redundancy: v.redundancy(), LostObjects: lost, Warnings: v.deviceWarnings(),
	}
}

func (v *View) keepsVotes(without ids.Node) bool {
	return !slices.ContainsFunc(v.groups, func(name string) bool { return !v.all.survives(name, without) })
}

// keepsShards reports whether every striped blob is known to be readable without a node.
func (v *View) keepsShards(without ids.Node) bool {
	if v.Striped && len(v.Unanswered()) > 0 {
		return false
	}
	for _, g := range v.blobs {
		for _, d := range v.drives {
			// A drive that is not up has been taken off the margins already, but may still be what a blob is read from.
			needed := g.CanLoseDrives < 0 || g.LostUnknown ||
				d.State == layout.Up && g.CanLoseNodes < 1 && g.Expendable != without
			if d.Node == without && g.Drives[d.ID].Blobs > 0 && needed {
				return false
			}
		}
	}
	return true
}

func (v *View) safeToStop(node ids.Node) bool { return v.keepsVotes(node) && v.keepsShards(node) }

// outlivesAny reports whether enough votes, and enough shards, are left without any one node. Those that answered
// count as well as those listed: the list is newer than the view, and may lack one that the view counts on.
func (v *View) outlivesAny(listed []site.Node) (votes, shards bool) {
	nodes := slices.Collect(maps.Keys(v.all))
	for _, n := range listed {
		nodes = append(nodes, n.ID)
	}
	votes, shards = true, true
	for _, id := range nodes {
		votes, shards = votes && v.keepsVotes(id), shards && v.keepsShards(id)
	}
	return votes, shards
}

// indexMargin returns how many drives a group's index can lose. That of a single voter is in its data directory and
// its mirrors. With more voters, drives matter to it only where they take data directories with them.
func (v *View) indexMargin(name string) int {
	g, margin := v.all.best(name), v.all.margin(name)
	switch {
	case !g.Leading:
		return 0
	case len(g.Members.Voters) == 1 || len(g.Members.Outgoing) == 1:
		if m := v.proofs[g.Self.Node()].Mirrors; slices.Contains(m.Groups, name) {
			return len(m.Complete)
		}
		return 0
	}
	exposed := 0
	for _, node := range g.Members.Nodes() {
		if proof, answered := v.proofs[node]; v.all.counts(node, name, g) && (!answered || proof.HoldsData) {
			exposed++
		}
	}
	if exposed > margin {
		return margin
	}
	return math.MaxInt
}

// wholeCopies returns the most blobs that any replica of a group lacks, and has given up on. The bytes are those
// that all replicas have yet to write.
func (v *View) wholeCopies(name string) (c Copies, known bool) {
	known = true
	for _, r := range v.all {
		c.Wanted, c.Lost = max(c.Wanted, r.Copies[name].Wanted), max(c.Lost, r.Copies[name].Lost)
		c.WantedBytes += r.Copies[name].WantedBytes
		// A node of the first release gives only a sum of all its damage.
		known = known && !r.Silent && (r.Copies != nil || r.Unrepaired == 0)
	}
	return c, known
}

func (v *View) redundancy() client.Redundancy {
	r := client.Redundancy{CanLoseNodes: math.MaxInt, CanLoseDrives: math.MaxInt}
	for _, name := range v.groups {
		r.CanLoseNodes = min(r.CanLoseNodes, v.all.margin(name))
		r.CanLoseDrives = min(r.CanLoseDrives, v.indexMargin(name))
	}
	if v.Striped {
		_, parity := v.planner.Widest() // What is written next gets no more than this.
		r.CanLoseDrives = min(r.CanLoseDrives, parity)
	}
	for _, name := range v.dataGroups() {
		g, told := v.blobs[name]
		if told {
			r.CanLoseDrives, r.CanLoseNodes = min(r.CanLoseDrives, g.CanLoseDrives), min(r.CanLoseNodes, g.CanLoseNodes)
			r.BlobsToRepair, r.BlobsToMove = r.BlobsToRepair+g.ToRepair, r.BlobsToMove+g.ToMove
			r.BlobsWaiting, r.BlobsStuck = r.BlobsWaiting+g.OnDown, r.BlobsStuck+g.Stuck
			r.BlobsLost, r.BytesToMove = r.BlobsLost+g.Lost, r.BytesToMove+g.BytesToMove
			r.FiguresUnknown = r.FiguresUnknown || g.LostUnknown || g.Listing || len(g.Auditing) > 0
		}
		if !told || g.Whole > 0 || g.Listing {
			// Whole copies are in the data directories of the voters, and in no mirror.
			c, known := v.wholeCopies(name)
			r.CanLoseDrives = min(r.CanLoseDrives, v.all.margin(name))
			r.BlobsToRepair, r.BlobsLost = r.BlobsToRepair+c.Wanted, r.BlobsLost+max(c.Lost-g.Lost, 0)
			r.BytesToMove += c.WantedBytes
			r.FiguresUnknown = r.FiguresUnknown || !known
		}
	}
	if len(v.Unanswered()) > 0 {
		r.CanLoseDrives, r.CanLoseNodes, r.FiguresUnknown = 0, 0, true
	}
	r.CanLoseDrives, r.CanLoseNodes = max(r.CanLoseDrives, 0), max(r.CanLoseNodes, 0)
	return r
}

// parity is the site's or, for whole copies, one less than the voters of the smallest group.
func (v *View) parity() int {
	if v.Striped {
		return v.site.Parity
	}
	copies := math.MaxInt
	for _, name := range v.dataGroups() {
		copies = min(copies, len(v.all.best(name).Members.Voters))
	}
	return max(copies-1, 0)
}
