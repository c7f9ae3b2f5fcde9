package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/tarn-store/tarn/internal/archive"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/feed"
	"github.com/tarn-store/tarn/internal/group"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/journal"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/replica"
	"github.com/tarn-store/tarn/internal/seal"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/transport"
)

const (
	// leaseTerm is how long history is held for a caller that has vanished.
	leaseTerm       = 2 * time.Minute
	barrierPatience = 10 * time.Second
	maxRequestBytes = 1 << 20
	readBytes       = 1 << 20
	nodePath        = "/backup"
)

// Locator finds a group's replicas.
type Locator interface {
	Leader(ctx context.Context, group string) (ids.Node, bool)
	Members(group string) (group.Members, bool)
}

// Blobs reads a blob from whichever replica has it.
type Blobs interface {
	Read(ctx context.Context, w io.Writer, group string, body *change.Body, offset, length int64) error
}

// Config is what a Service needs.
type Config struct {
	Site      site.Site
	Secret    seal.Secret
	Host      *replica.Host
	Transport *transport.Transport
	Locator   Locator
	Blobs     Blobs
	Store     coord.Reader
	Feeds     *feed.Manager
	Now       func() time.Time
}

// Service serves backups from any node. It keeps nothing between requests.
type Service struct{ cfg Config }

// NewService returns a service, which answers the other nodes from now on.
func NewService(cfg Config) *Service {
	s := &Service{cfg}
	cfg.Transport.HandleHTTP("POST "+nodePath, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.Serve(r.Context(), w, r.Body); err != nil {
			reply(w, func(io.Writer) error { return err })
		}
	}))
	return s
}

// Serve answers one request, of at most 1 MiB, for a caller that may know the
// site's secret. It returns an error only if it has written nothing.
func (s *Service) Serve(ctx context.Context, w io.Writer, body io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(body, maxRequestBytes))
	if err != nil {
		return err
	}
	var q request
	if err := json.Unmarshal(data, &q); err != nil {
		return errNoStep
	}
	reply(w, func(w io.Writer) error { return s.step(ctx, w, q) })
	return nil
}

var errNoStep = refusal.New(refusal.InvalidArgument, "that is no step of a backup; run the release of tarn that the site runs")

func (s *Service) step(ctx context.Context, w io.Writer, q request) (err error) {
	switch {
	case q.Begin != nil:
		p, err := s.begin(ctx, *q.Begin)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(p)
	case q.Renew != nil:
		for _, id := range q.Renew {
			err = errors.Join(err, s.cfg.Feeds.Renew(ctx, id, leaseTerm))
		}
		return err
	case q.Release != nil:
		return s.release(ctx, q.Release)
	case !slices.Contains(archive.GroupNames(s.cfg.Site), q.Group):
		return errNoStep
	case q.Blob != nil:
		id, err := ids.ParseBody(q.Blob.Name)
		if err != nil {
			return errNoStep
		}
		return s.cfg.Blobs.Read(ctx, w, q.Group, &change.Body{Id: id[:], Size: q.Blob.Size, Blob: true}, q.Blob.Offset, q.Blob.Size-q.Blob.Offset)
	case q.Node != s.cfg.Transport.Self():
		return s.relay(ctx, w, q)
	}
	r := s.cfg.Host.Get(q.Group)
	switch {
	case r == nil:
		return refusal.New(refusal.ServiceUnavailable, "node %s does not hold %s", q.Node, q.Group)
	case q.File != nil:
		return r.CopyFile(w, q.File.Name, q.File.Offset, q.File.Size)
	case q.Edits != nil:
		return sendEdits(w, r, *q.Edits)
	case q.Uses != nil:
		return sendUses(ctx, w, r, q.Uses)
	case q.Survey != nil:
		p, err := surveyReplica(ctx, r, *q.Survey)
		if p.Node = q.Node; err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(p)
	}
	return errNoStep
}

// relay has another node take a step.
func (s *Service) relay(ctx context.Context, w io.Writer, q request) error {
	body, err := json.Marshal(q)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.cfg.Transport.URL(q.Node, nodePath), bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := s.cfg.Transport.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return refusal.New(refusal.ServiceUnavailable, "node %s answered %s", q.Node, resp.Status)
	}
	_, err = io.Copy(w, &frameReader{r: resp.Body})
	return err
}

func sendEdits(w io.Writer, r *replica.Replica, want txidRange) error {
	for from := want.From; from <= want.Through; {
		entries, err := r.Entries(from, want.Through, readBytes)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if err := writeEntry(w, e); err != nil {
				return err
			}
		}
		from += uint64(len(entries))
	}
	return nil
}

func surveyReplica(ctx context.Context, r *replica.Replica, q survey) (p groupPlan, err error) {
	patient, cancel := context.WithTimeout(ctx, barrierPatience)
	defer cancel()
	if err := r.Barrier(patient); err != nil {
		return p, refusal.New(refusal.ServiceUnavailable, "%s cannot confirm that it is up to date, as without a majority: %v", r.Name(), err)
	}
	applied := r.Applied()
	if p.End, err = markOf(r, applied); err != nil || q.EndOnly {
		return p, err
	}
	if q.Have.Txid > applied {
		return p, diverged(r.Name(), q.Have.Txid)
	}
	if p.Floor, err = markOf(r, max(q.Floor, r.First()-1)); err != nil {
		return p, err
	}
	follows := p.Floor.Txid == q.Have.Txid
	if follows && (p.Floor.Term != q.Have.Term || p.Floor.Sum != q.Have.Sum && p.Floor.Sum != 0 && q.Have.Sum != 0) {
		return p, diverged(r.Name(), q.Have.Txid)
	}
	if follows && !q.Fresh {
		return p, nil
	}
	from := p.Floor.Txid
	if follows {
		from = applied
	}
	m, err := r.ExportImage(from)
	p.Image = &m
	return p, err
}

func markOf(r *replica.Replica, txid uint64) (m archive.Mark, err error) {
	if m.Txid = txid; txid == 0 {
		return m, nil
	}
	if m.Term, err = r.Term(txid); err != nil {
		return m, err
	}
	entries, err := r.Entries(txid, txid, 0)
	if err == nil {
		m.Sum = crc32.ChecksumIEEE(entries[0].Data)
	} else if !errors.Is(err, journal.ErrTrimmed) {
		return m, err
	}
	return m, nil
}

func diverged(group string, txid uint64) error {
	return refusal.New(refusal.InvalidRequest, "the backup has txid %d of %s, and the site has another or none, as if its files "+
		"had been put back from a copy: back up into a new directory", txid, group)
}
