package store_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/disk/disktest"
	"github.com/tarn-store/tarn/internal/events"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/state"
	"github.com/tarn-store/tarn/internal/store"
	"github.com/tarn-store/tarn/internal/testkit"
)

// solo is a store over a group that always leads, and applies as it commits.
type solo struct {
	t     testing.TB
	store *store.Store
	state *state.State
	// entries are the changes that were committed.
	entries [][]byte
}

func newSolo(t testing.TB, cache *state.Cache) *solo {
	s, err := state.Open(state.Options{FS: disktest.New(), Dir: "/s", Create: true, Cache: cache})
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, s.Close()) })
	return &solo{t: t, state: s, store: store.New(store.Config{
		Site: &change.Site{Id: 1, Name: "east"}, Now: now, Room: func(int64) error { return nil },
		Secure: func(context.Context, string, group.Members, []*op.Staged) error { return nil },
	})}
}

// now stands still, so that a seed finds the stamps that it names.
func now() time.Time { return time.Unix(1_900_000_000, 0) }

func (g *solo) Name() string                               { return ids.DataGroup(0) }
func (g *solo) State() *state.State                        { return g.state }
func (g *solo) Barrier(context.Context) error              { return nil }
func (g *solo) Lead() (group.Lease, error)                 { return group.Lease{Term: 1}, nil }
func (g *solo) Confirm(context.Context, group.Lease) error { return nil }

func (g *solo) Commit(_ group.Lease, c *change.Change) (uint64, error) {
	if err := c.Validate(); err != nil {
		return 0, err
	}
	c.Time = now().UnixNano()
	g.apply(testkit.Must(c.MarshalVT()))
	return g.state.Position().Txid, nil
}

// apply does with an entry what a replica and its listeners do. None of them can
// skip one, so whatever decodes must pass.
func (g *solo) apply(data []byte) {
	c, err := change.Decode(data)
	testkit.Check(g.t, err)
	en := events.Entry{Group: g.Name(), Txid: g.state.Position().Txid + 1, Change: c}
	testkit.Check(g.t, g.state.Apply([]journal.Entry{{Txid: en.Txid, Term: 1, Kind: journal.KindData, Data: data}}))
	g.entries = append(g.entries, data)
	for _, format := range []events.Format{events.AWS, events.AWSStrict, events.Minio, events.CloudEvents, events.Ledger} {
		messages, _ := events.Encoder{Format: format, Filter: events.Filter{AllBuckets: true}}.Append(nil, en)
		for _, m := range messages {
			if !json.Valid(m.Payload) {
				g.t.Fatalf("the format %s gives %q", format, m.Payload)
			}
		}
	}
}

func (g *solo) do(req *op.Request) *op.Reply {
	g.t.Helper()
	reply, err := g.store.Do(g.t.Context(), g, req)
	testkit.Check(g.t, err)
	return reply
}

// on addresses a request to a key of the one bucket.
func on(key string, r *op.Request) *op.Request {
	r.Caller, r.Bucket, r.Key = op.Server(), "photos", key
	return r
}

func staged(id byte) *op.Staged {
	return &op.Staged{Body: &change.Body{Id: []byte{0: 0x1a, 15: id}, Size: 4}, Data: []byte("meow")}
}

func put(id byte) *op.Request {
	s := staged(id)
	return on("cat", &op.Request{Op: &op.Request_Put{Put: &op.Put{
		Type: change.Type_OBJECT_PUT, Staged: []*op.Staged{s}, Object: &change.Object{Size: 4, Etag: "e", Parts: []*change.Part{{Body: s.Body}}},
	}}})
}

const partETag = "0123456789abcdef0123456789abcdef"

func putPart(upload string, id byte) *op.Request {
	s := staged(id)
	return on("big", &op.Request{Op: &op.Request_PutPart{PutPart: &op.PutPart{
		UploadId: upload, Staged: s, Part: &change.Part{Number: 1, Etag: partETag, Body: s.Body},
	}}})
}

