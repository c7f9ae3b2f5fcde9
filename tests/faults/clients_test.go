package faults

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/router"
)

type verb string

const (
	put     verb = "put"
	create  verb = "put if none match"
	replace verb = "put if match"
	upload  verb = "multipart upload"
	del     verb = "delete"
	rename  verb = "rename"
	get     verb = "get"
	list    verb = "list"
)

// sharedPrefix has the keys that all sites write. Each has a folder of its own too.
const sharedPrefix = "shared/"

// request is what a client asked, and what came of it.
type request struct {
	// id is the request's id in the ledger, and the value that it writes.
	id             int
	verb           verb
	bucket, prefix string
	// to is where key is renamed to, and expect what a replace takes key to hold.
	key, to, expect int

	via          string
	call, answer time.Duration
	// sent is false if it failed before the step that would change the key.
	sent bool
	err  error
	txid uint64
	seen folder
}

func (r *request) String() string {
	return fmt.Sprintf("%v to %v via %s: #%d %s %s/%s%d (to %d, expect %d): txid %d, saw %v, %v",
		r.call, r.answer, r.via, r.id, r.verb, r.bucket, r.prefix, r.key, r.to, r.expect, r.txid, r.seen, r.err)
}

func (r *request) reads() bool { return r.verb == get || r.verb == list }

// contentOf makes a value's bytes, one in eight enough for a blob.
func contentOf(value int) []byte {
	size := []int{router.MaxSmallBody + 70_000, 10, 10, 300, 300, 3000, 3000, 20_000}[value%8]
	return bytes.Repeat(fmt.Appendf(nil, "%09d ", value), size/10)
}

// An object's ETag is its value, so that a listing shows values too.
func valueOf(etag string) int {
	value, _ := strconv.Atoi(etag) // Zero, which no write has, fails the checks.
	return value
}

// errWrongContent is never an excusable failure.
var errWrongContent = refusal.New("WrongContent", "the bytes served are not those that were written")

// readContent reads an object, and checks every byte that is served, even if
// the read then fails.
func readContent(ctx context.Context, via *router.Router, bucket string, o *change.Object, value int) error {
	var got bytes.Buffer
	err, want := op.ReadObject(ctx, via, &got, bucket, o, 0, o.Size), contentOf(value)
	if !bytes.HasPrefix(want, got.Bytes()) || err == nil && got.Len() != len(want) {
		return errWrongContent
	}
	return err
}

// valueIn finds the value of an object that may have been uploaded in parts.
func valueIn(o *change.Object) int { return valueOf(o.Header("x-amz-meta-value")) }

func (r *request) perform(ctx context.Context, via *router.Router) error {
	key := func(i int) string { return r.prefix + strconv.Itoa(i) }
	req := &op.Request{Caller: op.Server(), Bucket: r.bucket, Key: key(r.key)}
	switch r.verb {
	case get:
		req.Op = &op.Request_Stat{Stat: &op.Stat{}}
	case list:
		req.Op = &op.Request_List{List: &op.List{Prefix: r.prefix, Limit: 1000}}
	case del:
		req.Op = &op.Request_Delete{Delete: &op.Delete{Targets: []*op.Target{{Key: req.Key}}}}
	case rename:
		req.Key, req.Op = key(r.to), &op.Request_Rename{Rename: &op.Rename{SourceKey: req.Key}}
	default:
		if err := r.stage(ctx, via, req); err != nil {
			return err
		}
	}
	req.Caller.Actor.RequestId, r.sent = strconv.Itoa(r.id), true
	reply, err := via.Do(ctx, req)
	if err != nil {
		if refusal.Certain(err) {
			via.Discard(r.bucket, req.Staged()...)
		}
		return err
	}
	switch r.txid = reply.Txid; r.verb {
	case del:
		return reply.Outcomes[0].Refusal.Err()
	case get:
		r.seen[r.key] = valueIn(reply.Object)
		// An overwritten body may be gone by now, but the answer so far stands.
		if err := readContent(ctx, via, r.bucket, reply.Object, r.seen[r.key]); refusal.CodeOf(err) == errWrongContent.Code {
			return err
		}
	case list:
		for _, e := range reply.Page.Entries {
			r.seen[e.Key[len(r.prefix)]-'0'] = valueOf(e.Etag)
		}
	}
	return nil
}

