package placement

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/wake"
)

const (
	// electionPatience is how long a removal waits for every group to have a leader.
	electionPatience = 4 * time.Second
	removalPause     = 100 * time.Millisecond
)

// memberships asks each group's leader for its members.
func (s *Service) memberships(ctx context.Context) (map[string]group.Members, error) {
	all := map[string]group.Members{}
	for _, name := range s.cfg.Groups {
		members, err := membersOf.callLeader(ctx, s, name, name)
		if err != nil {
			return nil, errors.New(name + " has no majority of its voters up")
		}
		all[name] = members
	}
	return all, nil
}

// needing counts the groups that cannot do without a node yet.
func needing(all map[string]group.Members, node ids.Node) (n int) {
	for name, m := range all {
		if ids.IsDataGroup(name) && slices.Contains(m.Nodes(), node) || slices.Contains(nodesOf(slices.Concat(m.Voters, m.Outgoing)), node) {
			n++
		}
	}
	return n
}

// Remove takes a node out of the site, and returns once it holds nothing that is
// needed. Once begun, that goes on even if ctx ends. It tells progress how many
// of the groups are done with the node.
func (s *Service) Remove(ctx context.Context, name string, progress func(done, total int)) error {
	var node ids.Node
	patience, cancel := context.WithTimeout(ctx, electionPatience)
	defer cancel()
	_, err := s.memberships(patience)
	for err != nil && wake.Sleep(patience, removalPause) == nil {
		if _, again := s.memberships(patience); patience.Err() == nil {
			err = again
		}
	}
	if err != nil {
		return refusal.New(refusal.ServiceUnavailable,
			"nothing was removed, because %v: start the nodes that are down, or if they are lost see tarn node recover", err)
	}
	if err := s.amend(ctx, func(r *roster) (err error) { node, err = s.unseat(r, name); return err }); err != nil {
		return err
	}
	for !s.removed.Load() {
		if all, err := s.memberships(ctx); err == nil {
			progress(len(all)-needing(all, node), len(all))
			_, listed := s.cfg.Nodes.Get(node)
			member := func(m group.Members) bool { return slices.Contains(m.Nodes(), node) }
			if !listed && !slices.ContainsFunc(slices.Collect(maps.Values(all)), member) {
				break
			}
		}
		if err := wake.Sleep(ctx, removalPause); err != nil && !s.removed.Load() {
			return err
		}
	}
	if s.removed.Load() && node != s.self {
		return refusal.New(refusal.ServiceUnavailable, "%v: ask another", errRemoved)
	}
	return nil
}

// unseat plans the site without a node, if the rest can carry it.
func (s *Service) unseat(r *roster, name string) (ids.Node, error) {
	n := r.find(func(n site.Node) bool { return n.Name == name })
	if n == nil {
		return 0, refusal.New(refusal.NotFound, "there is no node %q: see tarn node list", name)
	}
	n.Leaving = true
	if r.find(func(n site.Node) bool { return !n.Backup && !n.Leaving }) == nil {
		return 0, refusal.New(refusal.Conflict, "%s is the last node that can vote: join another first", name)
	}
	before := r.plan.Groups
	s.replan(r)
	for _, groupName := range s.cfg.Groups {
		voters := r.plan.Groups[groupName].Voters
		// A group that is short of a voter does not also give up one that works.
		had := among(before[groupName].Voters)
		weakened := count(voters, among(r.up)) <= len(voters)/2 || had(n.ID) && slices.Contains(r.up, n.ID)
		for _, v := range voters {
			if !slices.Contains(r.up, v) && (weakened || !had(v)) {
				return 0, refusal.New(refusal.Conflict,
					"without %s, %s would depend on %s, which does not answer: start or remove that one first", name, groupName, s.cfg.Nodes.Name(v))
			}
		}
	}
	return n.ID, nil
}

// seeOff forgets each leaving node once no group needs it. The leader of the
// system group does this, so that a removal outlasts whoever asked for it.
func (s *Service) seeOff(ctx context.Context) error {
	leaving := slices.DeleteFunc(slices.Clone(s.cfg.Nodes.All()), func(n site.Node) bool { return !n.Leaving })
	if r := s.cfg.Host.Get(ids.SystemGroup); len(leaving) == 0 || r == nil || !r.Status().Leading {
		return nil
	}
	all, err := s.memberships(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(leaving, func(n site.Node) bool { return needing(all, n.ID) == 0 })
	if i < 0 {
		return errors.New("groups are being moved from " + leaving[0].Name)
	}
	gone := leaving[i]
	err = s.amend(ctx, func(r *roster) error {
		r.nodes = slices.DeleteFunc(r.nodes, func(n site.Node) bool { return n.ID == gone.ID })
		if !slices.Contains(r.plan.Removed, gone.ID) {
			r.plan.Removed = append(r.plan.Removed[max(len(r.plan.Removed)+1-maxRemoved, 0):], gone.ID)
		}
		s.replan(r)
		return nil
	})
	if err == nil {
		s.log.Info("a node has been removed", "node", gone.Name)
	}
	return err
}

// checkStanding finds out if this node has been removed. The facts may never
// tell it, so while it hears from no leader it asks the others.
func (s *Service) checkStanding(ctx context.Context) error {
	plan, others := s.known.Load().Value, s.cfg.Nodes.Others(s.self)
	removed := slices.Contains(plan.Removed, s.self) || plan.Generation > s.cfg.Site.Generation
	if !removed {
		if len(others) == 0 || s.follows(ids.SystemGroup) {
			return nil
		}
		answers := wasRemoved.callAll(ctx, s, others, nothing{})
		if !slices.Contains(slices.Collect(maps.Values(answers)), true) {
			return errors.New("the leader of the system group has not been heard from")
		}
	}
	if !s.removed.Swap(true) {
		s.cfg.Removed()
	}
	return nil
}
