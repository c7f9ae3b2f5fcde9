package store

import (
	"cmp"

	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/state"
)

// maxScanBytes ends a page of large records early.
const maxScanBytes = 1 << 20

// scanPage is a page of registers in the making.
type scanPage struct {
	*op.Registers
	table          op.Scan_Table
	records, bytes int
}

// more counts a record, and ends the page after it if that is full.
func (p *scanPage) more(size int, name string, stamp *change.Stamp, versionID string) bool {
	p.records, p.bytes = p.records+1, p.bytes+size
	if p.records >= MaxPageEntries || p.bytes >= maxScanBytes {
		p.Next = &op.Scan{Table: p.table, After: name, AfterStamp: stamp, AfterVersion: versionID}
	}
	return p.Next == nil
}

func (t *txn) scan(q *op.Scan) error {
	if err := t.serverOnly(); err != nil {
		return err
	}
	t.reply.Registers = &op.Registers{Marks: t.state.Marks()}
	page := &scanPage{Registers: t.reply.Registers, table: q.Table}
	switch q.Table {
	case op.Scan_MARKS:
		return nil
	case op.Scan_BUCKETS:
		t.scanBuckets(q, page)
		return nil
	case op.Scan_VERSIONS:
		return t.view.Versions(t.req.Bucket, "", q.After, q.AfterStamp, func(v state.Version) bool {
			page.Versions = append(page.Versions, &change.Effect{Key: v.Key, VersionId: v.Object.VersionId, After: v.Object})
			return page.more(v.Object.SizeVT(), v.Key, v.Object.Stamp, "")
		})
	case op.Scan_TOMBSTONES:
		return t.scanTombstones(q, page)
	case op.Scan_KEYS:
		return t.scanKeys(q, page)
	default:
		return unknownOp(t.req)
	}
}

func (t *txn) scanBuckets(q *op.Scan, page *scanPage) {
	buckets := []state.Bucket{t.bucket}
	if t.req.Bucket == "" {
		buckets = t.state.Buckets()
	}
	for _, b := range buckets {
		if b.Record.Name <= q.After {
			continue
		}
		page.Buckets = append(page.Buckets, &op.BucketInfo{Bucket: b.Record, Totals: &op.Totals{Objects: b.Objects, Versions: b.Versions, Bytes: b.Bytes}})
		if !page.more(b.Record.SizeVT(), b.Record.Name, nil, "") {
			return
		}
	}
}

// scanTombstones leaves out those of versions that were written again.
func (t *txn) scanTombstones(q *op.Scan, page *scanPage) (failed error) {
	err := t.view.Tombstones(t.req.Bucket, q.After, q.AfterVersion, func(gone state.Tombstone) bool {
		var live *change.Object
		if live, failed = t.view.Version(t.req.Bucket, gone.Key, gone.VersionID); live == nil {
			page.Versions = append(page.Versions, &change.Effect{Key: gone.Key, VersionId: gone.VersionID, Removed: gone.Stamp})
		}
		return failed == nil && page.more(len(gone.Key), gone.Key, nil, gone.VersionID)
	})
	return cmp.Or(err, failed)
}

func (t *txn) scanKeys(q *op.Scan, page *scanPage) error {
	keys, err := t.state.Keys()
	for _, key := range keys {
		if key.AccessKey <= q.After {
			continue
		}
		if page.Keys = append(page.Keys, key); !page.more(key.SizeVT(), key.AccessKey, nil, "") {
			break
		}
	}
	return err
}
