package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/importer"
	"github.com/tarn-store/tarn/internal/units"
)

func (a *app) importCommand() *cobra.Command {
	var options client.ImportOptions
	cmd := &cobra.Command{
		Use:   "import URL",
		Short: "Copy buckets in from another S3 store",
		Long: `Copy buckets in from another S3 store, with versions, Last-Modified, ETags,
metadata, tags, locks and settings. The server does the copying, with the key in
TARN_PEER_ACCESS_KEY and TARN_PEER_SECRET_KEY. The source is only read.

It copies what is missing, so run it again to resume, and to catch up until you
cut over. It names what it could not carry, and exits with 1 if any object failed.`,
		Example: `  TARN_PEER_ACCESS_KEY=... TARN_PEER_SECRET_KEY=... tarn import https://minio.example.com:9000
  tarn import https://s3.eu-west-1.amazonaws.com --bucket photos --delete`,
		Args: takes("URL"),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			options.URL = args[0]
			if err := refuseEmpty(cmd, "bucket"); err != nil {
				return err
			}
			if err := importer.Check(options); err != nil {
				return usageError{err}
			}
			return nil
		},
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error { return a.runImport(ctx, c, options) }),
	}
	f := cmd.Flags()
	f.StringSliceVar(&options.Buckets, "bucket", nil, "only this `BUCKET`; can be repeated (default all)")
	f.StringVar(&options.Region, "region", "", "the source's `REGION`, if it does not say")
	f.IntVar(&options.Parallel, "parallel", importer.DefaultParallel, "copy `N` keys at once")
	f.BoolVar(&options.Delete, "delete", false, "remove the versions and settings here that the source does not have")
	f.BoolVar(&options.Quick, "quick", false, "do not look for new tags, ACLs and locks on what is already here")
	f.BoolVar(&options.KeepUnverified, "keep-unverified", false, "take content that does not match its ETag")
	return cmd
}

func (a *app) runImport(ctx context.Context, c *client.Client, options client.ImportOptions) error {
	key, err := a.env.Credentials("TARN_PEER_ACCESS_KEY", "TARN_PEER_SECRET_KEY")
	if err != nil {
		return err
	}
	options.AccessKey, options.SecretKey = key.AccessKey, string(key.SecretKey)
	report := struct {
		client.ImportResult
		Notes []client.ImportNote `json:"notes"`
	}{Notes: []client.ImportNote{}}
	m := a.newMeter()
	report.ImportResult, err = c.Import(ctx, options, m.update, func(note client.ImportNote) error {
		if a.json {
			report.Notes = append(report.Notes, note)
			return nil
		}
		return a.print(nil, func(p *printer) { printImportNote(p, note) })
	})
	m.finish()
	if err != nil {
		return err
	}
	if err := a.print(report, func(p *printer) { printImport(p, report.ImportResult) }); err != nil || report.Failed == 0 {
		return err
	}
	return errReported
}

func printImportNote(p *printer, note client.ImportNote) {
	kind, where := "warning", "s3://"+note.Bucket
	if note.Failed {
		kind = "failed"
	}
	if note.Key != "" {
		where += "/" + note.Key
	}
	if note.VersionID != "" {
		where += fmt.Sprintf(" (version %s)", note.VersionID)
	}
	p.line("%s: %s: %s", kind, where, note.Message)
}

func printImport(p *printer, r client.ImportResult) {
	p.line("%s: copied %s (%s), updated %d, deleted %d, and found %d unchanged.",
		plural(r.Buckets, "bucket"), plural(r.Copied, "version"), units.FormatSize(r.Bytes), r.Updated, r.Deleted, r.Unchanged)
	if r.Unverified > 0 {
		p.line("Checked by length alone: %s.", plural(r.Unverified, "version"))
	}
	if r.Extra > 0 {
		p.line("Here but not at the source: %s, which --delete would remove.", plural(r.Extra, "version"))
	}
	if r.Failed > 0 {
		p.line("The import is not complete: %s. Another run tries only what is missing.", plural(r.Failed, "failure"))
	}
}
