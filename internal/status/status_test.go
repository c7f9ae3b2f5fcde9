package status

import (
	"testing"

	"github.com/tarn-store/tarn/client"
)

func TestHistoryAndFeedsDoNotOverlap(t *testing.T) {
	for held, want := range map[int64]client.DiskUse{
		0:   {HistoryBytes: 90, FeedBytes: 10},
		30:  {HistoryBytes: 70, FeedBytes: 30},
		500: {FeedBytes: 100},
	} {
		d := client.DiskUse{HistoryBytes: 100}
		splitHistory(&d, []client.FeedStatus{{HeldBytes: held}, {HeldBytes: 10}})
		if d != want {
			t.Errorf("with %d held: got %+v, want %+v", held, d, want)
		}
	}
}
