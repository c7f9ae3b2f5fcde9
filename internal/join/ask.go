package join

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/sigv4"
	"github.com/tarn-store/tarn/internal/site"
	"github.com/tarn-store/tarn/internal/transport"
	"github.com/tarn-store/tarn/internal/version"
	"github.com/tarn-store/tarn/internal/wake"
)

const (
	attemptTimeout = 15 * time.Second
	minPause       = 50 * time.Millisecond
	maxPause       = time.Second
	remindEvery    = 10 * time.Second
	maxReplyBytes  = 1 << 20
)

var errForged = errors.New("its answer was not made with the root key")

// Applicant asks one node of a site to be let in.
type Applicant struct {
	URL     string
	RootKey config.Credentials
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	// TLS is nil for the system's roots.
	TLS    *tls.Config
	Logger *slog.Logger
}

// notYetError is a failure that may pass without anything being done to this node.
type notYetError struct{ error }

// Ask waits for as long as the other node is not up or has no majority, and
// returns at once if it refuses.
func (a Applicant) Ask(ctx context.Context, app Application) (Welcome, error) {
	var logged time.Time
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		w, err := a.try(ctx, app)
		if err == nil {
			return w, nil
		}
		if _, passing := errors.AsType[notYetError](err); passing && ctx.Err() == nil {
			if time.Since(logged) > remindEvery {
				a.Logger.Warn("waiting to join", "url", a.URL, "reason", err)
				logged = time.Now()
			}
			if wake.Sleep(ctx, pause) == nil {
				continue
			}
		}
		return Welcome{}, errors.Join(fmt.Errorf("cannot join %s: %w", a.URL, err), ctx.Err())
	}
}

func (a Applicant) try(ctx context.Context, app Application) (Welcome, error) {
	ours, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return Welcome{}, err
	}
	body, err := json.Marshal(request{
		Application: app, Version: version.String(), Format: site.Format, Protocols: transport.Spoken(), Key: ours.PublicKey().Bytes(),
	})
	if err == nil {
		body, err = a.post(ctx, body)
	}
	if err != nil {
		return Welcome{}, err
	}
	return openReply(body, ours, a.RootKey)
}

func (a Applicant) post(ctx context.Context, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.URL+Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	signer := sigv4.Signer{AccessKey: a.RootKey.AccessKey, Secret: string(a.RootKey.SecretKey)}
	if err := signer.Sign(req, sigv4.PayloadHash(body)); err != nil {
		return nil, err
	}
	resp, err := (&http.Transport{DialContext: a.Dial, TLSClientConfig: a.TLS, DisableKeepAlives: true}).RoundTrip(req)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, fmt.Errorf("%w: name the site's authority with --tls-ca, and use a host that the certificate has", err)
	} else if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return nil, errors.New("it does not speak TLS: use http://")
	} else if err != nil {
		return nil, notYetError{err}
	}
	defer func() { _ = resp.Body.Close() }()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes)); err != nil {
		return nil, notYetError{err}
	}
	if resp.StatusCode != http.StatusOK {
		return nil, refusalIn(resp.StatusCode, body)
	}
	return body, nil
}

func refusalIn(status int, body []byte) error {
	var reply struct {
		Error client.Error `json:"error"`
	}
	err := fmt.Errorf("it answers with status %d, and not as a Tarn node does: check its scheme and port", status)
	if json.Unmarshal(body, &reply) == nil && reply.Error.Code != "" {
		err = errors.New(reply.Error.Message)
	}
	switch code := refusal.Code(reply.Error.Code); {
	case code == refusal.InvalidAccessKeyID || code == sigv4.SignatureDoesNotMatch:
		return errors.New("it refuses this node's root key: set TARN_ACCESS_KEY and TARN_SECRET_KEY to the site's")
	case status >= http.StatusInternalServerError:
		return notYetError{err}
	}
	return err
}
