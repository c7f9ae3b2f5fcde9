package blob

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
)

const tempDir = "tmp"

// Store is the blobs of one data directory. It is safe for concurrent use.
// Asked for a blob that it lacks, it gives an error that wraps fs.ErrNotExist.
type Store struct {
	fsys  disk.FS
	root  string
	temps atomic.Uint64

	mu     sync.Mutex
	groups map[string]*[fanOut]shelf
}

// Open makes the directory if need be, and removes what was left half written.
func Open(fsys disk.FS, dir string) (*Store, error) {
	temp := filepath.Join(dir, tempDir)
	if err := fsys.RemoveAll(temp); err != nil {
		return nil, err
	}
	if err := disk.MakeDir(fsys, temp); err != nil {
		return nil, err
	}
	return Inspect(fsys, dir), nil
}

// Inspect returns a store for reading, and changes nothing on disk.
func Inspect(fsys disk.FS, dir string) *Store {
	return &Store{fsys: fsys, root: dir, groups: map[string]*[fanOut]shelf{}}
}

func (s *Store) shelves(group string) (*[fanOut]shelf, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shelves := s.groups[group]
	if shelves == nil {
		if !ids.IsGroup(group) {
			return nil, fmt.Errorf("%q is not a group", group)
		}
		shelves = new([fanOut]shelf)
		for i := range shelves {
			shelves[i].init(s.fsys, filepath.Join(s.root, group, shelfName(byte(i))))
		}
		s.groups[group] = shelves
	}
	return shelves, nil
}

func (s *Store) shelf(group string, id ids.Body) (*shelf, error) {
	shelves, err := s.shelves(group)
	if err != nil {
		return nil, err
	}
	return &shelves[shelfOf(id)], nil
}

// Path returns the name of a blob's file, for messages.
func (s *Store) Path(group string, id ids.Body) string {
	return filepath.Join(s.root, group, shelfName(shelfOf(id)), id.String())
}

// Has reports whether the store durably holds a file for a blob of that size.
// It does not read the file.
func (s *Store) Has(group string, id ids.Body, size int64) (bool, error) {
	sh, err := s.shelf(group, id)
	if err != nil {
		return false, err
	}
	info, err := s.fsys.Stat(sh.path(id))
	if err != nil || info.Size() != footerOffset(size)+footerSize {
		return false, ignoreMissing(err)
	}
	// Its writer may not have synced the name yet, or may have died first.
	err = sh.sync(id)
	return err == nil, err
}

// Link durably makes a second blob with the content of the first. It shares the
// file if the file system can, and copies it otherwise.
func (s *Store) Link(fromGroup string, from ids.Body, toGroup string, to ids.Body, size int64) error {
	source, err := s.open(fromGroup, from, size)
	if err != nil {
		return err
	}
	defer source.close()
	sh, err := s.shelf(toGroup, to)
	if err != nil {
		return err
	}
	if sh.change(to, true, func(name string) error { return s.fsys.Link(source.name, name) }) == nil {
		return sh.sync(to)
	}
	w, err := s.Create(toGroup)
	if err != nil {
		return err
	}
	defer w.Abort()
	if _, err := source.copyRange(w, 0, size); err != nil {
		return err
	}
	return w.Commit(to)
}

// Remove removes a blob, if it is there. Reads in progress finish.
func (s *Store) Remove(group string, id ids.Body) error {
	sh, err := s.shelf(group, id)
	if err != nil {
		return err
	}
	return ignoreMissing(sh.change(id, false, s.fsys.Remove))
}

// RemoveGroup removes every blob of a group.
func (s *Store) RemoveGroup(group string) error {
	return s.eachShelf(group, (*shelf).clear)
}

// Walk calls visit for each blob of a group, in no useful order, until it
// returns an error. Blobs may be added and removed meanwhile, by visit too.
func (s *Store) Walk(group string, visit func(ids.Body) error) error {
	return s.eachShelf(group, func(sh *shelf) error { return sh.walk(visit) })
}

// Usage counts blobs and the bytes of their files. Each link counts in full.
type Usage struct {
	Blobs, Bytes int64
}

// Usage returns what a group holds. Only the first call has to look at every file.
func (s *Store) Usage(group string) (Usage, error) {
	var total Usage
	err := s.eachShelf(group, func(sh *shelf) error {
		u, err := sh.usage()
		total.add(u, 1)
		return err
	})
	return total, err
}

func (u *Usage) add(v Usage, sign int64) {
	u.Blobs += sign * v.Blobs
	u.Bytes += sign * v.Bytes
}

func (s *Store) eachShelf(group string, do func(*shelf) error) error {
	shelves, err := s.shelves(group)
	if err != nil {
		return err
	}
	for i := range shelves {
		if err := do(&shelves[i]); err != nil {
			return err
		}
	}
	return nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
