package events

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/safejson"
	"github.com/tarn-store/tarn/listener"
)

// share is what a change did to one object key, to the bucket or to an access
// key. The ledger sends a message for each: a single one for a whole change
// could not keep the order of several keys, nor fit what a broker accepts.
type share struct {
	key       string
	effects   []*change.Effect
	uploads   []*change.UploadEffect
	bucket    *change.BucketEffect
	accessKey *change.KeyEffect
}

// sharesOf splits a change. As with events, the order must never change.
func sharesOf(c *change.Change) []share {
	if c == nil {
		return nil
	}
	var shares []share
	removed := c.BucketEffect.GetAfter().GetRemoved()
	if c.BucketEffect != nil && !removed {
		shares = append(shares, share{bucket: c.BucketEffect})
	}
	places := map[string]int{}
	of := func(key string) *share {
		i, ok := places[key]
		if !ok {
			i, places[key] = len(shares), len(shares)
			shares = append(shares, share{key: key})
		}
		return &shares[i]
	}
	for e := range effectsOf(c) {
		s := of(e.Key)
		s.effects = append(s.effects, e)
	}
	for _, u := range c.UploadEffects {
		s := of(u.Upload.GetKey())
		s.uploads = append(s.uploads, u)
	}
	if removed {
		shares = append(shares, share{bucket: c.BucketEffect})
	}
	if c.KeyEffect != nil {
		shares = append(shares, share{accessKey: c.KeyEffect})
	}
	return shares
}

// wants applies a filter to the ledger. One that names events, itself or by the
// bucket's rules, takes only what raises them; any other takes all in its reach.
func (f *Filter) wants(en Entry, s share) bool {
	switch {
	case f.routed() || len(f.Events) > 0:
		if s.bucket != nil {
			return f.choose(&Event{Entry: en, Kind: s.bucket.Event})
		}
		return slices.ContainsFunc(s.effects, func(e *change.Effect) bool {
			return f.choose(&Event{Entry: en, Kind: e.Event, Effect: e})
		})
	case s.accessKey != nil:
		return f.AllBuckets && f.hasKey("")
	default:
		return f.hasBucket(en.Change.Bucket) && f.hasKey(s.key)
	}
}

func appendLedger(dst []listener.Message, f *Filter, en Entry) (messages []listener.Message, filtered int) {
	shares := sharesOf(en.Change)
	for item, s := range shares {
		if !f.wants(en, s) {
			filtered++
			continue
		}
		record := ledgerHead(en, item, len(shares))
		s.addTo(&record)
		payload, err := json.Marshal(&record)
		if err != nil {
			// Only times and policies can fail, and the converters bound both.
			panic(fmt.Sprintf("events: %s txid %d cannot be written as JSON: %v", en.Group, en.Txid, err))
		}
		dst = append(dst, listener.Message{
			ID: record.ID, Key: en.Change.Bucket + "/" + cmp.Or(s.key, s.accessKey.GetAfter().GetAccessKey()),
			Payload: safejson.Escape(payload), ContentType: jsonType, Position: listener.Position{Txid: en.Txid, Item: item},
		})
	}
	return dst, filtered
}

// ToLedger returns a whole change as one record, which borrows from it. It
// reports false for the entries that are Tarn's own bookkeeping.
func ToLedger(en Entry) (client.Change, bool) {
	shares := sharesOf(en.Change)
	if len(shares) == 0 {
		return client.Change{}, false
	}
	record := ledgerHead(en, 0, 1)
	for _, s := range shares {
		s.addTo(&record)
	}
	return record, true
}

func ledgerHead(en Entry, item, items int) client.Change {
	c := en.Change
	record := client.Change{
		ID: en.id(item), Group: en.Group, Txid: en.Txid, Item: item, Items: items,
		Time: time.Unix(0, c.Time).UTC(), Type: client.ChangeType(strings.ToLower(c.Type.String())),
		Actor: client.LedgerActor{
			Account: c.Actor.GetAccount(), AccessKey: c.Actor.GetPrincipal(), SourceIP: c.Actor.GetSourceIp(),
			UserAgent: string(c.Actor.GetUserAgent()), RequestID: c.Actor.GetRequestId(),
		},
		Site: c.Here().GetName(), Origin: c.Origin().GetName(), Bucket: c.Bucket, BucketOwner: bucketOwner(c),
	}
	for _, s := range c.Route {
		record.Route = append(record.Route, client.LedgerSite{ID: ids.Site(s.Id).String(), Name: s.Name, Generation: s.Generation})
	}
	if s := c.Source; s != nil {
		record.Source = &client.LedgerSource{Bucket: cmp.Or(s.Bucket, c.Bucket), Key: s.Key, VersionID: s.VersionId}
	}
	return record
}

func (s share) addTo(record *client.Change) {
	for _, e := range s.effects {
		record.Objects = append(record.Objects, toObjectChange(e))
	}
	for _, u := range s.uploads {
		record.Uploads = append(record.Uploads, toUploadChange(u))
	}
	if s.bucket != nil {
		record.BucketChange = toBucketChange(s.bucket)
	}
	if s.accessKey != nil {
		record.KeyChange = ToKeyChange(s.accessKey)
	}
}
