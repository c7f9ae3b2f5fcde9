package transport

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/tarn-store/tarn/internal/ids"
)

// The protocols that this release speaks. The number covers all that nodes say
// to each other, payloads included.
const (
	minProtocol = 1
	maxProtocol = 1
)

// Protocols is a range of protocols, both ends included.
type Protocols struct {
	Min uint32 `json:"min"`
	Max uint32 `json:"max"`
}

// Spoken returns the protocols of this release.
func Spoken() Protocols { return Protocols{minProtocol, maxProtocol} }

// Overlap reports whether two releases can talk to each other.
func (p Protocols) Overlap(o Protocols) bool { return o.Min <= p.Max && o.Max >= p.Min }

const maxHello = 4 << 10

// ErrRefused is wrapped by the errors that redialling will not cure: the node
// at that address is not one that this node may talk to.
var ErrRefused = errors.New("refused")

// hello is what each end says first. It is JSON, so that releases which share
// no protocol can still tell each other so.
type hello struct {
	Site        ids.Site `json:"site"`
	Generation  uint64   `json:"generation"`
	From        ids.Node `json:"from"`
	To          ids.Node `json:"to"`
	Advertise   string   `json:"advertise"`
	Version     string   `json:"version"`
	MinProtocol uint32   `json:"min_protocol"`
	MaxProtocol uint32   `json:"max_protocol"`
	// Bulk says that HTTP follows, not frames.
	Bulk bool `json:"bulk,omitempty"`
}

func (t *Transport) hello(to ids.Node, bulk bool) hello {
	return hello{
		Site: t.cfg.Site, Generation: t.cfg.Generation, From: t.cfg.Self, To: to,
		Advertise: t.cfg.Advertise, Version: t.cfg.Version,
		MinProtocol: minProtocol, MaxProtocol: maxProtocol, Bulk: bulk,
	}
}

// Successor is a node that has proved to be of a later generation of this site.
type Successor struct {
	Node       ids.Node
	Generation uint64
}

// Superseded delivers a successor once one has been met. The site has then gone
// on without this node, which must stop serving.
func (t *Transport) Superseded() <-chan Successor { return t.successor }

// judge is accepts, and takes note of a successor.
func (t *Transport) judge(ours, theirs hello) error {
	if theirs.Site == ours.Site && theirs.Generation > ours.Generation {
		select {
		case t.successor <- Successor{theirs.From, theirs.Generation}:
		default:
		}
	}
	return ours.accepts(theirs)
}

// accepts judges the other end's hello. Both ends come to the same verdict, so
// each can log the reason.
func (h hello) accepts(theirs hello) error {
	switch {
	case theirs.Site != h.Site:
		return fmt.Errorf("%w: it belongs to site %s, and this node to site %s", ErrRefused, theirs.Site, h.Site)
	case theirs.Generation != h.Generation:
		return fmt.Errorf("%w: it is of generation %d of the site, and this node of generation %d; the older must join anew with an empty data directory",
			ErrRefused, theirs.Generation, h.Generation)
	case !(Protocols{h.MinProtocol, h.MaxProtocol}).Overlap(Protocols{theirs.MinProtocol, theirs.MaxProtocol}):
		return fmt.Errorf("%w: it runs version %q (protocols %d to %d), and this node version %q (protocols %d to %d); upgrade the older",
			ErrRefused, theirs.Version, theirs.MinProtocol, theirs.MaxProtocol, h.Version, h.MinProtocol, h.MaxProtocol)
	case theirs.From != h.To:
		return fmt.Errorf("%w: node %s answers at that address, not node %s", ErrRefused, theirs.From, h.To)
	case theirs.To != h.From:
		return fmt.Errorf("%w: it looks for node %s at this address, where node %s is", ErrRefused, theirs.To, h.From)
	}
	return nil
}

func writeHello(w io.Writer, h hello) error {
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	_, err = w.Write(appendFrame(nil, kindHello, 0, "", text))
	return err
}

func readHello(r io.Reader) (hello, error) {
	f, err := (&frameReader{r: r, maxPayload: maxHello}).next()
	if err != nil {
		return hello{}, err
	}
	var h hello
	if err := json.Unmarshal(f.payload, &h); err != nil {
		return hello{}, fmt.Errorf("the hello is unreadable: %w", err)
	}
	if f.kind != kindHello || h.From == 0 {
		return hello{}, errors.New("the first frame is not a node's hello")
	}
	return h, nil
}
