package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/wake"
)

// A run starts again when a replica goes away, and resumes what it had copied.
const (
	attempts   = 4
	retryPause = time.Second
)

// Options says how a backup is taken.
type Options struct {
	FS  disk.FS
	Dir string
	// Full makes a point that needs no earlier image or edits, and reads the
	// blobs that the backup has, to replace any that is damaged.
	Full bool
	// Progress may be nil.
	Progress func(client.Progress)
}

// Result says what a backup did.
type Result struct {
	Site   string    `json:"site"`
	SiteID ids.Site  `json:"site_id"`
	Point  int       `json:"point"`
	Time   time.Time `json:"time"`
	// Ends has each group's last txid.
	Ends map[string]uint64 `json:"ends"`
	Copied
	// Lost names the blobs of which the site itself has no sound copy: those that
	// this run was first to miss, and those that an object or upload still needs.
	Lost     []string `json:"lost,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Copied counts what came from the site.
type Copied struct {
	Bytes   int64 `json:"copied_bytes"`
	Entries int64 `json:"copied_entries"`
	Images  int   `json:"copied_images"`
	Blobs   int64 `json:"copied_blobs"`
}

// Take adds a point to the backup in a directory, which it makes if need be.
func Take(ctx context.Context, source Source, o Options) (Result, error) {
	if err := disk.MakeDir(o.FS, o.Dir); err != nil {
		return Result{}, err
	}
	d, err := lockDirectory(o.FS, o.Dir)
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = d.Close() }()
	r := &run{Options: o, dir: d, remote: remote{source}}
	for attempt := 1; ; attempt++ {
		if err = r.attempt(ctx); err == nil {
			break
		}
		if attempt == attempts || !r.worthRetrying(err) || wake.Sleep(ctx, time.Duration(attempt)*retryPause) != nil {
			return Result{}, err
		}
		d.untidy = d.untidy || r.started
	}
	if err := d.finish(ctx); err != nil {
		r.result.Warnings = append(r.result.Warnings, err.Error())
	}
	return r.result, nil
}

type run struct {
	Options
	dir     *directory
	remote  remote
	started bool
	result  Result
}

// worthRetrying leaves out faults of this machine, of the request, and of a
// site that has not answered once.
func (r *run) worthRetrying(err error) bool {
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return refused.Code == refusal.ServiceUnavailable || refused.Code == refusal.NotFound || refused.Code == refusal.Conflict
	}
	_, local := errors.AsType[*fs.PathError](err)
	_, denied := errors.AsType[*client.Error](err)
	return r.started && !local && !denied && !disk.IsFull(err) && !errors.Is(err, disk.ErrDamaged)
}

func (r *run) attempt(ctx context.Context) error {
	m := r.dir.manifest
	q := begin{Site: m.Site}
	point := archive.Point{Number: 1, Ends: map[string]archive.Mark{}}
	if n := len(m.Points); n > 0 {
		q.Have, point.Number = m.Points[n-1].Ends, m.Points[n-1].Number+1
		for _, g := range m.Open(r.FS, r.Dir) {
			if r.Full || lacksFiles(g) {
				q.Fresh = append(q.Fresh, g.Name)
			}
		}
	}
	p, secret, err := r.remote.begin(ctx, q)
	if err != nil {
		return err
	}
	m.Site, m.Secret, m.Groups = p.Site, secret.Encode(), map[string][]archive.Stretch{}
	m.Lost = map[string][]archive.LostBlob{}
	point.Time, point.Feeds = p.Time, p.Feeds
	r.result.Lost, r.result.Ends = nil, map[string]uint64{}
	err = r.remote.holding(ctx, p, func(ctx context.Context) (err error) {
		if p.Site.Groups < 1 || p.Site.Groups > ids.MaxDataGroups || len(p.Groups) != p.Site.Groups+1 {
			return fmt.Errorf("the site's plan for the backup has %d groups", len(p.Groups))
		}
		if err := r.dir.start(p.Site); err != nil {
			return err
		}
		r.started = true
		for _, name := range archive.GroupNames(p.Site) {
			c := groupCopy{run: r, Group: r.dir.group(name), plan: p.Groups[name], mends: slices.Contains(q.Fresh, name)}
			if m.Groups[name], m.Lost[name], err = c.copy(ctx, p.Time); err != nil {
				return fmt.Errorf("copying %s: %w", name, err)
			}
			point.Ends[name], r.result.Ends[name] = c.plan.End, c.plan.End.Txid
		}
		return nil
	})
	if err != nil {
		return err
	}
	m.Points = append(slices.Clone(m.Points), point)
	if err := m.Write(r.FS, r.Dir); err != nil {
		return err
	}
	r.dir.manifest = m
	r.result.Site, r.result.SiteID, r.result.Point, r.result.Time = p.Site.Name, p.Site.ID, point.Number, point.Time
	return nil
}

// Listing says what a backup holds.
type Listing struct {
	Site   string         `json:"site"`
	SiteID ids.Site       `json:"site_id"`
	Points []PointSummary `json:"points"`
	// Reach has the times that the backup can be restored to.
	Reach archive.Spans `json:"reach"`
}

// PointSummary describes one point.
type PointSummary struct {
	Point int               `json:"point"`
	Time  time.Time         `json:"time"`
	Ends  map[string]uint64 `json:"ends"`
}

// List describes a backup, and changes nothing.
func List(ctx context.Context, fsys disk.FS, dir string) (Listing, error) {
	m, _, err := archive.ReadManifest(fsys, dir)
	if err != nil {
		return Listing{}, err
	}
	a := archive.Archive{Groups: m.Open(fsys, dir)}
	l := Listing{Site: m.Site.Name, SiteID: m.Site.ID, Reach: a.Reach(ctx, time.Time{})}
	for _, p := range m.Points {
		summary := PointSummary{Point: p.Number, Time: p.Time, Ends: map[string]uint64{}}
		for name, end := range p.Ends {
			summary.Ends[name] = end.Txid
		}
		l.Points = append(l.Points, summary)
	}
	return l, ctx.Err()
}
