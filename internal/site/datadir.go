package site

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/seal"
)

// Format is that of the data directories which this release reads and writes.
const Format = change.Format

// The files of a data directory, besides the groups.
const (
	VersionFile = "VERSION"
	SecretFile  = "site_secret"
	FactsFile   = "facts"
	BlobsDir    = "blobs"
	// RestoredFile has the facts that a restored site starts with, until it has.
	RestoredFile = "restored_facts"
	LockFile     = "LOCK"
	// draftFile is VERSION until the first start has done all the rest.
	draftFile = VersionFile + ".new"
)

// ErrNoIdentity says that a directory has not been used by Tarn.
var ErrNoIdentity = errors.New("it is not a Tarn data directory")

// Identity is who a data directory belongs to.
type Identity struct {
	Format   int      `json:"format"`
	Site     Site     `json:"site"`
	Node     ids.Node `json:"node"`
	NodeName string   `json:"node_name"`
	// Backup says that the node never votes.
	Backup bool `json:"backup,omitempty"`
	// Coord is the --coord of the first start, if that is known.
	Coord string `json:"coord,omitempty"`
	// Joined says that the node copies its groups from others, and so may lack
	// some: it did not found the site, or has since given a group away.
	Joined bool `json:"joined,omitempty"`
	// Seeds are the nodes that it was told of as it joined.
	Seeds []Node `json:"seeds,omitempty"`
	// Removed says that it is no part of the site any more.
	Removed bool `json:"removed,omitempty"`
	// Recovering says that it is part of the way to going on alone.
	Recovering bool `json:"recovering,omitempty"`

	Secret seal.Secret `json:"-"`
	// Draft says that the first start has not finished.
	Draft bool `json:"-"`
}

// Lock keeps every other process out of a data directory, which it makes if need be.
func Lock(fsys disk.FS, dir string) (io.Closer, error) {
	if err := disk.MakeDir(fsys, dir); err != nil {
		return nil, fmt.Errorf("making the data directory: %w", err)
	}
	lock, err := fsys.Lock(filepath.Join(dir, LockFile))
	if errors.Is(err, fs.ErrPermission) || disk.IsFull(err) {
		return nil, fmt.Errorf("the data directory cannot be written: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is in use by another Tarn process: stop that one, or give this one its own --data (%w)", dir, err)
	}
	return lock, nil
}

// InUse reports whether another process holds a data directory. It changes nothing.
func InUse(fsys disk.FS, dir string) bool { return disk.IsLocked(fsys, filepath.Join(dir, LockFile)) }

// ReadIdentity reads a data directory's identity, or the draft of one.
func ReadIdentity(fsys disk.FS, dir string) (Identity, error) {
	id, err := disk.ReadChecked[Identity](fsys, filepath.Join(dir, VersionFile))
	if errors.Is(err, fs.ErrNotExist) {
		id, err = disk.ReadChecked[Identity](fsys, filepath.Join(dir, draftFile))
		id.Draft = true
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return id, fmt.Errorf("%s has no %s file: %w", dir, VersionFile, ErrNoIdentity)
	case err != nil:
		return id, err
	case id.Format != Format:
		return id, fmt.Errorf("%s has format %d and this release reads format %d: run the release that wrote it, or a later one", dir, id.Format, Format)
	}
	text, err := disk.ReadChecked[string](fsys, filepath.Join(dir, SecretFile))
	if err != nil {
		return id, err
	}
	id.Secret, err = seal.Decode(text)
	return id, err
}

// CheckUnused refuses to start a site in a directory that holds anything else.
func CheckUnused(fsys disk.FS, dir string, ours ...string) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	ours = append(ours, LockFile, SecretFile, draftFile, "lost+found")
	for _, name := range names {
		switch hidden := strings.HasPrefix(name, "."); {
		case name == ".minio.sys":
			return fmt.Errorf("%s is MinIO's: give Tarn an empty directory, and bring the data over with tarn import", dir)
		case !hidden && !slices.Contains(ours, strings.TrimSuffix(name, disk.TempSuffix)):
			return fmt.Errorf("%s holds %q but no %s file: give --data an empty directory, or restore the one that is damaged", dir, name, VersionFile)
		}
	}
	return nil
}

// Write saves the identity, or its draft.
func (id Identity) Write(fsys disk.FS, dir string) error {
	id.Format = Format
	if err := disk.WriteChecked(fsys, filepath.Join(dir, SecretFile), id.Secret.Encode()); err != nil {
		return err
	}
	name := VersionFile
	if id.Draft {
		name = draftFile
	}
	return disk.WriteChecked(fsys, filepath.Join(dir, name), id)
}

// Confirm ends a first start, by making the draft the identity.
func Confirm(fsys disk.FS, dir string) error {
	return disk.Rename(fsys, filepath.Join(dir, draftFile), filepath.Join(dir, VersionFile))
}
