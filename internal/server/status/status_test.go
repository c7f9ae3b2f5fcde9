package status

import (
	"testing"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/base/ids"
	"github.com/tarn-store/tarn/internal/cluster/site"
	"github.com/tarn-store/tarn/internal/consensus/raftgroup"
)

func TestRedundancyCountsAVoterThatWasRemovedAfterItAnswered(t *testing.T) {
	const group = "data-0"
	replicas := []ids.Replica{ids.NewReplica(1), ids.NewReplica(2), ids.NewReplica(3), ids.NewReplica(4)}
	for voters, want := range map[int]bool{1: false, 2: false, 3: true} {
		v := &View{groups: []string{group}, all: survey{}}
		for i, self := range replicas {
			v.all[self.Node()] = &report{Replicas: map[string]replicaReport{group: {Status: raftgroup.Status{
				Self: self, Leader: replicas[0], Leading: i == 0,
				Members: raftgroup.Members{Voters: replicas[:voters], Learners: replicas[voters:]},
			}}}}
		}
		// By now only a node that had no vote is listed.
		s := &Service{cfg: Config{Self: site.Node{ID: 4}, Groups: v.groups, Nodes: new(site.Directory)}}
		var out client.Status
		if s.addNodes(&out, v); out.Site.Redundant != want {
			t.Errorf("with %d voters, the site is said to be redundant: %v", voters, out.Site.Redundant)
		}
	}
}