// furnish makes a bucket with versions and an upload, and returns a request of
// every kind that suits them.
func (g *solo) furnish() []*op.Request {
	makeBucket := on("", &op.Request{Op: &op.Request_MakeBucket{MakeBucket: &op.MakeBucket{ObjectLock: true}}})
	open := on("big", &op.Request{Op: &op.Request_OpenUpload{OpenUpload: &op.OpenUpload{Template: &change.Object{}}}})
	g.do(makeBucket)
	old, cat := g.do(put(1)).Object, g.do(put(2)).Object
	// The store would choose an id at random, which no seed could name.
	const upload = "1a000000000000000000000000000000"
	testkit.Must(g.Commit(group.Lease{}, &change.Change{Type: change.Type_UPLOAD_OPENED, Bucket: "photos", UploadEffects: []*change.UploadEffect{
		{Opened: true, Upload: &change.Upload{Id: upload, Key: "big", Template: &change.Object{Owner: change.RootAccount}}},
	}}))
	g.do(putPart(upload, 3))
	foreign := testkit.Must(change.Decode(g.entries[1])).CloneVT()
	foreign.Route, foreign.Effects[0].Key = []*change.Site{{Id: 2, Name: "west"}}, "dog"
	list, body := &op.List{Delimiter: "/", Limit: 10}, cat.Parts[0].Body

	requests := []*op.Request{makeBucket, open, put(4), putPart(upload, 5)}
	for _, c := range []struct {
		key string
		all []*op.Request
	}{
		{"", []*op.Request{
			{Op: &op.Request_HeadBucket{HeadBucket: &op.HeadBucket{}}},
			{Op: &op.Request_ListBuckets{ListBuckets: &op.ListBuckets{}}},
			{Op: &op.Request_List{List: list}},
			{Op: &op.Request_ListVersions{ListVersions: &op.ListVersions{List: list, AfterVersion: cat.VersionId}}},
			{Op: &op.Request_ListUploads{ListUploads: &op.ListUploads{List: list}}},
			{Op: &op.Request_ReadBody{ReadBody: &op.ReadBody{Body: body}}},
			{Op: &op.Request_FindBody{FindBody: &op.FindBody{Body: body}}},
			{Op: &op.Request_Scan{Scan: &op.Scan{Table: op.Scan_VERSIONS, After: "cat", AfterStamp: cat.Stamp}}},
			{Op: &op.Request_RemoveBucket{RemoveBucket: &op.RemoveBucket{}}},
			{Op: &op.Request_Configure{Configure: &op.Configure{Setting: &change.Setting{Kind: change.Setting_TAGS}}}},
			{Op: &op.Request_Delete{Delete: &op.Delete{Targets: []*op.Target{{Key: "cat", VersionId: cat.VersionId}, {Key: "cat"}}}}},
			{Op: &op.Request_Expire{Expire: &op.Expire{Expiries: []*op.Expiry{{Key: "cat", VersionId: cat.VersionId, Stamp: cat.Stamp}}}}},
			{Op: &op.Request_Rewind{Rewind: &op.Rewind{Steps: []*op.RewindStep{{Key: "cat", Expect: cat, Restore: old}}}}},
			{Op: &op.Request_Merge{Merge: &op.Merge{Change: foreign, Staged: []*op.Staged{staged(1)}}}},
			{Op: &op.Request_PutKey{PutKey: &op.PutKey{Key: &change.Key{AccessKey: "ann", Account: "ann", SealedSecret: []byte("s")}}}},
			{Op: &op.Request_RemoveKey{RemoveKey: &op.RemoveKey{AccessKey: "ann"}}},
			{Op: &op.Request_RaiseMarks{RaiseMarks: &change.Marks{KeepTombstones: true}}},
		}},
		{"cat", []*op.Request{
			{Op: &op.Request_Authorize{Authorize: &op.Authorize{Size: 4}}},
			{Op: &op.Request_Stat{Stat: &op.Stat{WithData: true}}, VersionId: old.VersionId},
			{Op: &op.Request_SetTags{SetTags: &op.SetTags{Tags: []*change.Tag{{Key: "a", Value: "b"}}}}},
			{Op: &op.Request_SetAcl{SetAcl: &op.SetACL{Acl: &op.ACLSpec{Canned: "private"}}}},
			{Op: &op.Request_SetRetention{SetRetention: &op.SetRetention{Retention: &change.Retention{}}}},
			{Op: &op.Request_SetLegalHold{SetLegalHold: &op.SetLegalHold{On: true}}},
		}},
		{"big", []*op.Request{
			{Op: &op.Request_Rename{Rename: &op.Rename{SourceKey: "cat", ClientToken: []byte("t")}}},
			{Op: &op.Request_ListParts{ListParts: &op.ListParts{UploadId: upload, Limit: 10}}},
			{Op: &op.Request_CommitUpload{CommitUpload: &op.CommitUpload{UploadId: upload, Parts: []*change.Part{{Number: 1, Etag: partETag}}}}},
			{Op: &op.Request_AbortUpload{AbortUpload: &op.AbortUpload{UploadId: upload}}},
		}},
	} {
		for _, r := range c.all {
			requests = append(requests, on(c.key, r))
		}
	}
	return requests
}

// seed adds a message, and each form of it that lacks one field at any depth,
// which mutating bytes seldom arrives at.
func seed(f *testing.F, whole proto.Message) {
	add := func() { f.Add(testkit.Must(proto.Marshal(whole))) }
	var thin func(m protoreflect.Message)
	thin = func(m protoreflect.Message) {
		for i := range m.Descriptor().Fields().Len() {
			field := m.Descriptor().Fields().Get(i)
			if !m.Has(field) {
				continue
			}
			switch value := m.Get(field); {
			case field.IsList():
				if field.Message() != nil {
					thin(value.List().Get(0).Message())
				}
			default:
				m.Clear(field)
				add()
				if m.Set(field, value); field.Message() != nil {
					thin(value.Message())
				}
			}
		}
	}
	add()
	thin(whole.ProtoReflect())
}

// FuzzForwardedRequest serves any bytes as the router serves a request from
// another node. It may be refused, but must not bring the node down.
func FuzzForwardedRequest(f *testing.F) {
	cache := state.NewCache(1<<20, 1)
	f.Cleanup(cache.Close)
	for _, req := range newSolo(f, cache).furnish() {
		seed(f, req)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		req := new(op.Request)
		if req.UnmarshalVTUnsafe(data) != nil {
			return
		}
		g := newSolo(t, cache)
		g.furnish()
		if reply, err := g.store.Do(t.Context(), g, req); err == nil {
			testkit.Must(reply.MarshalVT())
		}
	})
}

// FuzzChange checks that a change that decodes can be applied and announced.
func FuzzChange(f *testing.F) {
	cache := state.NewCache(1<<20, 1)
	f.Cleanup(cache.Close)
	first := newSolo(f, cache)
	seeds := len(first.furnish())
	for _, entry := range first.entries {
		seed(f, testkit.Must(change.Decode(entry)))
	}
	for i := range seeds {
		g := newSolo(f, cache)
		req := g.furnish()[i]
		if reply, err := g.store.Do(f.Context(), g, req); err == nil && reply.Txid != 0 {
			seed(f, testkit.Must(change.Decode(g.entries[len(g.entries)-1])))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := change.Decode(data); err == nil {
			newSolo(t, cache).apply(data)
		}
	})
}
