package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/units"
)

// statusTimeout is for a node that is frozen, which is when people ask for status.
const statusTimeout = 30 * time.Second

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the site's nodes, groups and feeds",
		Example: `  tarn status
  tarn status --json | jq '.feeds[] | select(.state != "ok")'`,
		Args: takes(),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := askStatus(ctx, c)
			if err != nil {
				return err
			}
			return a.print(status, func(p *printer) { printStatus(p, status) })
		}),
	}
}

func askStatus(ctx context.Context, c *client.Client) (client.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	return c.Status(ctx)
}

func printStatus(p *printer, s client.Status) {
	p.line("Site %s (%s), as %s sees it", s.Site.Name, s.Site.ID, s.Node)
	p.line("")
	printNodes(p, s.Nodes)
	p.line("")
	p.row("GROUP", "LEADER", "VOTERS", "LEARNERS", "FIRST TXID", "COMMITTED")
	for _, g := range s.Groups {
		p.row(g.Name, g.Leader, g.Voters, g.Learners, g.FirstTxid, g.Committed)
	}
	if len(s.Feeds) > 0 {
		p.line("")
		p.row("FEED", "KIND", "STATE", "LAG", "HOLDS", "LAST ERROR")
		for _, f := range s.Feeds {
			p.row(f.Name, f.Kind, f.State, describeLag(f), units.FormatSize(f.HeldBytes), f.LastError)
		}
	}
	if len(s.Warnings) > 0 {
		p.line("")
	}
	for _, warning := range s.Warnings {
		p.line("Warning: %s", warning)
	}
}

func printNodes(p *printer, nodes []client.NodeStatus) {
	p.row("NODE", "URL", "ROLE", "ALIVE", "SAFE TO STOP", "LIVE", "HISTORY", "FEEDS", "FREE", "VERSION")
	for _, n := range nodes {
		var live, history, feeds, free string
		if d := n.Disk; d != nil {
			live, history = units.FormatSize(d.LiveBytes), units.FormatSize(d.HistoryBytes)
			feeds, free = units.FormatSize(d.FeedBytes), units.FormatSize(d.FreeBytes)
		}
		p.row(n.Name, n.URL, n.Role, n.Alive, n.SafeToStop, live, history, feeds, free, n.Version)
	}
}