// stage stores the content, and completes the request that makes it an object.
func (r *request) stage(ctx context.Context, via *router.Router, req *op.Request) error {
	content, value := contentOf(r.id), strconv.Itoa(r.id)
	staged, err := via.Stage(ctx, r.bucket, bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return err
	}
	o := &change.Object{Headers: []*change.Header{{Name: "x-amz-meta-value", Value: []byte(value)}}}
	if r.verb != upload {
		o.Size, o.Etag, o.Parts = staged.Body.Size, value, []*change.Part{{Body: staged.Body}}
		conditions := map[verb]*op.Conditions{create: {IfNoneMatch: []byte("*")}, replace: {IfMatch: fmt.Appendf(nil, `"%d"`, r.expect)}}
		req.Op = &op.Request_Put{Put: &op.Put{Object: o, Staged: []*op.Staged{staged}, Conditions: conditions[r.verb]}}
		return nil
	}
	req.Op = &op.Request_OpenUpload{OpenUpload: &op.OpenUpload{Template: o}}
	opened, err := via.Do(ctx, req.CloneVT())
	if err != nil {
		return err
	}
	id, etag := opened.Upload.Id, fmt.Sprintf("%032x", r.id)
	req.Op = &op.Request_PutPart{PutPart: &op.PutPart{UploadId: id, Part: &change.Part{Number: 1, Etag: etag, Body: staged.Body}, Staged: staged}}
	_, err = via.Do(ctx, req.CloneVT())
	req.Op = &op.Request_CommitUpload{CommitUpload: &op.CommitUpload{UploadId: id, Parts: []*change.Part{{Number: 1, Etag: etag}}}}
	return err
}

// ask makes a request through one node, and records it.
func (w *world) ask(ctx context.Context, s *site, m *member, r *request) error {
	if r.id == 0 {
		r.id = int(w.serial.Add(1))
	}
	r.via, r.call = m.name, time.Since(w.began)
	r.err = r.perform(ctx, m.live.Load().Router())
	r.answer = time.Since(w.began)
	if refusal.CodeOf(r.err) == errWrongContent.Code {
		w.t.Errorf("promise 7: %v", r)
	}
	if r.err == nil && r.txid != 0 {
		s.acknowledged.Add(1)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	return r.err
}

func (s *site) ownPrefix() string { return s.name + "/" }

// startClients has each node asked by writers, and by a reader that goes on
// while they are stuck, as they are at a leader that has been cut off.
func (w *world) startClients() (stop func()) {
	writes := []verb{put, put, put, create, replace, del, rename, get}
	ctx, cancel := context.WithCancel(w.t.Context())
	var clients sync.WaitGroup
	for _, s := range w.sites {
		for _, m := range s.members {
			for _, verbs := range [][]verb{writes, writes, {get, list}} {
				rng := fork(w.rng)
				clients.Go(func() { w.work(ctx, s, m, verbs, rng) })
			}
		}
	}
	stop = func() { cancel(); clients.Wait() }
	w.t.Cleanup(stop)
	return stop
}

func (w *world) work(ctx context.Context, s *site, m *member, verbs []verb, rng *rand.Rand) {
	var known folder
	for ctx.Err() == nil {
		r := &request{verb: pick(rng, verbs), bucket: plainBucket, prefix: s.ownPrefix(), key: rng.IntN(len(known))}
		r.to, r.expect = (r.key+1)%len(known), max(known[r.key], 1)
		if !r.reads() && rng.IntN(3) == 0 {
			r.verb, r.prefix, r.bucket = pick(rng, []verb{put, upload, del}), sharedPrefix, pick(rng, []string{plainBucket, versionedBucket})
		}
		// Some clients hang up almost at once.
		attempt, cancel := context.WithTimeout(ctx, pick(rng, []time.Duration{time.Millisecond, time.Second, time.Second, time.Second}))
		if w.ask(attempt, s, m, r) == nil && r.prefix != sharedPrefix {
			if known[r.key] = r.id; r.reads() {
				known[r.key] = r.seen[r.key]
			}
		}
		cancel()
		time.Sleep(time.Duration(rng.IntN(20*len(w.members))) * time.Millisecond)
	}
}
