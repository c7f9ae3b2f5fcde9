package peer

import (
	"context"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/refusal"
)

// prunePatience is how long a peer has to catch up, since a busy one never has no lag.
const prunePatience = 5 * time.Second

// Prune forgets the removals that are older than an age, and returns that
// horizon. A tombstone is what keeps a stale copy from coming back, so each peer
// must have them all, and have nothing left to send here.
func (s *Service) Prune(ctx context.Context, olderThan time.Duration) (time.Time, error) {
	if olderThan < 0 {
		return time.Time{}, refusal.New(refusal.InvalidArgument, "the age cannot be negative")
	}
	horizon := s.cfg.Now().Add(-olderThan)
	if horizon.UnixNano() <= 0 {
		return time.Time{}, refusal.New(refusal.InvalidArgument, "nothing is that old")
	}
	var peers []definition
	for _, f := range s.cfg.Feeds.Known(feed.Peer) {
		d, err := decode(f.Spec)
		if err != nil {
			return horizon, err
		}
		if err := s.checkCaughtUp(ctx, d); err != nil {
			return horizon, err
		}
		peers = append(peers, d)
	}
	for _, d := range peers {
		if _, err := ask[none](ctx, s.remote(d), callPrune, horizon.UnixNano()); err != nil {
			return horizon, err
		}
	}
	// The system group first: it is what tells a site that comes back.
	groups := append([]string{ids.SystemGroup}, ids.DataGroups(s.cfg.Site.Groups)...)
	return horizon, s.raise(ctx, &change.Marks{PrunedBefore: horizon.UnixNano()}, groups...)
}

func (s *Service) checkCaughtUp(ctx context.Context, d definition) error {
	if d.Paused {
		return refusal.New(refusal.Conflict, "cannot prune while the peer %s of %s is paused: resume or remove it", d.Name, s.self.Name)
	}
	if err := s.Wait(ctx, d.Name, prunePatience, func(client.Progress) {}); err != nil {
		return refusal.New(refusal.Conflict, "cannot prune while the peer %s of %s is behind: %v", d.Name, s.self.Name, err)
	}
	return nil
}

// servePrune notes that this site has had all that the caller is about to forget.
func (s *Service) servePrune(ctx context.Context, c Call, horizon int64) (none, error) {
	if back, ok := s.peerFor(c.Site); ok {
		if err := s.checkCaughtUp(ctx, back); err != nil {
			return none{}, err
		}
	}
	return none{}, s.raise(ctx, &change.Marks{PeersPrunedBefore: horizon}, ids.SystemGroup)
}
