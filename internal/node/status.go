package node

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/metrics"
	"github.com/tarn-store/tarn/internal/status"
)

func (n *Node) openStatus(context.Context) error {
	s := status.New(status.Config{
		Site: n.id.Site, Self: n.self(), Groups: n.groupNames(), Nodes: &n.nodes,
		Host: n.host, Transport: n.transport, Local: n.localReport, Feeds: n.feedStatus,
	})
	n.areas = append(n.areas,
		admin.Status{Status: s.Status},
		admin.Images{Save: s.SaveImages, List: s.ListImages},
		admin.Health{Ready: n.ready, SafeToStop: s.SafeToStop},
	)
	return n.registry.Register(&metrics.Site{Status: s.Status, Ready: n.ready})
}

// localReport gathers what only this node knows of its disk.
func (n *Node) localReport(context.Context) (r status.Local) {
	stats := n.blobs.Stats()
	r.DamageFound, r.Unrepaired = int64(stats.Damaged), int64(stats.Lost)
	r.Disk = client.DiskUse{HistoryBytes: n.feeds.cleaner.Bytes()}
	if usage, err := n.cfg.FS.GetDiskUsage(n.cfg.Data); err == nil {
		r.Disk.TotalBytes, r.Disk.FreeBytes = int64(usage.TotalBytes), int64(usage.AvailBytes)
	}
	for _, g := range n.host.All() {
		for _, b := range g.State().Buckets() {
			r.Disk.LiveBytes += b.Bytes
		}
		if found := int64(g.State().Damage()); found > 0 {
			r.DamageFound += found
			r.Warnings = append(r.Warnings, fmt.Sprintf("the state of %s is damaged: stop the node and run tarn check", g.Name()))
		}
	}
	if r.Unrepaired > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%d bodies have no sound copy: tarn scrub names them", r.Unrepaired))
	}
	if free, reserve := n.space.Free(); free < reserve {
		r.Warnings = append(r.Warnings, "the disk is full, so writes that add data are refused")
	}
	problems := n.feeds.cleaner.Problems()
	for _, name := range slices.Sorted(maps.Keys(problems)) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("nothing of %s is being deleted: %s", name, problems[name]))
	}
	return r
}
