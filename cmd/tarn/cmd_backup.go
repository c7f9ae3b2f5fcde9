package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/backup"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/units"
)

func (a *app) backupCommand() *cobra.Command {
	options := backup.Options{FS: disk.OS()}
	cmd := &cobra.Command{
		Use:   "backup DIR",
		Short: "Back up a running site into a directory on this machine",
		Long: `Back up a running site into a directory on this machine, through any of its nodes.

Each run adds a point that has every write acknowledged before the run began, and
copies only what is new. An interrupted run leaves the earlier points as they
were, and the next goes on from what it had copied.

A backup holds all data and the site's secret, but not the root key. Guard it as
you do a data directory.`,
		Example: `  tarn backup /mnt/backups/tarn
  tarn backup list /mnt/backups/tarn
  tarn backup prune /mnt/backups/tarn --before 30d`,
		Args: takes("DIR"),
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) error {
			meter := a.newMeter()
			options.Dir, options.Progress = args[0], meter.update
			r, err := backup.Take(ctx, c, options)
			if meter.finish(); err != nil {
				return err
			}
			if err := a.print(r, func(p *printer) { printBackup(p, args[0], r) }); err != nil || len(r.Lost) == 0 {
				return err
			}
			return fmt.Errorf("the backup lacks %s that the site has lost too: tarn check --data %s names the objects", plural(len(r.Lost), "blob"), args[0])
		}),
	}
	cmd.Flags().BoolVar(&options.Full, "full", false, "also copy a fresh image, and replace any blob in the backup that is damaged")
	cmd.AddCommand(a.backupListCommand(), a.backupPruneCommand())
	return cmd
}

func printBackup(p *printer, dir string, r backup.Result) {
	p.line("Backed up site %s into %s as point %d, of %s.", r.Site, dir, r.Point, formatTime(r.Time))
	p.line("Copied %s: %s, %s and %s.", units.FormatSize(r.Bytes), plural(r.Entries, "edit"), plural(r.Images, "image"), plural(r.Blobs, "blob"))
	printWarnings(p, r.Warnings)
}

func printWarnings(p *printer, warnings []string) {
	for _, warning := range warnings {
		p.line("Warning: %s", warning)
	}
}

func (a *app) backupListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list DIR",
		Aliases: []string{"ls"},
		Short:   "List a backup's points, and the times that it covers",
		Args:    takes("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := backup.List(cmd.Context(), disk.OS(), args[0])
			if err != nil {
				return err
			}
			return a.print(l, func(p *printer) { printPoints(p, l) })
		},
	}
}

func printPoints(p *printer, l backup.Listing) {
	p.line("This backup of site %s (%s) covers %s.", l.Site, l.SiteID, l.Reach)
	p.line("")
	p.row("POINT", "TIME", "LAST TXIDS")
	for _, point := range l.Points {
		var ends []string
		for _, group := range slices.Sorted(maps.Keys(point.Ends)) {
			ends = append(ends, fmt.Sprintf("%s:%d", group, point.Ends[group]))
		}
		p.row(point.Point, point.Time, ends)
	}
}

func (a *app) backupPruneCommand() *cobra.Command {
	var keep backup.Keep
	cmd := &cobra.Command{
		Use:   "prune DIR",
		Short: "Remove a backup's old points, and the history before those that stay",
		Long: `Remove a backup's old points, and the history before those that stay.
The newest point always stays. With both flags, a point stays if either keeps it.
No server is needed.`,
		Example: `  tarn backup prune /mnt/backups/tarn --keep 7
  tarn backup prune /mnt/backups/tarn --before 30d`,
		Args: takes("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if keep.Last < 0 || keep.Last == 0 && keep.Since.IsZero() {
				return usagef("say what is to go, with --keep N (at least 1) or --before TIME")
			}
			removed, err := backup.Prune(cmd.Context(), disk.OS(), args[0], keep)
			if err != nil {
				return err
			}
			l, err := backup.List(cmd.Context(), disk.OS(), args[0])
			if err != nil {
				return err
			}
			result := struct {
				Removed int `json:"removed"`
				backup.Listing
			}{removed, l}
			return a.print(result, func(p *printer) {
				p.line("Removed %s.", plural(removed, "point"))
				printPoints(p, l)
			})
		},
	}
	cmd.Flags().IntVar(&keep.Last, "keep", 0, "keep the newest `N` points")
	cmd.Flags().Var(units.TimeFlag(&keep.Since, a.now), "before", "remove the points that are older than this")
	return cmd
}
