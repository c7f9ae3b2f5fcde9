package importer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
)

// bucket is the import of one.
type bucket struct {
	name    string
	options client.ImportOptions
	src     *source
	here    target
	*tally

	// versioned and noACLs are of the source, and record of the bucket here. All
	// are settled before the workers start.
	versioned bool
	noACLs    bool
	// unguarded says that the source's policy or public access block is not in
	// force here, so that a public grant could open what those kept closed.
	unguarded bool
	record    *change.Bucket
	warned    sync.Map
}

func (b *bucket) run(ctx context.Context) error {
	if err := b.prepare(ctx); err != nil {
		return err
	}
	if err := b.copyKeys(ctx); err != nil {
		return err
	}
	// Last, or an old version could expire while it is briefly the current one.
	return b.carry(ctx, lifecycleSetting())
}

// copyKeys walks both sides in key order, and gives each key to one worker.
func (b *bucket) copyKeys(ctx context.Context) error {
	var workers errgroup.Group
	workers.SetLimit(b.options.Parallel)
	defer func() { _ = workers.Wait() }() // They report for themselves.
	work := func(key string, there []version) {
		workers.Go(func() error {
			if err := b.syncKey(ctx, key, there); err != nil && ctx.Err() == nil {
				b.fail(version{key: key}, err)
			}
			return nil
		})
	}
	here, onlyHere := &keyCursor{target: b.here}, func(key string) { work(key, nil) }
	for there, err := range b.sourceKeys(ctx) {
		if err == nil && there[0].key != "" {
			err = here.through(ctx, there[0].key, onlyHere)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		work(there[0].key, there)
	}
	return here.through(ctx, "", onlyHere)
}

// syncKey makes a key's versions here those at the source, newest first in both.
func (b *bucket) syncKey(ctx context.Context, key string, there []version) error {
	if len(there) == 0 {
		// Nothing is deleted on the word of a listing that may be out of order.
		if has, err := b.sourceHas(ctx, key); has || err != nil {
			return err
		}
	}
	here, err := b.here.versions(ctx, key)
	if err != nil {
		return err
	}
	if here, err = b.dropExtras(ctx, here, there); err != nil {
		return err
	}
	place := make(map[string]int, len(here))
	for i, v := range here {
		place[v.id] = i
	}
	var latest *version
	if len(here) > 0 {
		latest = &here[0]
	}
	// Versions are ordered by when they are written here. So one is in place only
	// if it is above the last that was, and nothing has been copied since.
	below := len(here)
	for _, v := range slices.Backward(there) {
		if i, ok := place[v.id]; ok && i < below && here[i].same(v) {
			below, err = i, b.refresh(ctx, v)
		} else if writtenHere(here, there, place, v) {
			return errors.New("it was written here after the source's last change, and is left as it is: delete it here to take the source's")
		} else if err = b.copy(ctx, v, latest); err == nil {
			below, latest = 0, &v
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case isPassing(err):
			return err // Going on would put the later versions out of order.
		case err != nil:
			b.fail(v, err)
		}
	}
	return nil
}

// writtenHere reports whether copying v would cover or replace a version that is
// newer than all that the source has.
func writtenHere(here, there []version, place map[string]int, v version) bool {
	newer := func(h version) bool {
		return h.modified.After(there[0].modified) && !slices.ContainsFunc(there, h.same)
	}
	i, replaces := place[v.id]
	return len(here) > 0 && newer(here[0]) || replaces && newer(here[i])
}

// dropExtras deletes or counts the versions that the source does not have, and
// returns what is left here.
func (b *bucket) dropExtras(ctx context.Context, here, there []version) (left []version, err error) {
	known := make(map[string]bool, len(there))
	for _, v := range there {
		known[v.id] = true
	}
	// Oldest first, so that no deleted content shows again on the way.
	for _, v := range slices.Backward(here) {
		switch {
		case known[v.id]:
		case !b.options.Delete:
			b.warnOnce(v, "it is here but not at the source")
			b.count(func(r *client.ImportResult) { r.Extra++ })
		default:
			target := &op.Target{Key: v.key, VersionId: v.id}
			if !v.marker {
				target.Conditions = &op.Conditions{IfMatch: []byte(v.etag)}
			}
			reply, err := b.here.once(ctx, &op.Request{Op: &op.Request_Delete{Delete: &op.Delete{Targets: []*op.Target{target}}}})
			if err != nil {
				return nil, err
			}
			if err = reply.Outcomes[0].Refusal.Err(); err == nil {
				b.count(func(r *client.ImportResult) { r.Deleted++ })
				continue
			}
			b.fail(v, fmt.Errorf("it is not at the source, and cannot be deleted here: %w", err))
		}
		left = append(left, v)
	}
	slices.Reverse(left)
	return left, nil
}

func (b *bucket) noteOf(v version, message string) client.ImportNote {
	n := client.ImportNote{Bucket: b.name, Key: v.key, Message: message}
	if v.id != change.NullVersion {
		n.VersionID = v.id
	}
	return n
}

func (b *bucket) fail(v version, err error) {
	n := b.noteOf(v, err.Error())
	n.Failed = true
	b.note(n)
}

func (b *bucket) warn(format string, args ...any) {
	b.note(b.noteOf(version{}, fmt.Sprintf(format, args...)))
}

// warnOnce is for a fixed message that may be true of every object.
func (b *bucket) warnOnce(v version, message string) {
	if _, said := b.warned.LoadOrStore(message, true); !said {
		b.note(b.noteOf(v, message+" (said once for the bucket)"))
	}
}
