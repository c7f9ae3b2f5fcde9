// Package faults runs whole sites in one process, on disks, clocks and a network
// that misbehave, and holds them to the promises in docs/reliability.md.
//
// A seed fixes the sites, the faults and what each client asks. It does not fix
// the scheduler, so a failure may take a few runs of its seed to come back:
//
//	go test ./tests/faults -run Promises -seeds 50 -parallel 8
//	go test ./tests/faults -run Promises -seed 12345 -count 20
package faults

import (
	"flag"
	"fmt"
	"testing"

	"github.com/tarn-store/tarn/internal/testkit"
)

var seeds = flag.Int("seeds", 0, "how many seeds to run, counting up from -seed (0: the usual few, or just -seed)")

// layout is the nodes of each site, and how the sites are linked.
type layout struct {
	nodes []int
	// ring links each site to the next, one way. Otherwise all send to all.
	ring bool
}

// layouts are taken in turn, so any run of consecutive seeds covers them all.
func layouts() []layout {
	return []layout{
		{nodes: []int{1}}, {nodes: []int{3}}, {nodes: []int{1, 1}}, {nodes: []int{1}}, {nodes: []int{1, 1, 1}, ring: true},
		{nodes: []int{1}}, {nodes: []int{3, 1}}, {nodes: []int{1, 1}}, {nodes: []int{1}}, {nodes: []int{1, 1, 1}},
	}
}

func TestPromises(t *testing.T) {
	// Every run has the same few seeds. Searching among others is for -seeds.
	first, count, all := uint64(10), 5, layouts()
	if *seeds > 0 || flag.Lookup("seed").Value.String() != "0" {
		first, count = testkit.Seed(t), max(*seeds, 1)
	}
	for i := range uint64(count) {
		seed := first + i
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			run(newWorld(t, seed, all[seed%uint64(len(all))]))
		})
	}
}

func run(w *world) {
	rounds := 4
	if testkit.Long() {
		rounds = 40
	}
	stopClients := w.startClients()
	for range rounds {
		w.round()
	}
	stopClients()

	w.note("healed")
	w.settle()
	w.readLastValues()
	w.checkConvergence()
	w.checkAnnouncements()
	w.checkHistories()
	w.checkCursors()
	w.checkNoEcho()
	switch s := pick(w.rng, w.sites); {
	case w.rng.IntN(3) == 0:
		w.checkRestore(s)
	case len(s.members) == 1:
		w.checkDamagedCopy(s)
	}
	w.checkSpaceIsFreed()
	w.checkSilence()
}
