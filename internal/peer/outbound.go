package peer

import (
	"bytes"
	"fmt"
	"iter"
	"slices"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/keyring"
	"github.com/tarn-store/tarn/internal/peer/wire"
)

// maxChangeWeight is where a change to many keys is split.
const maxChangeWeight = 4 << 20

// outbound returns what a peer needs of a change: nothing, one change, or
// several if its bodies could make one too large. It leaves c as it is.
func (s *Service) outbound(c *change.Change) ([]*change.Change, error) {
	blank := func() *change.Change {
		return &change.Change{Type: c.Type, Actor: c.Actor, Route: c.Route, Bucket: c.Bucket, BucketOwner: c.BucketOwner, Source: c.Source}
	}
	out := blank()
	switch {
	case c.KeyEffect != nil:
		k := c.KeyEffect.After.CloneVT()
		if k.PeerSite != 0 {
			return nil, nil
		}
		if !k.Removed {
			var err error
			if k.SealedSecret, err = s.cfg.Secret.Open(keyring.SealPurpose, k.SealedSecret); err != nil {
				return nil, fmt.Errorf("the access key %s: %w", k.AccessKey, err)
			}
		}
		out.KeyEffect = &change.KeyEffect{After: k}
		return []*change.Change{out}, nil
	case c.BucketEffect != nil:
		if c.BucketEffect.Setting == change.Setting_NOTIFICATION {
			return nil, nil
		}
		out.BucketEffect = &change.BucketEffect{After: shared(c.BucketEffect.After), Setting: c.BucketEffect.Setting}
		return []*change.Change{out}, nil
	case len(c.Effects) == 0:
		return nil, nil
	}
	all, weight := []*change.Change{out}, 0
	for _, e := range c.Effects {
		if weight > maxChangeWeight && c.Type != change.Type_OBJECT_RENAMED {
			out, weight = blank(), 0
			all = append(all, out)
		}
		sent := &change.Effect{Key: e.Key, VersionId: e.VersionId, After: e.After, Removed: e.Removed, Event: e.Event, NamesVersion: e.NamesVersion}
		if e.Before != nil {
			sent.Before = &change.Object{VersionId: e.VersionId, Stamp: e.Before.Stamp}
		}
		out.Effects = append(out.Effects, sent)
		for body := range bodiesOf(e) {
			if data, ok := contentOf(c, body); ok {
				out.Contents = append(out.Contents, &change.Content{Id: body.Id, Data: data})
			}
		}
		inBatch, _ := weigh(sent)
		weight += inBatch
	}
	return all, nil
}

// shared returns a bucket without what belongs to one site.
func shared(b *change.Bucket) *change.Bucket {
	b = b.With()
	b.Settings = slices.DeleteFunc(b.Settings, func(s *change.Setting) bool { return s.Kind == change.Setting_NOTIFICATION })
	return b
}

// weigh returns the most that effects can add to a batch, and the size of their blobs.
func weigh(effects ...*change.Effect) (inBatch int, blobs int64) {
	for _, e := range effects {
		inBatch += e.SizeVT()
	}
	for body := range bodiesOf(effects...) {
		if body.Blob {
			blobs += body.Size
		} else {
			inBatch += int(body.Size)
		}
	}
	return inBatch, blobs
}

// bodiesOf yields the content that the outcomes of effects refer to.
func bodiesOf(effects ...*change.Effect) iter.Seq[*change.Body] {
	return func(yield func(*change.Body) bool) {
		for _, e := range effects {
			for _, p := range e.After.GetParts() {
				if p.Body.Size > 0 && !yield(p.Body) {
					return
				}
			}
		}
	}
}

func contentOf(c *change.Change, body *change.Body) ([]byte, bool) {
	for _, content := range c.Contents {
		if bytes.Equal(content.Id, body.Id) {
			return content.Data, true
		}
	}
	return nil, false
}

// uploadOf announces a blob of a change.
func uploadOf(c *change.Change, body *change.Body) *wire.Upload {
	first := c.Effects[0]
	return &wire.Upload{Bucket: c.Bucket, Key: first.Key, VersionId: first.VersionId, Origin: body.OriginID(), Size: body.Size}
}
