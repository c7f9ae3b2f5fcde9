package placement

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/testkit"
)

func candidates(n int) (nodes []Candidate) {
	for i := range n {
		nodes = append(nodes, Candidate{ID: ids.Node(i + 1)})
	}
	return nodes
}

func groupsOf(data int) []string {
	return append(ids.DataGroups(data), ids.SystemGroup, ids.ControlGroup)
}

// copies counts the voters' seats of data groups that a wish gives to other nodes than before.
func copies(before, after map[string]Seats) (n int) {
	for name, seats := range after {
		if ids.IsDataGroup(name) {
			n += count(seats.Voters, func(v ids.Node) bool { return !slices.Contains(before[name].Voters, v) })
		}
	}
	return n
}

func TestVotersByTheNumberOfNodes(t *testing.T) {
	for replicas, want := range map[int][]int{1: {1, 1, 1, 1}, 2: {1, 2, 2, 2}, 3: {1, 1, 3, 3, 3}, 5: {1, 1, 3, 3, 5, 5}} {
		var wish map[string]Seats
		for i, voters := range want {
			wish = Wish(groupsOf(4), replicas, candidates(i+1), wish)
			if got := len(wish["data-3"].Voters); got != voters {
				t.Errorf("%d replicas on %d nodes: %d voters, want %d", replicas, i+1, got, voters)
			}
		}
	}
}

func TestOfTwoNodesTheFounderKeepsEveryVote(t *testing.T) {
	nodes := candidates(2)
	for name, seats := range Wish(groupsOf(4), 3, nodes, Wish(groupsOf(4), 3, nodes[1:], nil)) {
		if !reflect.DeepEqual(seats, Seats{Leader: 2, Voters: []ids.Node{2}, Learners: []ids.Node{1}}) {
			t.Errorf("%s: %+v", name, seats)
		}
	}
}

func TestANodeThatIsDownGetsNoSeatThatAnotherCanTake(t *testing.T) {
	nodes := candidates(6)
	before := Wish(groupsOf(8), 3, nodes, nil)
	nodes[0].Leaving, nodes[1].Down = true, true
	for name, seats := range Wish(groupsOf(8), 3, nodes, before) {
		if slices.Contains(seats.Voters, 2) && !slices.Contains(before[name].Voters, 2) {
			t.Errorf("%s: %+v", name, seats)
		}
	}
}

func TestWishesAreEvenStableAndThrifty(t *testing.T) {
	rng := testkit.Rand(t)
	for range 100 {
		data, replicas := 1+rng.IntN(16), 1+rng.IntN(5)
		groups, nodes := groupsOf(data), candidates(1)
		wish := Wish(groups, replicas, nodes, nil)
		for id := ids.Node(2); id < 14; id++ {
			nodes = slices.DeleteFunc(nodes, func(n Candidate) bool { return n.Leaving })
			eligible := func(n Candidate) bool { return !n.Backup && !n.Leaving }
			had, changed := count(nodes, eligible), id
			if i := rng.IntN(len(nodes)); rng.IntN(3) == 0 && had > 1 {
				nodes[i].Leaving, changed = true, nodes[i].ID
			} else {
				nodes = append(nodes, Candidate{ID: id, Backup: rng.IntN(6) == 0})
			}
			before := wish
			wish = Wish(groups, replicas, nodes, before)
			checkWish(t, wish, nodes, replicas)
			if again := Wish(groups, replicas, nodes, wish); !reflect.DeepEqual(again, wish) {
				t.Fatalf("not stable:\n%v\n%v", wish, again)
			}
			// A newcomer's own seats must be copied, and a leaver's. Where the rest already
			// sit beside a leaver, evenness can take as many again.
			needed := 0
			for _, name := range groups[:data] {
				needed += votes([]Seats{wish[name]}, changed) + 2*votes([]Seats{before[name]}, changed)
			}
			if moved := copies(before, wish); min(had, count(nodes, eligible)) >= replicas && moved > needed {
				t.Fatalf("%d seats moved for node %d:\n%v\n%v", moved, changed, before, wish)
			}
		}
	}
}

func checkWish(t *testing.T, wish map[string]Seats, nodes []Candidate, replicas int) {
	t.Helper()
	seats, leads := map[ids.Node]int{}, map[ids.Node]int{}
	for _, n := range nodes {
		for name, s := range wish {
			voter, data := slices.Contains(s.Voters, n.ID), ids.IsDataGroup(name)
			switch {
			case !slices.Contains(s.Voters, s.Leader) || len(slices.Compact(slices.Clone(s.Voters))) != len(s.Voters),
				voter && (n.Backup || n.Leaving || slices.Contains(s.Learners, n.ID)),
				!s.Has(n.ID) && (!data || n.Backup && !n.Leaving),
				s.Has(n.ID) && data && n.Leaving:
				t.Fatalf("%s is %+v, with %+v", name, s, n)
			case data && !n.Backup && !n.Leaving:
				seats[n.ID] += votes([]Seats{s}, n.ID)
				leads[n.ID] += count([]Seats{s}, func(s Seats) bool { return s.Leader == n.ID })
			}
		}
	}
	for _, shares := range []map[ids.Node]int{seats, leads} {
		if all := slices.Sorted(maps.Values(shares)); len(seats) >= replicas && all[len(all)-1]-all[0] > 1 {
			t.Fatalf("uneven: seats %v, leads %v", seats, leads)
		}
	}
}
