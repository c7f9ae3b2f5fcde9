package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/units"
)

// feedKind makes the commands that listeners and peers have in common.
type feedKind[Status any] struct {
	app   *app
	table func(*printer, ...Status)
}

func (k feedKind[Status]) listCommand(short string, list func(*client.Client, context.Context) ([]Status, error)) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   short,
		Args:    takes(),
		RunE: k.app.online(func(ctx context.Context, c *client.Client, _ []string) error {
			all, err := list(c, ctx)
			if err != nil {
				return err
			}
			return k.app.print(all, func(p *printer) { k.table(p, all...) })
		}),
	}
}

// switchCommand is pause or resume.
func (k feedKind[Status]) switchCommand(verb, short string, call func(*client.Client, context.Context, string) (Status, error)) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " NAME",
		Short: short,
		Args:  takes("NAME"),
		RunE: k.app.online(func(ctx context.Context, c *client.Client, args []string) error {
			return k.show(call(c, ctx, args[0]))
		}),
	}
}

// show prints the feed that a call returned, unless that failed.
func (k feedKind[Status]) show(s Status, err error) error {
	if err != nil {
		return err
	}
	return k.app.print(s, func(p *printer) { k.table(p, s) })
}

func describeLag(f client.FeedStatus) string {
	if f.LagTxns == 0 {
		return "none"
	}
	return plural(f.LagTxns, "change") + ", " + units.FormatDuration(time.Duration(f.LagSeconds*float64(time.Second)))
}
