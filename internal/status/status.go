// Package status describes a site from any of its nodes, by asking each of the
// others for its own part. It needs no majority and no coordination store, since
// it is wanted most when those are gone; a node that does not answer within a
// second is shown as not alive.
package status

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/transport"
	"github.com/tarn-store/tarn/internal/version"
)

const (
	methodReport = "status/report"
	askTimeout   = time.Second
	// maxLag is how many entries a voter may be behind and still count toward a majority.
	maxLag = 10_000
)

// Local is what a node says of its own disk.
type Local struct {
	Disk        client.DiskUse `json:"disk"`
	DamageFound int64          `json:"damage_found"`
	Unrepaired  int64          `json:"unrepaired"`
	Warnings    []string       `json:"warnings"`
}

// Config is what a Service needs.
type Config struct {
	Site      site.Site
	Self      site.Node
	Groups    []string
	Nodes     *site.Directory
	Host      *replica.Host
	Transport *transport.Transport
	Local     func(context.Context) Local
	Feeds     func(context.Context) []client.FeedStatus
}

// Service answers for the site, and for this node to the others.
type Service struct{ cfg Config }

// New returns a service, which answers the other nodes from now on.
func New(cfg Config) *Service {
	s := &Service{cfg}
	cfg.Transport.Handle(methodReport, func(ctx context.Context, _ ids.Node, _ []byte) ([]byte, error) {
		return json.Marshal(s.report(ctx))
	})
	cfg.Transport.Handle(methodImages, s.serveImages)
	return s
}

type report struct {
	Local
	Version  string                   `json:"version"`
	Replicas map[string]replicaReport `json:"replicas"`
}

type replicaReport struct {
	group.Status
	First uint64
}

func (s *Service) report(ctx context.Context) *report {
	r := &report{Local: s.cfg.Local(ctx), Version: version.String(), Replicas: map[string]replicaReport{}}
	for _, g := range s.cfg.Host.All() {
		r.Replicas[g.Name()] = replicaReport{g.Status(), g.First()}
	}
	return r
}

// survey has the report of each node that answered.
type survey map[ids.Node]*report

func (s *Service) survey(ctx context.Context) survey {
	var mu sync.Mutex
	var asking sync.WaitGroup
	all := survey{s.cfg.Self.ID: s.report(ctx)}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for _, node := range s.cfg.Nodes.Others(s.cfg.Self.ID) {
		asking.Go(func() {
			r := new(report)
			if encoded, err := s.cfg.Transport.Call(ctx, node, methodReport, nil); err == nil && json.Unmarshal(encoded, r) == nil {
				mu.Lock()
				defer mu.Unlock()
				all[node] = r
			}
		})
	}
	asking.Wait()
	return all
}

// best returns the most knowing view of a group: its leader's, if that answered.
func (all survey) best(name string) (best replicaReport) {
	for _, r := range all {
		g, ok := r.Replicas[name]
		if ok && (g.Leading && (!best.Leading || g.Term > best.Term) || !best.Leading && g.Committed >= best.Committed) {
			best = g
		}
	}
	return best
}

// survives reports whether a group has a majority without one node.
func (all survey) survives(name string, without ids.Node) bool {
	g := all.best(name)
	return g.Leading && g.Members.Majority(func(node ids.Node) bool {
		if all[node] == nil || node == without {
			return false
		}
		held := all[node].Replicas[name]
		return g.Members.Votes(held.Self) && held.Leader == g.Self && held.Applied+maxLag >= g.Committed
	})
}

func (s *Service) safeToStop(all survey, node ids.Node) bool {
	return !slices.ContainsFunc(s.cfg.Groups, func(name string) bool { return !all.survives(name, node) })
}

// SafeToStop reports whether every group keeps a majority without this node.
func (s *Service) SafeToStop(ctx context.Context) bool {
	return s.safeToStop(s.survey(ctx), s.cfg.Self.ID)
}

// Status describes the site.
func (s *Service) Status(ctx context.Context) (client.Status, error) {
	feeds := make(chan []client.FeedStatus, 1)
	go func() { feeds <- s.cfg.Feeds(ctx) }()
	all := s.survey(ctx)
	out := client.Status{
		Site:  client.SiteStatus{Name: s.cfg.Site.Name, ID: s.cfg.Site.ID.String(), Generation: s.cfg.Site.Generation, Redundant: true},
		Node:  s.cfg.Self.Name,
		Feeds: append([]client.FeedStatus{}, <-feeds...), Warnings: []string{},
	}
	s.addNodes(&out, all)
	s.addGroups(&out, all)
	return out, nil
}

func (s *Service) addNodes(out *client.Status, all survey) {
	nodes := slices.Clone(s.cfg.Nodes.All())
	if _, known := s.cfg.Nodes.Get(s.cfg.Self.ID); !known {
		nodes = append(nodes, s.cfg.Self)
	}
	slices.SortFunc(nodes, func(a, b site.Node) int { return strings.Compare(a.Name, b.Name) })
	for _, n := range nodes {
		status := client.NodeStatus{Name: n.Name, ID: n.ID.String(), URL: n.URL, Role: "voter", SafeToStop: s.safeToStop(all, n.ID)}
		if n.Backup {
			status.Role = "backup"
		}
		out.Site.Redundant = out.Site.Redundant && status.SafeToStop
		if r := all[n.ID]; r != nil {
			status.Alive, status.Version, status.DamageFound, status.Unrepaired, status.Disk = true, r.Version, r.DamageFound, r.Unrepaired, &r.Disk
			splitHistory(&r.Disk, out.Feeds)
			for _, w := range r.Warnings {
				out.Warnings = append(out.Warnings, n.Name+": "+w)
			}
		} else if why := s.cfg.Transport.LastError(n.ID); why != nil {
			out.Warnings = append(out.Warnings, fmt.Sprintf("%s does not answer: %v", n.Name, why))
		} else {
			out.Warnings = append(out.Warnings, n.Name+" does not answer")
		}
		out.Nodes = append(out.Nodes, status)
	}
	if len(nodes) > 1 && !out.Site.Redundant {
		out.Warnings = append(out.Warnings, "the site is not redundant: a group needs three voters, all up, to survive losing one")
	}
}

// splitHistory takes what the slowest feed holds out of a node's history, so
// that no byte is counted twice.
func splitHistory(d *client.DiskUse, feeds []client.FeedStatus) {
	for _, f := range feeds {
		d.FeedBytes = max(d.FeedBytes, min(f.HeldBytes, d.HistoryBytes))
	}
	d.HistoryBytes -= d.FeedBytes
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
		g := all.best(name)
		status := client.GroupStatus{
			Name: name, Voters: names(slices.Concat(g.Members.Voters, g.Members.Outgoing)), Learners: names(g.Members.Learners),
			Term: g.Term, Committed: g.Committed, FirstTxid: g.First,
		}
		if g.Leading {
			status.Leader = s.cfg.Nodes.Name(g.Self.Node())
		} else {
			out.Warnings = append(out.Warnings, name+" has no leader")
		}
		out.Groups = append(out.Groups, status)
	}
}
