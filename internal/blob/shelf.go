package blob

import (
	"encoding/hex"
	"maps"
	"path/filepath"
	"sync"

	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
)

const (
	fanOut = 256
	// inherited stands for the names that an earlier process may not have synced.
	inherited = 1
)

// shelfOf picks the byte of the birth time that moves on every 4.3 seconds.
// Concurrent writers thus meet in one directory and share its syncs, while over
// time all directories fill alike.
func shelfOf(id ids.Body) byte { return id[3] }

func shelfName(i byte) string { return hex.EncodeToString([]byte{i}) }

// shelf is one directory of the fan-out.
type shelf struct {
	fsys disk.FS
	dir  string

	mu      sync.Mutex // held while an entry changes, but not during a sync
	idle    sync.Cond  // signals the end of a sync
	made    bool       // the directory durably exists
	added   uint64     // counts the names added
	synced  uint64     // how many of those are durable
	syncing bool
	recent  map[ids.Body]uint64 // the count at which each name not yet durable was added
	used    *Usage              // nil until asked for
}

func (s *shelf) init(fsys disk.FS, dir string) {
	s.fsys, s.dir, s.idle.L = fsys, dir, &s.mu
	s.recent = map[ids.Body]uint64{}
	s.added = inherited
}

func (s *shelf) path(id ids.Body) string { return s.dir + string(filepath.Separator) + id.String() }

// change runs an operation that adds, replaces or removes the name of a blob.
func (s *shelf) change(id ids.Body, adds bool, do func(name string) error) error {
	name := s.path(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if adds {
		if err := s.make(); err != nil {
			return err
		}
		s.added++
		s.recent[id] = s.added
	}
	if s.used != nil {
		s.used.add(s.usageOf(name), -1)
		defer func() { s.used.add(s.usageOf(name), 1) }()
	}
	return do(name)
}

func (s *shelf) make() error {
	if s.made {
		return nil
	}
	// The group's directory first, in case it exists but was never synced.
	for _, dir := range []string{filepath.Dir(s.dir), s.dir} {
		if err := disk.MakeDir(s.fsys, dir); err != nil {
			return err
		}
	}
	s.made = true
	return nil
}

// sync makes the name of a blob durable. All who arrive during one sync share
// the next.
func (s *shelf) sync(id ids.Body) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for want := max(s.recent[id], inherited); s.synced < want; {
		if s.syncing {
			s.idle.Wait()
			continue
		}
		covered := s.added
		s.syncing = true
		s.mu.Unlock()
		err := disk.SyncDir(s.fsys, s.dir)
		s.mu.Lock()
		s.syncing = false
		s.idle.Broadcast()
		if err != nil {
			return err
		}
		s.synced = covered
		maps.DeleteFunc(s.recent, func(_ ids.Body, at uint64) bool { return at <= covered })
	}
	return nil
}

func (s *shelf) clear() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made, s.used = false, nil
	return s.fsys.RemoveAll(s.dir)
}

// walk passes over files that are not blobs of this shelf.
func (s *shelf) walk(visit func(ids.Body) error) error {
	names, err := s.fsys.List(s.dir)
	if err != nil {
		return ignoreMissing(err)
	}
	for _, name := range names {
		if id, err := ids.ParseBody(name); err == nil && shelfName(shelfOf(id)) == filepath.Base(s.dir) {
			if err := visit(id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *shelf) usage() (Usage, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used == nil {
		var used Usage
		err := s.walk(func(id ids.Body) error {
			used.add(s.usageOf(s.path(id)), 1)
			return nil
		})
		if err != nil {
			return Usage{}, err
		}
		s.used = &used
	}
	return *s.used, nil
}

func (s *shelf) usageOf(name string) Usage {
	info, err := s.fsys.Stat(name)
	if err != nil {
		return Usage{}
	}
	return Usage{Blobs: 1, Bytes: info.Size()}
}
