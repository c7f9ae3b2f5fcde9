package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/units"
)

func (a *app) historyCommand() *cobra.Command {
	return parent("history", "See how far back the site can go, and free that space", a.historyShowCommand(), a.historyDropCommand())
}

func (a *app) historyShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show",
		Short: "Show how far back history reaches, what it costs and what holds it",
		Args:  takes(),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			h, err := c.History(ctx)
			if err != nil {
				return err
			}
			return a.print(h, func(p *printer) { printHistory(p, h) })
		}),
	}
}

func (a *app) historyDropCommand() *cobra.Command {
	var before time.Time
	cmd := &cobra.Command{
		Use:   "drop --before TIME",
		Short: "Free the history before a time, now",
		Long: `Free the history before a time, now. Restore, rewind and replay then reach no
further back. Objects are not touched, and neither is what a feed has yet to send.

History goes up to the newest image at or before TIME, so some may stay.
With --before now, all of it goes.`,
		Example: `  tarn history drop --before 2h
  tarn history drop --before now`,
		Args: takes(),
		PreRunE: func(*cobra.Command, []string) error {
			if before.IsZero() {
				return usagef("say how much to drop with --before TIME")
			}
			return nil
		},
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			h, err := c.DropHistory(ctx, before)
			if err != nil {
				return err
			}
			if err := a.print(h, func(p *printer) { printHistory(p, h) }); err != nil {
				return err
			}
			for _, g := range h.Groups {
				if g.Problem != "" {
					return fmt.Errorf("the history of %s was not dropped: %s", g.Group, g.Problem)
				}
			}
			return nil
		}),
	}
	cmd.Flags().Var(units.TimeFlag(&before, a.now), "before", "drop what is older than this")
	return cmd
}

func printHistory(p *printer, h client.History) {
	since := "the site's first write"
	if !h.Since.IsZero() {
		// Rounded up, so that it can be pasted back as a TIME that is covered.
		since = formatTime(h.Since.Add(time.Second - 1).Truncate(time.Second))
	}
	window := units.FormatDuration(time.Duration(h.KeepSeconds * float64(time.Second)))
	p.line("History reaches back to %s, and takes %s. The window is %s.", since, units.FormatSize(h.Bytes), window)
	p.line("")
	p.row("GROUP", "SINCE", "FLOOR", "LAST TXID", "EDITS", "IMAGES", "OLD BODIES", "HELD BY")
	for _, g := range h.Groups {
		images := fmt.Sprintf("%d, %s", g.Images, units.FormatSize(g.ImageBytes))
		p.row(g.Group, g.Since, g.Floor, g.LastTxid, units.FormatSize(g.EditsBytes), images, units.FormatSize(g.BodyBytes), g.HeldBy)
	}
	for _, g := range h.Groups {
		if g.Problem != "" {
			p.line("Warning: nothing is being deleted in %s: %s", g.Group, g.Problem)
		}
	}
}
