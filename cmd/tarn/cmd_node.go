package main

import (
	"context"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/recovery"
)

func (a *app) nodeCommand() *cobra.Command {
	return parent("node", "List and remove nodes, or recover from a lost majority",
		a.nodeListCommand(),
		a.nodeRemoveCommand(),
		a.nodeRecoverCommand(),
	)
}

func (a *app) nodeListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the site's nodes",
		Args:    takes(),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := askStatus(ctx, c)
			if err != nil {
				return err
			}
			return a.print(status.Nodes, func(p *printer) { printNodes(p, status.Nodes) })
		}),
	}
}

func (a *app) nodeRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"rm"},
		Short:   "Move a node's groups to the others, and forget it",
		Long: `Move a node's groups to the others, and forget it. The node may be up or down.
This returns once it holds nothing that is needed, and a running one then stops.
If the command is interrupted the removal goes on; run it again to wait.`,
		Example: "  tarn node remove n1",
		Args:    takes("NAME"),
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) error {
			meter := a.newMeter()
			err := c.RemoveNode(ctx, args[0], meter.update)
			meter.finish()
			if err != nil {
				return err
			}
			return a.print(map[string]string{"removed": args[0]}, func(p *printer) {
				p.line("Removed %s. The site needs nothing in its data directory.", args[0])
			})
		}),
	}
}

func (a *app) nodeRecoverCommand() *cobra.Command {
	options := recovery.Options{FS: disk.OS(), Now: a.now}
	cmd := &cobra.Command{
		Use:   "recover --data DIR",
		Short: "Go on with one stopped node alone, after a majority is lost for good",
		Long: `Go on with one stopped node alone, after a majority is lost for good.
Writes that only the lost nodes had are gone. The site keeps its id, keys,
listeners and peers. Its other nodes are refused from then on: empty their
directories before they join again. Recover only one node.`,
		Example: "  tarn node recover --data /srv/tarn",
		Args:    takes(),
		RunE: func(*cobra.Command, []string) error {
			if options.Data = a.data; a.data == "" {
				return usagef("tarn node recover needs --data DIR")
			}
			options.Logger = slog.New(slog.NewTextHandler(a.stderr, nil))
			result, err := recovery.Run(options)
			if err != nil {
				return err
			}
			return a.print(result, func(p *printer) {
				p.line("%s is now the only node of site %s, at generation %d.", result.Node, result.Site, result.Generation)
				if len(result.Emptied) > 0 {
					p.line("These groups start empty: %s.", strings.Join(result.Emptied, ", "))
				}
				p.line("Start it, run tarn scrub, and join new nodes to it.")
			})
		},
	}
	cmd.Flags().BoolVar(&options.EmptyMissing, "empty-missing", false, "give up the buckets of groups that this node does not hold")
	return cmd
}
