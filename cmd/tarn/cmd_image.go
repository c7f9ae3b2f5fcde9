package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
)

func (a *app) imageCommand() *cobra.Command {
	return parent("image", "Save and inspect images, the checkpoints of a group's state",
		a.imageSaveCommand(),
		a.imageListCommand(),
		a.imageDumpCommand(),
	)
}

func (a *app) imageSaveCommand() *cobra.Command {
	var options client.SaveImageOptions
	cmd := &cobra.Command{
		Use:   "save",
		Short: "Save an image of each group that a node holds",
		Long: `Save an image of each group that a node holds, without pausing writes.
An image lets older journal segments go. It is not a backup: it shares its
files, and its disk, with the live state.`,
		Example: `  tarn image save
  tarn image save --node n2 --roll`,
		Args: takes(),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.printImages(c.SaveImages(ctx, options))
		}),
	}
	cmd.Flags().StringVar(&options.Node, "node", "", "`NAME` of the node (default the one that is called)")
	cmd.Flags().BoolVar(&options.Roll, "roll", false, "also start new journal segments")
	return cmd
}

func (a *app) imageListCommand() *cobra.Command {
	var node string
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the images that a node keeps",
		Args:    takes(),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.printImages(c.Images(ctx, node))
		}),
	}
	cmd.Flags().StringVar(&node, "node", "", "`NAME` of the node (default the one that is called)")
	return cmd
}

func (a *app) printImages(images []client.Image, err error) error {
	if err != nil {
		return err
	}
	return a.print(images, func(p *printer) {
		p.row("NODE", "GROUP", "IMAGE", "LAST CHANGE")
		for _, image := range images {
			p.row(image.Node, image.Group, image.Name, image.Time)
		}
	})
}
