package blobsync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
)

// maxListed bounds the damage that a report names. The log has all of it.
const maxListed = 1000

// ScrubProgress says how far a scrub has come.
type ScrubProgress struct {
	Group         string
	Bodies, Bytes int64
	// Damaged counts the bodies that were damaged or missing, and Repaired those
	// of them that are sound again.
	Damaged, Repaired int64
}

// ScrubReport is the outcome of a scrub.
type ScrubReport struct {
	ScrubProgress
	// Damage has the first thousand findings.
	Damage []Damage
}

// Damage is one body that was not sound.
type Damage struct {
	Group string
	Body  Ref
	// Problem names the file, and what was wrong with it.
	Problem string
	// Unrepaired says why it is still so, and is empty if it was repaired.
	Unrepaired string
}

// Scrub verifies every body that this node should have, and replaces bad blobs
// from other replicas. It calls progress, if not nil, after each body. The
// report is good as far as it goes even if there is an error. It needs Run.
func (s *Service) Scrub(ctx context.Context, progress func(ScrubProgress)) (ScrubReport, error) {
	sc := scrub{s: s, progress: progress}
	var errs []error
	for _, r := range s.cfg.Host.All() {
		sc.report.Group = r.Name()
		// Blobs first, and groups apart: a damaged state must not hide the rest.
		if err := errors.Join(sc.blobs(ctx, r), sc.small(ctx, r)); err != nil {
			errs = append(errs, fmt.Errorf("scrubbing group %s: %w", r.Name(), err))
		}
		if ctx.Err() != nil {
			return sc.report, ctx.Err()
		}
	}
	return sc.report, errors.Join(errs...)
}

type scrub struct {
	s        *Service
	progress func(ScrubProgress)
	report   ScrubReport
}

func (sc *scrub) blobs(ctx context.Context, r Replica) error {
	f := sc.s.follower(r.Name())
	if f == nil || f.replica != r {
		return errors.New("its replica is starting: try again")
	}
	return r.Blobs(func(ref Ref) error {
		sc.s.awaitArrival(ctx, location{r.Name(), ref})
		known := f.knows(ref)
		found, err := f.restore(ctx, ref)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !known {
			sc.s.noteDamage(r.Name(), found)
		}
		if errors.Is(found, fs.ErrNotExist) {
			found = fmt.Errorf("%s is missing", sc.s.cfg.Store.Path(r.Name(), ref.ID))
		}
		sc.record(ref, found, err)
		return nil
	})
}

var errInState = errors.New("it lives in the state, which is not repaired in place: replace this node, or restore from a backup")

func (sc *scrub) small(ctx context.Context, r Replica) error {
	return r.VerifySmall(func(body Ref, damage error) error {
		sc.s.noteDamage(r.Name(), damage)
		sc.record(body, damage, errInState)
		return ctx.Err()
	})
}

func (sc *scrub) record(body Ref, found, unrepaired error) {
	r := &sc.report
	r.Bodies++
	r.Bytes += body.Size
	if found != nil {
		d := Damage{Group: r.Group, Body: body, Problem: found.Error()}
		if r.Damaged++; unrepaired == nil {
			r.Repaired++
		} else {
			d.Unrepaired = unrepaired.Error()
		}
		if len(r.Damage) < maxListed {
			r.Damage = append(r.Damage, d)
		}
	}
	if sc.progress != nil {
		sc.progress(r.ScrubProgress)
	}
}

// knows reports whether a blob's trouble has been counted already.
func (f *follower) knows(ref Ref) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wanted[ref] != nil || f.lost[ref]
}
