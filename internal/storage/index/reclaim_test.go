package index_test

import (
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn-store/tarn/internal/base/ids"
	"github.com/tarn-store/tarn/internal/base/testkit"
	"github.com/tarn-store/tarn/internal/record/change"
	"github.com/tarn-store/tarn/internal/storage/disk/disktest"
	"github.com/tarn-store/tarn/internal/storage/index"
)

// smallObjects returns a change that puts objects of random content, and the effects that remove them.
func smallObjects(prefix string, count int, size int64) (written *change.Change, removals []*change.Effect) {
	written = effects()
	for i := range count {
		id, data := ids.NewBody(time.Now()), make([]byte, size)
		rand.Read(data)
		key, o := fmt.Sprint(prefix, i), object(1, &change.Body{Id: id[:], Size: size})
		written.Effects, removals = append(written.Effects, put(key, o, nil)), append(removals, remove(key, o))
		written.Contents = append(written.Contents, &change.Content{Id: id[:], Data: data})
	}
	return written, removals
}

// Nothing wakes an idle state, so a file that is mostly dead must not wait for its age.
func TestAnIdleStateRewritesBodiesThatWereSweptYoung(t *testing.T) {
	const count, size = 40, 32 << 10
	f := open(t, disktest.New(), "/state")
	written, removals := smallObjects("", count, size)
	f.apply(written)
	f.must(f.Flush())
	testkit.Must(f.Sweep(0, f.apply(effects(removals[1:]...)), nil))
	testkit.Eventually(t, "the space to come back", func() bool { return f.DiskBytes() < count*size/4 })
}

func TestWhatEachRunSweepsAddsUp(t *testing.T) {
	const runs, size = 2, 150 << 10
	options := index.Options{FS: disktest.New(), Dir: "/state", Create: true}
	f := openWith(t, options)
	defer func() { f.must(f.Close()) }()
	written, removals := smallObjects("", runs, size)
	f.apply(written)
	for _, removal := range removals {
		f.must(f.Flush())
		f.must(f.Close())
		f = openWith(t, options)
		testkit.Must(f.Sweep(0, f.apply(effects(removal)), nil))
	}
	// Pebble's own count leaves out the files of bodies that were there when it opened.
	testkit.Eventually(t, "the space to come back", func() bool {
		return !slices.ContainsFunc(testkit.Must(options.FS.List(options.Dir)), func(name string) bool {
			return strings.HasSuffix(name, ".blob")
		})
	})
}

// Bodies that are too few for a compaction share their files with those that were too few for a rewrite.
func TestAnEmptiedStateKeepsLittleOfItsBodies(t *testing.T) {
	for last := 39; last < 72; last += 4 {
		t.Run(fmt.Sprint(last), func(t *testing.T) { sweepInTwoSteps(t, last/4, last) })
	}
}

// sweepInTwoSteps empties a file of first+last bodies. Another file makes the first step worth a compaction.
func sweepInTwoSteps(t *testing.T, first, last int) {
	const size, alone, most = 4 << 10, 128, 256 << 10
	options := index.Options{FS: disktest.New(), Dir: "/state", Create: true}
	f := openWith(t, options)
	defer func() { f.must(f.Close()) }()
	writeFile := func(name string, count int) []*change.Effect {
		written, removals := smallObjects(name, count, size)
		f.apply(written)
		f.must(f.Flush())
		return removals
	}
	removals := slices.Concat(writeFile("alone", alone), writeFile("shared", first+last))
	testkit.Must(f.Sweep(0, f.apply(effects(removals[:alone+first]...)), nil))
	testkit.Must(f.Sweep(0, f.apply(effects(removals[alone+first:]...)), nil))
	testkit.Eventually(t, "the space to come back", func() bool {
		var kept int64
		for _, name := range testkit.Must(options.FS.List(options.Dir)) {
			if info, err := options.FS.Stat(path.Join(options.Dir, name)); err == nil && path.Ext(name) == ".blob" {
				kept += info.Size()
			}
		}
		return kept <= most
	})
}
