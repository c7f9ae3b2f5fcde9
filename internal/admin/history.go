package admin

import (
	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/retention"
)

// History shows and drops history.
type History struct{ Cleaner *retention.Cleaner }

// Routes implements Area.
func (h History) Routes() []Route {
	return []Route{
		{Pattern: "GET /_tarn/v1/history", Access: Root, Handler: JSON(h.show)},
		{Pattern: "POST /_tarn/v1/history/drop", Access: Root, Handler: JSON(h.drop)},
	}
}

func (h History) show(r *Request, _ None) (client.History, error) {
	return h.Cleaner.History(r.Context()), nil
}

func (h History) drop(r *Request, in client.HistoryDrop) (client.History, error) {
	if in.Before.IsZero() {
		return client.History{}, refusal.New(refusal.InvalidArgument, "give the time before which history is to go")
	}
	if err := h.Cleaner.Drop(r.Context(), in.Before); err != nil {
		return client.History{}, err
	}
	return h.show(r, None{})
}
