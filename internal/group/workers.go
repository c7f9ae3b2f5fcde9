package group

import (
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/journal"
)

// restAfter is how long the journal is quiet before it records its commit index.
const restAfter = time.Second

// write is the goroutine that makes Raft's state durable.
func (g *Group) write(saved raftState) error {
	timer := time.NewTimer(restAfter)
	defer timer.Stop()
	busy, armed := false, true
	for {
		select {
		case <-g.toWriter.bell:
			if err := g.writeBatch(g.toWriter.take(), &saved); err != nil {
				return err
			}
			if busy = armed; !armed {
				armed = true
				timer.Reset(restAfter)
			}
		case <-timer.C:
			if busy, armed = false, busy; armed {
				timer.Reset(restAfter)
			} else if err := g.cfg.Journal.Rest(); err != nil {
				g.cfg.Logger.Warn("could not record the commit index", "error", err)
			}
		case <-g.stopping.Done():
			return ErrStopped
		}
	}
}

// writeBatch serves any number of Raft's messages with one sync, and only then
// lets their answers go.
func (g *Group) writeBatch(messages []*pb.Message, saved *raftState) (err error) {
	var entries []journal.Entry
	var commit uint64
	state := *saved
	for _, m := range messages {
		if m.GetTerm() != 0 {
			state.Term, state.Vote, commit = m.GetTerm(), ids.Replica(m.GetVote()), m.GetCommit()
		}
		for len(m.Entries) > 0 && len(entries) > 0 && entries[len(entries)-1].Txid >= m.Entries[0].GetIndex() {
			entries = entries[:len(entries)-1]
		}
		if entries, err = appendFromRaft(entries, m.Entries); err != nil {
			return err
		}
	}
	if state != *saved {
		if err := state.write(g.cfg.FS, g.cfg.Dir); err != nil {
			return err
		}
		*saved = state
	}
	if err := g.cfg.Journal.Append(entries, commit); err != nil {
		return err
	}
	var own []*pb.Message
	awaited := 0
	for _, m := range messages {
		if len(m.Entries) > 0 || len(m.Responses) > 0 {
			awaited++
		}
		for _, r := range m.Responses {
			if ids.Replica(r.GetTo()) == g.self {
				own = append(own, r)
			} else {
				g.send(r)
			}
		}
	}
	if awaited > 0 {
		g.inbox.answer(own, awaited)
	}
	return nil
}

// apply is the goroutine that feeds committed entries to the machine.
func (g *Group) apply() error {
	for {
		select {
		case <-g.toApplier.bell:
			if err := g.applyBatch(g.toApplier.take()); err != nil {
				return err
			}
		case <-g.stopping.Done():
			return ErrStopped
		}
	}
}

func (g *Group) applyBatch(messages []*pb.Message) (err error) {
	var entries []journal.Entry
	var responses []*pb.Message
	for _, m := range messages {
		if entries, err = appendFromRaft(entries, m.Entries); err != nil {
			return err
		}
		responses = append(responses, m.Responses...)
	}
	if len(entries) == 0 {
		return nil
	}
	if err := g.cfg.Machine.Apply(entries); err != nil {
		return err
	}
	last := entries[len(entries)-1]
	g.applied.Store(last.Txid)
	g.appliedTerm.Store(last.Term)
	g.inFlight.settle(entries)
	g.onApply.Notify()
	g.inbox.answer(responses, 0)
	return nil
}
