package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn-store/tarn/internal/backup"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/disk/disktest"
	"github.com/tarn-store/tarn/internal/node"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/restore"
)

const backupDir = "/backup"

// flipBlob is promise 7 on a running node. A cluster must repair the damage, and
// a lone node name it, whereupon the file is put back as an operator would.
func (w *world) flipBlob(s *site, m *member) {
	v := version{plainBucket, fmt.Sprintf("flipped/%d/0", w.serial.Add(1)), change.NullVersion}
	w.until("a blob to damage", func(ctx context.Context) error {
		// Multiples of eight are blobs, and these are no other request's.
		id := 8 * int(10_000_000+w.serial.Add(1))
		return w.ask(ctx, s, m, &request{id: id, verb: put, bucket: v.Bucket, prefix: strings.TrimSuffix(v.Key, "0")})
	})
	var file string
	offset := w.rng.Int64N(int64(len(contentOf(0))))
	w.until("a copy of the blob at "+m.name, func(ctx context.Context) error {
		o, err := v.read(ctx, m.Router())
		if err != nil {
			return err
		}
		for name := range filesUnder(m.Disk(), "/data/blobs") {
			if file = name; path.Base(name) == fmt.Sprintf("%x", o.Parts[0].Body.Id) {
				return m.Disk().Flip(name, offset)
			}
		}
		return errors.New("it has none")
	})
	w.note("byte %d of %s is flipped at %s", offset, file, m.name)
	if _, err := v.read(w.t.Context(), m.Router()); errors.Is(err, errWrongContent) || err == nil && len(s.members) == 1 {
		w.t.Fatalf("promise 7: a damaged blob was read with the outcome %v", err)
	}
	w.until("a scrub to repair or name the damage (promise 7)", func(ctx context.Context) error {
		report, err := m.admin.Scrub(ctx, nil)
		named := strings.Contains(fmt.Sprint(report), path.Base(file))
		if err == nil && (len(s.members) > 1 && !report.Sound() || len(s.members) == 1 && !named) {
			return fmt.Errorf("it found %+v", report)
		}
		return err
	})
	if len(s.members) == 1 {
		w.must(m.Disk().Flip(file, offset))
	}
}

// startApart starts a node on a copy of a site's data, where it reaches no one.
func (w *world) startApart(s *site, fsys *disktest.FS) (*node.Node, error) {
	c := s.members[0].Config
	c.FS, c.Listen, c.Bind, c.Sinks, c.Logger = fsys, "127.0.0.1:0", nil, nil, c.Logger.With("copy", true)
	c.Dial = func(context.Context, string, string) (net.Conn, error) { return nil, errUnreachable }
	w.t.Cleanup(fsys.Discard)
	return node.Start(w.t.Context(), c)
}

// checkDamagedCopy is promise 7 for any file of a group. With one byte flipped, a
// node refuses to start and says where, or fails reads, or answers rightly.
func (w *world) checkDamagedCopy(s *site) {
	m := s.members[0]
	want := w.inventoryOf(m)
	w.stop(m)
	fsys := m.Disk().Crash(nil)
	w.restart(m)
	files := filesUnder(fsys, "/data/groups")
	maps.DeleteFunc(files, func(name string, size int64) bool { return size == 0 || !strings.Contains(name, "/data-") })
	file := pick(w.rng, slices.Sorted(maps.Keys(files)))
	offset := w.rng.Int64N(files[file])
	w.note("byte %d of %d in %s is flipped in a copy of %s", offset, files[file], file, m.name)
	w.must(fsys.Flip(file, offset))
	n, err := w.startApart(s, fsys)
	if err != nil {
		if !strings.Contains(err.Error(), path.Dir(file)) {
			w.t.Fatalf("promise 7: the refusal does not say where the damage is: %v", err)
		}
		return
	}
	defer func() { _ = n.Close() }() // It may come upon the damage.
	got, err := takeInventory(w.t.Context(), n.Router())
	switch code := refusal.CodeOf(err); code {
	case "":
		if diff := cmp.Diff(want, got); diff != "" {
			w.t.Fatalf("promise 7: the damaged copy answers otherwise:\n%s", diff)
		}
	case refusal.InternalError, refusal.ServiceUnavailable:
	default:
		w.t.Fatalf("promise 7: the damaged copy answers %v", err)
	}
}

// checkRestore completes the backup, which faults may have cut short, and
// expects all of the site from it.
func (w *world) checkRestore(s *site) {
	m := pick(w.rng, s.members)
	want := w.inventoryOf(m)
	w.until("a backup of "+s.name, func(ctx context.Context) error {
		_, err := backup.Take(ctx, m.admin, backup.Options{FS: s.backups, Dir: backupDir})
		return err
	})
	_, err := restore.Run(w.t.Context(), restore.Options{FS: s.backups, From: backupDir, Data: "/data", Now: time.Now})
	w.must(err)
	n, err := w.startApart(s, s.backups)
	w.must(err)
	defer func() { w.must(n.Close()) }()
	w.until("the restored site to have every object", func(ctx context.Context) error {
		got, err := takeInventory(ctx, n.Router())
		if diff := cmp.Diff(want, got); err == nil && diff != "" {
			w.t.Fatalf("the restored %s differs:\n%s", s.name, diff)
		}
		return err
	})
}
