package memory

import (
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

func TestAvailable(t *testing.T) {
	const machine = "MemTotal:  8388608 kB\nMemFree: 1 kB\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"not Linux": {nil, assumed},
		"no limit": {
			map[string]string{"proc/meminfo": machine, "proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"},
			8 << 30,
		},
		"container": {
			map[string]string{
				"proc/meminfo": machine, "proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "536870912\n",
			}, 512 << 20,
		},
		"limit on a parent slice": {map[string]string{
			"proc/meminfo": machine, "proc/self/cgroup": "0::/system.slice/tarn.service\n",
			"sys/fs/cgroup/system.slice/tarn.service/memory.max": "max\n",
			"sys/fs/cgroup/system.slice/memory.max":              "1073741824\n",
		}, 1 << 30},
		"throttled below the limit": {map[string]string{
			"proc/meminfo": machine, "proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "1073741824\n",
			"sys/fs/cgroup/a/b/memory.high": "max\n", "sys/fs/cgroup/a/memory.high": "536870912\n",
		}, 512 << 20},
		"version 1, seen from inside": {map[string]string{
			"proc/meminfo": machine, "proc/self/cgroup": "5:cpu:/docker/a\n4:memory:/docker/a\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "268435456\n",
		}, 256 << 20},
		"version 1, unlimited": {map[string]string{
			"proc/meminfo": machine, "proc/self/cgroup": "4:memory:/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, 8 << 30},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := available(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestTheCacheLeavesRoomInTheHeap(t *testing.T) {
	for limit := int64(32 << 20); limit <= 1<<40; limit *= 2 {
		if b := plan(limit, false); b.Heap >= limit || b.Cache <= 0 || 3*b.Cache+b.Clients > b.Heap {
			t.Errorf("plan(%d) = %+v", limit, b)
		}
	}
}

func TestACacheInCIsTakenOffTheHeap(t *testing.T) {
	for limit := int64(128 << 20); limit <= 1<<40; limit *= 2 {
		if b := plan(limit, true); b.Heap+2*b.Cache > plan(limit, false).Heap || b.Cache+b.Clients > b.Heap {
			t.Errorf("plan(%d) = %+v", limit, b)
		}
	}
}

// Whatever a control group says, it can only lower the machine's memory, and never to nothing.
func FuzzControlGroups(f *testing.F) {
	f.Add("0::/a/b\n", "1048576\n")
	f.Add("4:cpu,memory:/../..\n0::\n", "max")
	f.Add("::\n:", "-1")
	f.Fuzz(func(t *testing.T, groups, limit string) {
		got := available(fstest.MapFS{
			"proc/self/cgroup": {Data: []byte(groups)}, "sys/fs/cgroup/memory.max": {Data: []byte(limit)},
			"sys/fs/cgroup/memory/memory.limit_in_bytes": {Data: []byte(limit)},
		})
		if got <= 0 || got > assumed || got < assumed && !strings.Contains(limit, strconv.FormatInt(got, 10)) {
			t.Errorf("%q with the limit %q gives %d", groups, limit, got)
		}
	})
}
