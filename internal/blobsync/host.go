package blobsync

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/state"
)

// Host is this node's replicas of data groups.
type Host interface {
	Get(group string) (Replica, bool)
	All() []Replica
	// Changed is closed when the replicas, or the members of one, next change.
	Changed() <-chan struct{}
}

// Replica is what the service needs of one. Values are comparable, and equal
// only for the same run of the same replica.
type Replica interface {
	Name() string
	Members() group.Members
	Done() <-chan struct{}
	Applied() uint64
	WaitApplied(ctx context.Context, txid uint64) error
	Barrier(ctx context.Context) error

	// Introduced returns the blobs of some applied entries, starting at from, and
	// the txid of the last of them.
	Introduced(from uint64) (blobs []Ref, through uint64, err error)
	// Blobs gives visit each blob that has a row. It may take its time.
	Blobs(visit func(Ref) error) error
	// Referenced reports whether a blob has a row.
	Referenced(id ids.Body) (bool, error)
	// Fence is the time before which no blob that is yet to get a row was born.
	Fence() time.Time
	// VerifySmall reads each body in the state, and tells visit what it found.
	VerifySmall(visit func(body Ref, damage error) error) error
}

// HostOf returns the data groups among a node's replicas.
func HostOf(h *replica.Host) Host { return dataHost{h} }

type dataHost struct{ *replica.Host }

func (h dataHost) Get(name string) (Replica, bool) {
	if r := h.Host.Get(name); r != nil && ids.IsDataGroup(name) {
		return dataReplica{r}, true
	}
	return nil, false
}

func (h dataHost) All() []Replica {
	var all []Replica
	for _, r := range h.Host.All() {
		if ids.IsDataGroup(r.Name()) {
			all = append(all, dataReplica{r})
		}
	}
	return all
}

// readBytes is how much of the journal is read at a time.
const readBytes = 1 << 20

type dataReplica struct{ *replica.Replica }

func (r dataReplica) Members() group.Members { return r.Status().Members }

func (r dataReplica) Introduced(from uint64) (blobs []Ref, through uint64, err error) {
	// A run of small objects need not be read again.
	if applied := r.Applied(); r.State().LastBlob() < from {
		return nil, max(applied, from-1), nil
	}
	entries, err := r.Read(from, readBytes)
	if err != nil {
		return nil, 0, err
	}
	through = from - 1
	for _, e := range entries {
		if through = e.Txid; e.Change == nil {
			continue
		}
		for _, body := range e.Change.Blobs() {
			ref, err := refOf(body)
			if err != nil {
				return nil, 0, err
			}
			blobs = append(blobs, ref)
		}
	}
	return blobs, through, nil
}

func (r dataReplica) Blobs(visit func(Ref) error) error {
	return r.State().Blobs(func(use state.Use) error {
		ref, err := refOf(use.Body)
		if err != nil {
			return err
		}
		return visit(ref)
	})
}

func (r dataReplica) Referenced(id ids.Body) (bool, error) { return r.State().Referenced(id) }

func (r dataReplica) Fence() time.Time { return time.Unix(0, r.State().Marks().GetFence()) }

func (r dataReplica) VerifySmall(visit func(Ref, error) error) error {
	var buf []byte
	return r.State().SmallBodies(func(use state.Use) error {
		id, err := ids.BodyFrom(use.Body.Id)
		if err != nil {
			return err
		}
		var damage error
		err = r.State().Read(func(v state.View) error {
			buf, damage = v.Content(buf[:0], use.Body)
			if !errors.Is(damage, state.ErrNoBody) {
				return nil
			}
			kept, err := v.Kept(use.Body)
			if !kept {
				damage = nil // swept meanwhile
			}
			return err
		})
		if err != nil {
			return err
		}
		return visit(Ref{id, use.Body.Size}, damage)
	})
}
