package client

import (
	"context"
	"net/http"
	"time"
)

// History says how far back a site can go, and what that costs.
type History struct {
	// KeepSeconds is the history window of the node that answered.
	KeepSeconds float64 `json:"keep_seconds"`
	// Since is the earliest time that every group with buckets reaches back to.
	// It is zero if none has deleted anything.
	Since time.Time `json:"since,omitzero"`
	// Bytes is what the history takes on one replica of each group.
	Bytes  int64          `json:"bytes"`
	Groups []GroupHistory `json:"groups"`
}

// GroupHistory is one group's history on one node: its leader, if that answers.
type GroupHistory struct {
	Group string `json:"group"`
	// Floor is the txid at or below which history may be deleted, and Since the
	// time of the last change at or below it.
	Floor     uint64    `json:"floor"`
	Since     time.Time `json:"since,omitzero"`
	FirstTxid uint64    `json:"first_txid"`
	LastTxid  uint64    `json:"last_txid"`
	Images    int       `json:"images"`

	EditsBytes int64 `json:"edits_bytes"`
	// ImageBytes counts the files that only images still have.
	ImageBytes int64 `json:"image_bytes"`
	// BodyBytes counts the content of deleted and overwritten objects.
	BodyBytes int64 `json:"body_bytes"`

	// HeldBy names what keeps the floor from rising.
	HeldBy string `json:"held_by"`
	// Problem says why nothing is being deleted, if that is so.
	Problem string `json:"problem,omitempty"`
}

// HistoryDrop is the request of DropHistory.
type HistoryDrop struct {
	Before time.Time `json:"before"`
}

// History describes the site's history. It needs the root key.
func (c *Client) History(ctx context.Context) (History, error) {
	return fetch[History](ctx, c, http.MethodGet, apiPath("history"), nil)
}

// DropHistory frees the history before a time, as far as images and feeds allow,
// and describes what is left. It needs the root key.
func (c *Client) DropHistory(ctx context.Context, before time.Time) (History, error) {
	return fetch[History](ctx, c, http.MethodPost, apiPath("history", "drop"), HistoryDrop{before})
}
