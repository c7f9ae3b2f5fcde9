package replica

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/tarn-store/tarn/internal/disk"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/journal"
)

const (
	// sourceFile says whose files an unfinished copy holds.
	sourceFile     = "source"
	maxExportBytes = 256 << 20
)

// copyFrom fills a group's incoming directory from another node, going on from
// what an earlier attempt left there. The copy must reach at least txid.
func (h *Host) copyFrom(ctx context.Context, name string, from ids.Node, txid uint64) error {
	c := copier{ctx: ctx, host: h, fs: h.cfg.FS, group: name, from: from, dir: h.dir(name) + incomingSuffix}
	var e Export
	err := c.request(http.MethodPost, "export", func(body io.Reader) error {
		return json.NewDecoder(io.LimitReader(body, maxExportBytes)).Decode(&e)
	})
	if err == nil && e.End < txid {
		err = fmt.Errorf("it has only reached txid %d of %d", e.End, txid)
	}
	if err == nil {
		err = c.copy(e)
	}
	if errors.Is(err, disk.ErrDamaged) {
		// Nothing shows which attempt is at fault, so the next starts afresh.
		err = errors.Join(err, c.fs.RemoveAll(c.dir))
	}
	if err != nil {
		return fmt.Errorf("copying %s from node %s: %w", name, from, err)
	}
	return nil
}

type copier struct {
	ctx   context.Context
	host  *Host
	fs    disk.FS
	group string
	from  ids.Node
	dir   string
}

func (c copier) request(method, path string, read func(io.Reader) error) error {
	net := c.host.cfg.Transport
	req, err := http.NewRequestWithContext(c.ctx, method, net.URL(c.from, "/groups/"+c.group+"/"+path), nil)
	if err != nil {
		return err
	}
	resp, err := net.Client().Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		return errors.New(strings.TrimSpace(string(reason)))
	}
	return read(resp.Body)
}

func (c copier) copy(e Export) error {
	if err := c.prepare(e); err != nil {
		return err
	}
	files := &Copier{FS: c.fs, Dir: c.dir, Fetch: c.fetch}
	for _, m := range e.Images {
		if err := files.Image(m); err != nil {
			return err
		}
	}
	for _, s := range e.Segments {
		if err := files.File(journal.SegmentName(s.First), s.Size); err != nil {
			return err
		}
	}
	if err := journal.Witness(c.fs, c.dir, e.End); err != nil {
		return err
	}
	if err := c.verify(e); err != nil {
		return err
	}
	return c.fs.Remove(filepath.Join(c.dir, sourceFile))
}

// prepare removes what an earlier attempt left that is not part of this export.
func (c copier) prepare(e Export) error {
	if source, err := disk.ReadChecked[ids.Replica](c.fs, filepath.Join(c.dir, sourceFile)); err != nil || source != e.Replica {
		if err := c.fs.RemoveAll(c.dir); err != nil {
			return err
		}
	}
	if err := disk.MakeDir(c.fs, c.dir); err != nil {
		return err
	}
	wanted := map[string]bool{sourceFile: true}
	for _, m := range e.Images {
		wanted[image.Name(m.Txid)] = true
	}
	for _, s := range e.Segments {
		wanted[journal.SegmentName(s.First)] = true
	}
	names, err := c.fs.List(c.dir)
	for _, name := range names {
		if !wanted[name] {
			err = errors.Join(err, c.fs.RemoveAll(filepath.Join(c.dir, name)))
		}
	}
	return errors.Join(err, disk.WriteChecked(c.fs, filepath.Join(c.dir, sourceFile), e.Replica))
}

func (c copier) fetch(name string, offset, size int64, read func(io.Reader) error) error {
	return c.request(http.MethodGet, fmt.Sprintf("%d/%d/%s", offset, size, name), read)
}

func (c copier) verify(e Export) error {
	for _, m := range e.Images {
		if _, err := image.Verify(c.fs, filepath.Join(c.dir, image.Name(m.Txid))); err != nil {
			return err
		}
	}
	j, err := journal.OpenReadOnly(c.fs, c.dir)
	if err != nil {
		return err
	}
	for _, s := range j.Segments() {
		if err := errors.Join(c.ctx.Err(), j.Verify(s.First)); err != nil {
			return err
		}
	}
	return nil
}
