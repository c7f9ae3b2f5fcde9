// Package memory finds how much memory a node may use, and shares it out.
//
// The Go runtime follows a container's CPU limit but not its memory limit, and
// would let the heap grow until the kernel ends the process.
package memory

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/tarn-store/tarn/internal/base/units"
)

const (
	// assumed is the memory of a machine that does not say.
	assumed = 4 << 30
	// program is the binary's own code and tables. A busy node has nearly all of them resident, and the Go runtime's
	// limit does not count them.
	program = 48 * units.MiB
)

// Budget is what a node may use, in bytes.
type Budget struct {
	// Heap is the Go runtime's soft limit. The rest is for the program, the kernel's buffers, and what is allocated
	// while a collection is behind.
	Heap int64
	// Cache is for the block cache of all groups together, which takes up to twice its size. That is a part of Heap,
	// except in a build with cgo.
	Cache int64
	// Clients is for the Pool of HTTP connections and their requests.
	Clients int64
}

// Plan shares out limit, or if that is zero, what the container or the machine has.
func Plan(limit int64) Budget {
	if limit == 0 {
		limit = available(os.DirFS("/"))
	}
	return plan(limit, cacheInC)
}

func plan(limit int64, cacheInC bool) Budget {
	// A container may have less than --memory accepts. The kernel then drops pages of the program.
	b := Budget{Heap: max((limit-program)/10*8, limit/2), Clients: limit / 16 * 5}
	b.Cache = min(limit/8, (b.Heap-b.Clients)/3, 256*units.MiB)
	if cacheInC {
		b.Heap -= 2 * b.Cache
	}
	return b
}

// available returns the least of the machine's memory and the limits of this
// process's control group and those above it.
func available(root fs.FS) int64 {
	least := machine(root)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // Only Linux has it.
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		// Past memory.high a process is not ended, but slowed until it is of no use.
		mount, files := "sys/fs/cgroup", []string{"memory.max", "memory.high"}
		if strings.Contains(fields[1], "memory") {
			mount, files = "sys/fs/cgroup/memory", []string{"memory.limit_in_bytes"}
		} else if fields[1] != "" {
			continue
		}
		for dir := path.Clean("/" + fields[2]); ; dir = path.Dir(dir) {
			for _, file := range files {
				text, _ := fs.ReadFile(root, path.Join(mount, dir, file)) // A container sees only its own part.
				if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit > 0 {
					least = min(least, limit)
				}
			}
			if dir == "/" {
				break
			}
		}
	}
	return least
}

func machine(root fs.FS) int64 {
	info, _ := fs.ReadFile(root, "proc/meminfo") // Only Linux has it.
	for line := range strings.Lines(string(info)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "MemTotal:" {
			if kib, err := strconv.ParseInt(fields[1], 10, 64); err == nil {
				return kib * units.KiB
			}
		}
	}
	return assumed
}
