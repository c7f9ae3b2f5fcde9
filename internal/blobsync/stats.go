package blobsync

import "github.com/tarn-store/tarn/internal/blob"

// Stats counts what this node has met since it started.
type Stats struct {
	// Damaged counts the bodies found damaged, and Repaired those replaced.
	Damaged, Repaired uint64
	// Fetched counts the missing blobs that were copied from other nodes.
	Fetched uint64
	// Fallbacks counts the reads that a replica of this node could not serve alone.
	Fallbacks      uint64
	OrphansRemoved uint64
	// Wanted is how many blobs are now waiting for another attempt, and Lost how
	// many have no sound copy on any member.
	Wanted, Lost int
}

// Stats returns the counters as they are now.
func (s *Service) Stats() Stats {
	stats := Stats{
		Damaged:        s.counters.damaged.Load(),
		Repaired:       s.counters.repaired.Load(),
		Fetched:        s.counters.fetched.Load(),
		Fallbacks:      s.counters.fallbacks.Load(),
		OrphansRemoved: s.counters.orphans.Load(),
	}
	for _, r := range s.cfg.Host.All() {
		if f := s.follower(r.Name()); f != nil {
			wanted, lost := f.counts()
			stats.Wanted += wanted
			stats.Lost += lost
		}
	}
	return stats
}

// Usage returns what a group's blobs take on this node.
func (s *Service) Usage(group string) (blob.Usage, error) { return s.cfg.Store.Usage(group) }
