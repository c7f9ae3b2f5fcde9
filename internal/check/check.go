// Package check reads all of a data directory or a backup, and names each file
// that is damaged or missing, what it affects and the way out.
//
// It changes no file. Files that nothing needs, such as a blob whose history
// has gone or a torn tail that was never acknowledged, are not damage.
package check

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/site"
)

// Report is what a check found.
type Report struct {
	Dir    string `json:"dir"`
	Backup bool   `json:"backup"`
	// The counts are of what was read.
	Segments    int       `json:"segments"`
	Entries     int64     `json:"entries"`
	Images      int       `json:"images"`
	SmallBodies int64     `json:"small_bodies"`
	Blobs       int       `json:"blobs"`
	BlobBytes   int64     `json:"blob_bytes"`
	Problems    []Problem `json:"problems"`
	Notes       []string  `json:"notes,omitempty"`
}

// Problem is one file that is damaged or missing.
type Problem struct {
	File   string `json:"file"`
	Group  string `json:"group,omitempty"`
	Reason string `json:"reason"`
	// Buckets are those that the file has a part of, where it is not one object's.
	Buckets []string `json:"buckets,omitempty"`
	// Objects have their content in the file, and Former had it within history.
	Objects []archive.Holder `json:"objects,omitempty"`
	Former  []archive.Holder `json:"former_objects,omitempty"`
	Remedy  string           `json:"remedy"`
}

// The ways out.
const (
	fullBackup  = "While the site is running, tarn backup --full into this directory makes a point that does not need this file."
	replaceNode = "In a cluster, remove this node and let it join again with an empty directory. " +
		"Otherwise run tarn restore from a backup, or from this directory, which goes as far as it can be read."
)

type checker struct {
	*archive.Archive
	progress func(client.Progress)
	report   Report
}

// Run checks a directory. Its error says that it could not; damage is in the report.
func Run(ctx context.Context, fsys disk.FS, dir string, progress func(client.Progress)) (Report, error) {
	a, err := archive.Open(ctx, fsys, dir)
	if err == nil {
		err = a.CheckStopped()
	}
	if err != nil {
		return Report{}, err
	}
	c := &checker{Archive: a, progress: progress, report: Report{Dir: dir, Backup: a.Backup, Problems: []Problem{}}}
	for _, f := range a.Faults {
		c.add(Problem{File: f.File, Reason: f.Err.Error(), Remedy: c.remedyFor(f.File)})
	}
	for _, g := range a.Groups {
		if err := c.checkGroup(ctx, g); err != nil {
			return Report{}, err
		}
	}
	c.noteGaps()
	return c.report, ctx.Err()
}

// add keeps the first that is said of each file.
func (c *checker) add(p Problem) {
	if !slices.ContainsFunc(c.report.Problems, func(q Problem) bool { return q.File == p.File }) {
		c.report.Problems = append(c.report.Problems, p)
	}
}

func (c *checker) remedyFor(file string) string {
	switch name := filepath.Base(file); {
	case c.Backup && c.Site.ID == 0:
		return "This backup cannot be restored. Back up into a new directory."
	case c.Backup:
		return "Nothing is lost: the other manifest is sound, and the next backup writes both anew."
	case name == site.FactsFile:
		return "Nothing is lost: the node learns its facts again when it starts."
	case name == site.RestoredFile:
		return "Run the restore again, into a new directory."
	case name == archive.ManifestFile:
		return "Remove this image's directory, start the node, and run tarn image save."
	}
	return "In a cluster, remove this node and let it join again with an empty directory. Otherwise run tarn restore from a backup."
}

// noteGaps says what the directory lacks that is not damage.
func (c *checker) noteGaps() {
	if unfinished, _ := disk.Exists(c.FS, filepath.Join(c.Dir, archive.UnfinishedFile)); unfinished && c.Backup {
		c.report.Notes = append(c.report.Notes, "A backup or prune is running or was interrupted. Files that no point needs were not read.")
	}
	if c.Site.ID == 0 {
		return
	}
	for _, name := range archive.GroupNames(c.Site) {
		if c.Group(name) == nil {
			c.report.Notes = append(c.report.Notes, fmt.Sprintf("This directory does not hold %s. Unless other nodes do, it is lost.", name))
		}
	}
}
