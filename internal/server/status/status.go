// Package status describes a site from any of its nodes, by asking each of the
// others for its own part. It needs no majority and no coordination store, since
// it is wanted most when those are gone; a node that does not answer within
// moments is shown as not alive. A node counts toward a majority only on fresh proof:
// a write that its disk has synced, and a read that its leader has confirmed. A drive too
// counts only once it has taken a write.
package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/base/format"
	"github.com/tarn-store/tarn/internal/base/ids"
	"github.com/tarn-store/tarn/internal/blobs/pool"
	"github.com/tarn-store/tarn/internal/blobs/relocate"
	"github.com/tarn-store/tarn/internal/cluster/site"
	"github.com/tarn-store/tarn/internal/consensus/replica"
	"github.com/tarn-store/tarn/internal/consensus/rpc"
	"github.com/tarn-store/tarn/internal/consensus/transport"
	"github.com/tarn-store/tarn/internal/storage/disk"
)

// Local is what a node says of its own disk.
type Local struct {
	// Disk has all history in HistoryBytes, and FeedBytes is the feeds' part of that, or nil if it is unknown.
	Disk        client.DiskUse      `json:"disk"`
	FeedBytes   *int64              `json:"feed_bytes"`
	DamageFound int64               `json:"damage_found"`
	Unrepaired  int64               `json:"unrepaired"`
	Warnings    []string            `json:"warnings"`
	Scrub       *client.ScrubStatus `json:"scrub,omitempty"`
	// Full says that writes which add data are refused, and Damaged that damage is left.
	Full    bool `json:"full,omitempty"`
	Damaged bool `json:"damaged,omitempty"`
	// Copies has an entry for each group that the node holds.
	Copies map[string]Copies `json:"copies"`
}

// Copies counts the whole copies that a replica has yet to fetch, and those that no member has.
type Copies struct {
	Wanted      int64 `json:"wanted"`
	Lost        int64 `json:"lost"`
	WantedBytes int64 `json:"wanted_bytes"`
}

// History is the size of a node's history, and the part of that which feeds hold.
type History struct{ Bytes, FeedBytes int64 }

// Config is what a Service needs.
type Config struct {
	Site      site.Site
	Self      site.Node
	Groups    []string
	Nodes     *site.Directory
	Host      *replica.Host
	Transport *transport.Transport
	Disk      *disk.Monitor
	// BlobsComplete gives the txid through which a node has a group's blobs.
	BlobsComplete func(ctx context.Context, node ids.Node, group string) (uint64, error)
	Format        func() format.Version
	Now           func() time.Time
	Local         func() Local
	History       func() (History, error)
	Feeds         func(context.Context) []client.FeedStatus
	// BlocksPublicAccess must not wait for a majority.
	BlocksPublicAccess func(context.Context) bool
	Backup             func() *client.BackupStatus
	// KeyWarning is about the site's keys, and not one node's. It may be empty, and must not wait for a majority.
	KeyWarning func() string

	Pool       *pool.Pool
	Relocation *relocate.Service
	// SyncDrives syncs the pool, if the site's format has drives.
	SyncDrives func(context.Context) error
	Mirrors    func() Mirrors
}

// Service answers for the site, and for this node to the others.
type Service struct {
	cfg       Config
	started   time.Time
	gathering singleflight.Group
}

// New returns a service, which answers the other nodes from now on.
func New(cfg Config) *Service {
	s := &Service{cfg: cfg, started: cfg.Now()}
	methodReport.Handle(cfg.Transport, func(ctx context.Context, _ ids.Node, _ rpc.None) (*report, error) {
		return s.report(ctx), nil
	})
	methodStalled.Handle(cfg.Transport, s.serveStalled)
	methodImages.Handle(cfg.Transport, s.serveImages)
	methodDrives.Handle(cfg.Transport, s.proveDrives)
	methodBlobs.Handle(cfg.Transport, s.reportBlobs)
	return s
}

// Drives describes the drives, and names the objects that cannot be read.
func (s *Service) Drives(ctx context.Context) client.DriveList { return s.look(ctx, false).Drives() }

// SafeToStop reports whether every group keeps a majority without this node, and every blob enough shards.
func (s *Service) SafeToStop(ctx context.Context) bool {
	return s.look(ctx, false).safeToStop(s.cfg.Self.ID)
}

// Status describes the site.
func (s *Service) Status(ctx context.Context) (client.Status, error) {
	out, _ := s.StatusAndUptimes(ctx)
	return out, nil
}

// StatusAndUptimes also says how long each node has run, by its id. That is zero for one that does not tell.
func (s *Service) StatusAndUptimes(ctx context.Context) (client.Status, map[string]time.Duration) {
	feeds := make(chan []client.FeedStatus, 1)
	go func() { feeds <- s.cfg.Feeds(ctx) }()
	v := s.look(ctx, false)
	drives := v.Drives()
	out := client.Status{
		Site:  client.SiteStatus{Name: s.cfg.Site.Name, ID: s.cfg.Site.ID.String(), Generation: s.cfg.Site.Generation},
		Node:  s.cfg.Self.Name,
		Feeds: append([]client.FeedStatus{}, <-feeds...), Warnings: []string{},
	}
	out.Site.Format, out.Site.BlockPublicAccess = int(s.cfg.Format()), s.cfg.BlocksPublicAccess(ctx)
	out.Site.Striped, out.Site.Parity = v.Striped, v.parity()
	out.Drives, out.Redundancy, out.Capacity = drives.Drives, drives.Redundancy, v.capacity()
	out.Backup = s.cfg.Backup()
	if warning := s.cfg.KeyWarning(); warning != "" {
		out.Warnings = append(out.Warnings, warning)
	}
	s.addNodes(&out, v)
	s.addGroups(&out, v.all)
	if v.Striped {
		out.Warnings = append(out.Warnings, v.stripingWarnings(drives)...)
	}
	uptimes := map[string]time.Duration{}
	for id, r := range v.all {
		uptimes[id.String()] = r.Uptime
	}
	return out, uptimes
}

func (s *Service) addNodes(out *client.Status, v *View) {
	all, nodes := v.all, slices.Clone(s.cfg.Nodes.All())
	if _, known := s.cfg.Nodes.Get(s.cfg.Self.ID); !known {
		nodes = append(nodes, s.cfg.Self)
	}
	slices.SortFunc(nodes, func(a, b site.Node) int { return strings.Compare(a.Name, b.Name) })
	for _, n := range nodes {
		status := client.NodeStatus{
			Name: n.Name, ID: n.ID.String(), URL: n.URL, Role: "voter", SafeToStop: v.safeToStop(n.ID),
			Removing: n.Leaving,
		}
		var why string
		if status.State, why = all.state(n.ID, s.cfg.Groups); why != "" {
			out.Warnings = append(out.Warnings, n.Name+": "+why)
		}
		if status.State == client.NodeOK {
			status.State = v.driveState(n.ID)
		}
		if n.Backup {
			status.Role = "backup"
		}
		if r := all[n.ID]; r != nil {
			status.Alive, status.Version = true, r.Version
			if !r.Silent {
				status.DamageFound, status.Unrepaired, status.Scrub, status.Disk = r.DamageFound, r.Unrepaired,
					r.Scrub, r.diskUse()
				status.Unrepaired += v.lostUnder(n.ID)
			}
			for _, w := range slices.Concat(r.Warnings, v.proofs[n.ID].Warnings, v.proofs[n.ID].Mirrors.Warnings) {
				out.Warnings = append(out.Warnings, n.Name+": "+w)
			}
		} else if why := s.cfg.Transport.LastError(n.ID); why != nil {
			out.Warnings = append(out.Warnings, fmt.Sprintf("%s does not answer: %v", n.Name, why))
		} else {
			out.Warnings = append(out.Warnings, n.Name+" does not answer")
		}
		out.Nodes = append(out.Nodes, status)
	}
	votes, shards := v.outlivesAny(nodes)
	out.Site.Redundant = votes && shards
	if len(nodes) > 1 && !votes {
		out.Warnings = append(out.Warnings,
			"the site is not redundant: a group needs three voters, all able to commit, to survive losing one")
	} else if len(nodes) > 1 && !shards {
		out.Warnings = append(out.Warnings, "the site is not redundant: some blobs are not known to outlive a node")
	}
}

func (s *Service) addGroups(out *client.Status, all survey) {
	names := func(replicas []ids.Replica) []string {
		list := []string{}
		for _, r := range replicas {
			list = append(list, s.cfg.Nodes.Name(r.Node()))
		}
		slices.Sort(list)
		return slices.Compact(list)
	}
	for _, name := range s.cfg.Groups {
		g, margin := all.best(name), all.margin(name)
		status := client.GroupStatus{
			Name: name, Voters: names(slices.Concat(g.Members.Voters, g.Members.Outgoing)),
			Learners: names(g.Members.Learners),
			Term:     g.Term, Committed: g.Committed, FirstTxid: g.First, FiguresUnknown: !g.Leading,
		}
		if g.Leading {
			status.Leader = s.cfg.Nodes.Name(g.Self.Node())
		} else {
			out.Warnings = append(out.Warnings, name+" has no leader")
		}
		if g.Leading && margin < 0 && len(g.Members.Voters) > 1 {
			out.Warnings = append(out.Warnings, name+" has no majority of voters that are shown to be able to commit")
		}
		out.Groups = append(out.Groups, status)
	}
}

func list(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), ", ") }
