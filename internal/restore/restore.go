// Package restore makes a new site from a backup or from a stopped node's data
// directory, as it was at its end or at a time.
//
// It only reads its source, and verifies all that it takes. The result is a data
// directory whose node is the only voter of a site with a new id and a higher
// generation, with the history that the source had and every feed paused. Its
// identity is written last, so no node starts in a directory that is half made.
//
// Each group is cut on its own, so the result is consistent for each bucket,
// and not across buckets.
package restore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/blob"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/site"
)

// Options says what is restored, and where to.
type Options struct {
	FS   disk.FS
	From string
	// Data is a directory that is empty or does not exist.
	Data string
	// To is a time, and Point the number of a backup's point. With neither, all
	// that the source holds is restored.
	To    time.Time
	Point int
	// SkipDamaged goes on without the content of objects whose blob is lost. They
	// stay listed, and reading them fails.
	SkipDamaged bool

	Now func() time.Time
	// Progress may be nil.
	Progress func(client.Progress)
}

// Result describes the new site.
type Result struct {
	Site       string   `json:"site"`
	SiteID     ids.Site `json:"site_id"`
	Generation uint32   `json:"generation"`
	// LastChange is the commit time of the newest change that was restored.
	LastChange time.Time `json:"last_change,omitzero"`
	// Ends has each group's last txid from the source.
	Ends    map[string]uint64 `json:"ends"`
	Buckets int               `json:"buckets"`
	Objects int64             `json:"objects"`
	Bytes   int64             `json:"bytes"`
	// PausedFeeds names the listeners and peers.
	PausedFeeds []string `json:"paused_feeds"`
	// Unreadable has the objects that SkipDamaged left without content.
	Unreadable []archive.Holder `json:"unreadable,omitempty"`
	Warnings   []string         `json:"warnings,omitempty"`
}

type job struct {
	Options
	source *archive.Archive
	dest   *destination
	blobs  *blob.Store
	id     site.Identity
	// floors has the txid after which each restored group has its history.
	floors map[string]uint64
	result Result
}

// Run restores. After an error, the new directory is as it was before.
func Run(ctx context.Context, o Options) (_ Result, err error) {
	j := &job{Options: o, floors: map[string]uint64{}}
	if j.source, err = openSource(ctx, o); err != nil {
		return Result{}, err
	}
	for _, fault := range j.source.Faults {
		j.warn("%v", fault.Err)
	}
	target, err := chooseTarget(ctx, j.source, o)
	if err != nil {
		return Result{}, err
	}
	if j.dest, err = claim(o.FS, o.From, o.Data); err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, j.dest.release(err == nil)) }()
	if j.blobs, err = blob.Open(o.FS, filepath.Join(j.dest.staging, site.BlobsDir)); err != nil {
		return Result{}, err
	}

	// The secret stays, since the keys in the history are sealed under it. The
	// first start names the node.
	j.id = site.Identity{Site: j.source.Site, Node: ids.NewNode(), Secret: j.source.Secret, Draft: true}
	j.id.Site.ID, j.id.Site.Generation = ids.NewSite(), j.id.Site.NextGeneration(o.Now())
	j.result.Site, j.result.SiteID, j.result.Generation = j.id.Site.Name, j.id.Site.ID, j.id.Site.Generation
	j.result.Ends = map[string]uint64{}
	for _, c := range target.cuts {
		if err := j.restoreGroup(ctx, c); err != nil {
			return Result{}, adviseOn(ctx, c, err)
		}
		j.result.Ends[c.group.Name] = c.txid
	}
	if err := j.dest.finish(j.id, j.firstFacts(target.feeds)); err != nil {
		return Result{}, err
	}
	return j.result, nil
}

func openSource(ctx context.Context, o Options) (*archive.Archive, error) {
	a, err := archive.Open(ctx, o.FS, o.From)
	if err != nil {
		return nil, err
	}
	if a.Site.ID == 0 {
		return nil, fmt.Errorf("%s does not say which site it holds: %w", o.From, a.Faults[0].Err)
	}
	for _, name := range archive.GroupNames(a.Site) {
		if a.Group(name) == nil {
			return nil, fmt.Errorf("%s does not hold the group %s: restore from a backup, or from a node that holds every group", o.From, name)
		}
	}
	return a, a.CheckStopped()
}

func (j *job) warn(format string, args ...any) {
	j.result.Warnings = append(j.result.Warnings, fmt.Sprintf(format, args...))
}

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }
