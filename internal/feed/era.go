package feed

import (
	"context"
	"fmt"
)

// carryOver returns where a cursor of an earlier era goes on. A site recovered
// from a minority may have lost its last entries, or have others in their place,
// so the cursor goes back to where both journals are certain to agree.
func carryOver(ctx context.Context, j Journal, c Cursor) (Position, error) {
	if err := j.Barrier(ctx); err != nil {
		return Position{}, err
	}
	// Eras only rise along the journal, so halving finds the last change of the
	// cursor's era, however long its backlog.
	trimmed, head := j.First()-1, j.Applied()
	last := trimmed
	for high := head; last < high; {
		middle := last + (high-last+1)/2
		next, err := nextChange(j, middle, high)
		if err != nil {
			return Position{}, err
		}
		if next.era != 0 && next.era <= c.Era {
			last = next.txid
		} else {
			high = middle - 1
		}
	}
	// The recovery that ended the era lies between that change and the next.
	next, err := nextChange(j, last+1, head)
	if err != nil {
		return Position{}, err
	}
	agreed := max(min(last, next.certain), trimmed)
	if c.Txid < agreed {
		return c.Position, nil
	}
	return Position{Txid: agreed}, nil
}

// stretch is a run of entries that ends with the first one to name its era.
type stretch struct {
	// txid and era are that entry's, or zero if there is none.
	txid uint64
	era  uint32
	// certain is the last txid on which no recovery within the run casts doubt.
	certain uint64
}

func nextChange(j Journal, from, through uint64) (stretch, error) {
	s := stretch{certain: through}
	for txid := from; txid <= through; txid++ {
		entries, err := j.Read(txid, 1)
		if err != nil {
			return s, err
		}
		if len(entries) == 0 {
			return s, fmt.Errorf("txid %d is applied, but absent", txid)
		}
		e := entries[0]
		if e.Doubtful > 0 {
			s.certain = min(s.certain, txid-1-e.Doubtful)
		}
		if e.Change != nil && e.Change.Here().GetGeneration() != 0 {
			s.txid, s.era = txid, e.Change.Here().GetGeneration()
			break
		}
	}
	return s, nil
}
