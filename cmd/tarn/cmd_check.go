package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/check"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/units"
)

// maxHolders bounds the objects shown for one file. The JSON has them all.
const maxHolders = 20

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --data DIR",
		Short: "Verify a backup or a stopped node's directory",
		Long: `Verify every segment, image and body of a backup or a stopped node's directory.
It changes nothing, and names each damaged file with what it affects and the way
out. The exit status is 1 if there is one. For a running site, use tarn scrub.`,
		Example: `  tarn check --data /var/lib/tarn
  tarn check --data /mnt/backups/tarn`,
	}
	return a.offline(cmd, func(dir string) error {
		meter := a.newMeter()
		r, err := check.Run(cmd.Context(), disk.OS(), dir, meter.update)
		if meter.finish(); err != nil {
			return err
		}
		if err := a.print(r, func(p *printer) { printCheck(p, r) }); err != nil || len(r.Problems) == 0 {
			return err
		}
		return errReported
	})
}

func printCheck(p *printer, r check.Report) {
	for _, problem := range r.Problems {
		p.line("%s", problem.File)
		p.line("  Problem: %s", strings.TrimLeft(strings.TrimPrefix(problem.Reason, problem.File), ": "))
		if len(problem.Buckets) > 0 {
			p.line("  Affects the buckets: %s", strings.Join(problem.Buckets, ", "))
		}
		printHolders(p, "Affects", problem.Objects)
		printHolders(p, "Affects the history of", problem.Former)
		p.line("  %s", problem.Remedy)
		p.line("")
	}
	for _, note := range r.Notes {
		p.line("Note: %s", note)
	}
	p.line("Read %s, %s and %s (%s) in %s.", plural(r.Segments, "segment"), plural(r.Images, "image"),
		plural(r.Blobs, "blob"), units.FormatSize(r.BlobBytes), r.Dir)
	if len(r.Problems) == 0 {
		p.line("All is sound.")
	} else {
		p.line("Damaged or missing: %s. Nothing was changed.", plural(len(r.Problems), "file"))
	}
}

func printHolders(p *printer, label string, holders []archive.Holder) {
	for _, h := range holders[:min(len(holders), maxHolders)] {
		p.line("  %s: %s", label, h)
	}
	if len(holders) > maxHolders {
		p.line("  and %d more, which --json lists", len(holders)-maxHolders)
	}
}
