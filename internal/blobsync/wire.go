package blobsync

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tarn-store/tarn/internal/blob"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/op"
)

const (
	methodHold     = "blob.hold"
	methodComplete = "blob.complete"
	methodDiscard  = "blob.discard"

	maxOrderBytes = 4 << 20 // room for an object's 10,000 parts, many times
	maxSources    = 256
)

func (s *Service) register() {
	t := s.cfg.Transport
	t.HandleHTTP("PUT /blobs/{group}", handler(s.servePush))
	t.HandleHTTP("GET /blobs/{group}/{id}", handler(s.servePull))
	t.Handle(methodHold, s.serveOrder(s.hold))
	t.Handle(methodDiscard, s.serveOrder(s.discard))
	t.Handle(methodComplete, func(_ context.Context, _ ids.Node, group []byte) ([]byte, error) {
		txid, err := s.complete(string(group))
		return binary.BigEndian.AppendUint64(nil, txid), err
	})
}

// order asks a node to hold some blobs of a group, or to discard them.
type order struct {
	Group string `json:"group"`
	Blobs []Ref  `json:"blobs"`
	// Sources are where to fetch what is lacking.
	Sources []ids.Node `json:"sources,omitempty"`
	// Original, if set, is the blob of which the one in Blobs is to be a copy.
	Original *location `json:"original,omitempty"`
}

// location names a blob within a site.
type location struct {
	Group string `json:"group"`
	Ref   Ref    `json:"blob"`
}

// MarshalText gives "id/size".
func (r Ref) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%s/%d", r.ID, r.Size), nil }

// UnmarshalText reads "id/size".
func (r *Ref) UnmarshalText(text []byte) (err error) {
	var id string
	if _, err := fmt.Sscanf(string(text), "%32s/%d", &id, &r.Size); err != nil || r.Size < 0 || r.Size > blob.MaxSize {
		return fmt.Errorf("%.64q is not a blob's id and size", text)
	}
	r.ID, err = ids.ParseBody(id)
	return err
}

func decodeOrder(data []byte) (order, error) {
	var o order
	if len(data) > maxOrderBytes {
		return o, fmt.Errorf("a request about blobs has %d bytes, and the limit is %d", len(data), maxOrderBytes)
	}
	switch err := json.Unmarshal(data, &o); {
	case err != nil:
		return o, fmt.Errorf("unreadable request about blobs: %w", err)
	case !ids.IsDataGroup(o.Group), o.Original != nil && !ids.IsDataGroup(o.Original.Group):
		return o, errors.New("a request about blobs names no data group")
	case len(o.Sources) > maxSources:
		return o, fmt.Errorf("a request about blobs has %d sources, and the limit is %d", len(o.Sources), maxSources)
	case o.Original != nil && (len(o.Blobs) != 1 || o.Blobs[0].Size != o.Original.Ref.Size):
		return o, errors.New("a copy must be one blob of its original's size")
	}
	return o, nil
}

// serveOrder replies with nothing, or with a refusal, so that its code arrives.
func (s *Service) serveOrder(do func(context.Context, order) error) func(context.Context, ids.Node, []byte) ([]byte, error) {
	return func(ctx context.Context, _ ids.Node, request []byte) ([]byte, error) {
		o, err := decodeOrder(request)
		if err != nil {
			return nil, err
		}
		return op.RefusalOf(s.refuseIfFull(do(ctx, o))).MarshalVT()
	}
}

func (s *Service) sendOrder(ctx context.Context, to ids.Node, method string, o order) error {
	request, err := json.Marshal(o)
	if err != nil {
		return err
	}
	reply, err := s.cfg.Transport.Call(ctx, to, method, request)
	if err != nil || len(reply) == 0 {
		return err
	}
	var refused op.Refusal
	if err := refused.UnmarshalVT(reply); err != nil {
		return err
	}
	return refused.Err()
}
