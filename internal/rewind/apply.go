package rewind

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
)

const (
	// One batch is one change, which holds the latches of all its keys.
	batchSteps = 500
	batchBytes = 1 << 20
	// maxAttempts rides out a change of leader.
	maxAttempts = 5
)

// Apply carries out the plan that an order names, on behalf of actor. It gives
// skip each step that was refused, and goes on.
func (s *Service) Apply(
	ctx context.Context, actor *change.Actor, order client.RewindOrder, progress func(client.Progress), skip func(client.RewindSkip) error,
) (client.RewindResult, error) {
	if order.Through == 0 {
		return client.RewindResult{}, refusal.New(refusal.InvalidArgument, "the order names no plan: make one first")
	}
	a := &applier{Service: s, caller: &op.Caller{Server: true, Actor: actor}, progress: progress, skip: skip}
	err := s.withPlan(ctx, order, progress, a.apply)
	return a.result, err
}

// applier is one run of a plan.
type applier struct {
	*Service
	caller   *op.Caller
	progress func(client.Progress)
	skip     func(client.RewindSkip) error

	plan   *plan
	total  int64
	result client.RewindResult
}

func (a *applier) apply(ctx context.Context, p *plan) error {
	summary, err := p.summarize(ctx, func(int64, client.RewindStep) error { return nil })
	if err != nil {
		return err
	}
	a.plan, a.total = p, summary.Steps()
	if p.makesBucket() {
		if err := a.makeBucket(ctx, p.bucket.Then); err != nil {
			return err
		}
	}
	var batch []*op.RewindStep
	var size int
	err = p.keys.each(func(step *op.RewindStep) error {
		if !needed(step) {
			return nil
		}
		batch, size = append(batch, step), size+step.SizeVT()
		if len(batch) < batchSteps && size < batchBytes {
			return nil
		}
		full := batch
		batch, size = nil, 0
		return a.write(ctx, full)
	})
	if err != nil {
		return err
	}
	if err := a.write(ctx, batch); err != nil {
		return err
	}
	if a.result.Began, err = a.undoTime(ctx); err != nil {
		return fmt.Errorf("the rewind is done, but the time that undoes it could not be read: %w", err)
	}
	return nil
}

// undoTime returns the moment before the first change since the run began. It
// comes from the journal, since this node's clock need not be the leader's.
func (a *applier) undoTime(ctx context.Context) (time.Time, error) {
	p := a.plan
	place, err := a.cfg.Leases.Find(ctx, p.group, feed.Start{Time: p.order.To.Add(time.Nanosecond)})
	if err != nil {
		return time.Time{}, err
	}
	for q := (query{Group: p.group, Bucket: p.order.Bucket, Prefix: p.order.Prefix, After: p.head, Through: place.Head}); q.After < q.Through; {
		page, err := a.read(ctx, q)
		if err != nil {
			return time.Time{}, err
		} else if page.FirstAt != 0 {
			return time.Unix(0, page.FirstAt-1).UTC(), nil
		}
		q.After = page.Through
	}
	return a.cfg.Now().UTC(), nil // Nothing was written, so there is nothing to undo.
}

// makeBucket makes it with its settings in one change, so that it is never seen
// without its policy.
func (a *applier) makeBucket(ctx context.Context, b *change.Bucket) error {
	_, err := a.do(ctx, &op.Request{Op: &op.Request_MakeBucket{MakeBucket: &op.MakeBucket{Owner: b.Owner, Settings: b.Settings}}})
	if code := refusal.CodeOf(err); code != refusal.BucketAlreadyExists && code != refusal.BucketAlreadyOwnedByYou {
		a.result.MadeBucket = err == nil
		return err
	}
	// An earlier run of this plan may have made it.
	reply, err := a.headBucket(ctx, b.Name)
	if err == nil && reply.Bucket.Owner != b.Owner {
		return nameTaken(b.Name, b.Owner, reply.Bucket.Owner)
	}
	return err
}

func (a *applier) write(ctx context.Context, steps []*op.RewindStep) error {
	owner := a.plan.bucket.Owner
	if last := a.plan.bucket.Last; last != nil && !last.Removed {
		owner = last.Owner
	}
	for len(steps) > 0 {
		reply, err := a.do(ctx, &op.Request{ExpectedOwner: owner, Op: &op.Request_Rewind{Rewind: &op.Rewind{Steps: steps}}})
		if err != nil {
			return err
		}
		var again []*op.RewindStep
		for i, outcome := range reply.Outcomes {
			switch r := outcome.Refusal; {
			case r == nil:
				a.result.Done++
			case refusal.Code(r.Code) == refusal.SlowDown:
				again = append(again, steps[i]) // The change was full.
			default:
				a.result.Skipped++
				if err := a.skip(client.RewindSkip{Key: steps[i].Key, Code: r.Code, Message: string(r.Message)}); err != nil {
					return err
				}
			}
		}
		steps = again
		a.progress(client.Progress{Stage: "rewinding", Done: a.result.Done + a.result.Skipped, Total: a.total, Unit: "keys"})
	}
	return nil
}

// do repeats a write even if it may have happened, which is harmless here.
func (a *applier) do(ctx context.Context, req *op.Request) (*op.Reply, error) {
	req.Caller, req.Bucket = a.caller, a.plan.order.Bucket
	passing := []refusal.Code{refusal.OutcomeUnknown, refusal.ServiceUnavailable, refusal.SlowDown}
	var backoff feed.Backoff
	for attempt := 1; ctx.Err() == nil; attempt++ {
		reply, err := a.cfg.Doer.Do(ctx, req)
		if attempt == maxAttempts || !slices.Contains(passing, refusal.CodeOf(err)) || backoff.Wait(ctx) != nil {
			return reply, err
		}
	}
	return nil, ctx.Err()
}
