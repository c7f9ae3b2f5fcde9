package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/dump"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/units"
)

// fullWidthTime is wide enough to be pasted back as the TIME of one change.
const fullWidthTime = "2006-01-02T15:04:05.000000000Z07:00"

func (a *app) journalCommand() *cobra.Command {
	return parent("journal", "Inspect the journal, the record of every write", a.journalDumpCommand())
}

// dumping gives a command the flags of a filter, and a directory to read.
func (a *app) dumping(cmd *cobra.Command, run func(*archive.Archive, dump.Filter) error) *cobra.Command {
	var f dump.Filter
	flags := cmd.Flags()
	flags.StringSliceVar(&f.Groups, "group", nil, "only the group of this `NAME` (repeatable)")
	flags.Uint64Var(&f.FromTxid, "from-txid", 0, "only from this `TXID` on")
	flags.Uint64Var(&f.ToTxid, "to-txid", 0, "only through this `TXID`")
	flags.Var(units.TimeFlag(&f.Since, a.now), "since", "only from this time on")
	flags.Var(units.TimeFlag(&f.Until, a.now), "until", "only through this time")
	flags.StringVar(&f.Bucket, "bucket", "", "only this `BUCKET`")
	flags.StringVar(&f.Key, "key", "", "only this `KEY`")
	flags.StringVar(&f.Prefix, "prefix", "", "only keys that start with this `PREFIX`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		return refuseEmpty(cmd, "group", "bucket", "key", "prefix")
	}
	return a.offline(cmd, func(dir string) error {
		if f.ToTxid != 0 && f.FromTxid > f.ToTxid || !f.Until.IsZero() && f.Since.After(f.Until) {
			return usagef("the range ends before it starts")
		}
		source, err := archive.Open(cmd.Context(), disk.OS(), dir)
		if err != nil {
			return err
		}
		return run(source, f)
	})
}

func (a *app) journalDumpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump --data DIR",
		Short: "Show who changed what, and when",
		Long: `Show the changes in a data directory or a backup, oldest first: the time, the
group and txid, what was done, and by whom. No server is needed, and one may be
running. With --json each line is a whole change, in the fields of the ledger format.`,
		Example: `  tarn journal dump --data /var/lib/tarn --bucket photos --key cat.jpg
  tarn journal dump --data /mnt/backups/tarn --since 2h --json`,
	}
	return a.dumping(cmd, func(source *archive.Archive, f dump.Filter) error {
		return dump.Journal(cmd.Context(), source, f, func(c client.Change) error {
			return a.printItem(c, func(p *printer) {
				for _, subject := range subjectsOf(c) {
					p.line("%s  %s:%d  %-17s %s  by %s", c.Time.Local().Format(fullWidthTime), c.Group, c.Txid, c.Type, subject, actorOf(c))
				}
			})
		})
	})
}

// subjectsOf says what a change did to each thing that it touched.
func subjectsOf(c client.Change) (subjects []string) {
	if b := c.BucketChange; b != nil {
		subjects = append(subjects, strings.TrimSpace("s3://"+c.Bucket+" "+b.Setting))
	}
	for _, o := range c.Objects {
		outcome := "removed"
		if o.After != nil {
			outcome = describeVersion(o.After)
		} else if o.VersionID != change.NullVersion {
			outcome = "removed version " + o.VersionID
		}
		subjects = append(subjects, objectURL(c.Bucket, o.Key)+"  "+outcome)
	}
	for _, u := range c.Uploads {
		if u.Part != nil {
			subjects = append(subjects, fmt.Sprintf("%s  upload %s, part %d, %s", objectURL(c.Bucket, u.Key), u.ID, u.Part.Number, units.FormatSize(u.Part.Size)))
		} else if len(c.Objects) == 0 {
			subjects = append(subjects, objectURL(c.Bucket, u.Key)+"  upload "+u.ID)
		}
	}
	if k := c.KeyChange; k != nil {
		subjects = append(subjects, fmt.Sprintf("access key %s of %s", k.AccessKey, k.Account))
	}
	return subjects
}

// objectURL quotes a key with spaces, which could pass for the rest of a line.
func objectURL(bucket, key string) string {
	name := "s3://" + bucket + "/" + key
	if strings.ContainsAny(key, ` "`) {
		return fmt.Sprintf("%q", name)
	}
	return name
}

func describeVersion(o *client.LedgerObject) string {
	text := units.FormatSize(o.Size) + ", etag " + o.ETag
	if o.DeleteMarker {
		text = "delete marker"
	}
	if o.VersionID != change.NullVersion {
		text += ", version " + o.VersionID
	}
	return text
}

func actorOf(c client.Change) string {
	who := cmp.Or(c.Actor.Account, "anonymous")
	if c.Actor.Account == "" && c.Actor.SourceIP == "" {
		who = "the server"
	}
	if c.Actor.AccessKey != "" {
		who += " (key " + c.Actor.AccessKey + ")"
	}
	if c.Actor.SourceIP != "" {
		who += " from " + c.Actor.SourceIP
	}
	if len(c.Route) > 1 {
		who += " at site " + c.Origin
	}
	return who
}

func (a *app) imageDumpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump --data DIR",
		Short: "Show the buckets, objects and keys in an image",
		Long: `Show the buckets, object versions, open uploads and access keys in each group's
newest image, in a data directory or a backup. The flags for txids and times
choose an older image. No server is needed, and one may be running.`,
		Example: `  tarn image dump --data /var/lib/tarn --bucket photos --prefix 2026/
  tarn image dump --data /var/lib/tarn --group data-0 --until 3h --json`,
	}
	return a.dumping(cmd, func(source *archive.Archive, f dump.Filter) error {
		without, err := dump.Images(cmd.Context(), source, f, func(r dump.Row) error {
			return a.printItem(r, func(p *printer) { printImageRow(p, r) })
		})
		if len(without) > 0 {
			fmt.Fprintf(a.stderr, "There is no such image of %s.\n", strings.Join(without, ", "))
		}
		return err
	})
}

func printImageRow(p *printer, r dump.Row) {
	switch r.Kind {
	case dump.KindImage:
		p.line("%s/%s, last changed %s", r.Group, image.Name(r.Txid), cmp.Or(formatTime(r.Time), "never"))
	case dump.KindBucket:
		p.line("  bucket  s3://%s", r.Bucket)
	case dump.KindObject:
		p.line("  object  %s  %s, modified %s", objectURL(r.Bucket, r.Key), describeVersion(r.Object), r.Object.Modified.Local().Format(time.RFC3339))
	case dump.KindUpload:
		p.line("  upload  %s  %s, opened %s", objectURL(r.Bucket, r.Key), r.UploadID, formatTime(r.Time))
	case dump.KindAccessKey:
		p.line("  key     %s of %s", r.AccessKey.AccessKey, r.AccessKey.Account)
	}
}
