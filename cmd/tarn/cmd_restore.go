package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/restore"
	"github.com/tarn-store/tarn/internal/units"
)

func (a *app) restoreCommand() *cobra.Command {
	options := restore.Options{FS: disk.OS(), Now: a.now}
	cmd := &cobra.Command{
		Use:   "restore --from DIR --data NEW_DIR",
		Short: "Make a new site from a backup or a stopped node's directory",
		Long: `Make a new site from a backup or a stopped node's directory, as it was at the
end or at a time. No server is needed, and the source is only read.

The new site has one node, a new id, the source's keys and history, and its
listeners and peers paused. The root key is not restored: give it to tarn serve.`,
		Example: `  tarn restore --from /mnt/backups/tarn --data /var/lib/tarn
  tarn restore --from /var/lib/tarn --data /tmp/before --to '2026-03-01 09:30'`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case options.From == "" || options.Data == "":
				return usagef("name the source with --from DIR, and the new directory with --data NEW_DIR")
			case options.Point != 0 && !options.To.IsZero():
				return usagef("give --to or --point, not both")
			}
			meter := a.newMeter()
			options.Progress = meter.update
			r, err := restore.Run(cmd.Context(), options)
			if meter.finish(); err != nil {
				return err
			}
			if err := a.print(r, func(p *printer) { printRestore(p, options.Data, r) }); err != nil || len(r.Unreadable) == 0 {
				return err
			}
			return errReported
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.From, "from", "", "a backup, or the data `DIR` of a stopped node")
	flags.StringVar(&options.Data, "data", "", "the `NEW_DIR` to make, or an empty one")
	flags.Var(units.TimeFlag(&options.To, a.now), "to", "restore the state at this time (default the end)")
	flags.IntVar(&options.Point, "point", 0, "restore point `N` of a backup (default the newest)")
	flags.BoolVar(&options.SkipDamaged, "skip-damaged", false, "go on without content that is damaged or missing, and name its objects")
	return cmd
}

func printRestore(p *printer, dir string, r restore.Result) {
	p.line("Restored %s and %s, %s in all, into %s.", plural(r.Buckets, "bucket"), plural(r.Objects, "object"), units.FormatSize(r.Bytes), dir)
	if !r.LastChange.IsZero() {
		p.line("The last change is of %s.", formatTime(r.LastChange))
	}
	p.line("Site %s now has the id %s, and generation %d.", r.Site, r.SiteID, r.Generation)
	if len(r.PausedFeeds) > 0 {
		p.line("Paused: %s. Resume each listener, and resync each peer, once this site is to take over.", strings.Join(r.PausedFeeds, ", "))
	}
	printWarnings(p, r.Warnings)
	for _, h := range r.Unreadable {
		p.line("Without its content: %s", h)
	}
	p.line("Start it with: tarn serve --data %s", dir)
}
