package main

import (
	"crypto/tls"
	"errors"
	"net/http"
	"syscall"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// advise returns the way out of an error, where that takes knowing the commands.
func (a *app) advise(err error) string {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return "Nothing is listening there. Start a node with 'tarn serve', or set TARN_ENDPOINT."
	case errors.Is(err, syscall.EADDRINUSE):
		return "Another program has that port. Choose one with --listen, as in --listen 127.0.0.1:9100."
	case errors.Is(err, http.ErrSchemeMismatch):
		return "That server does not use TLS: write its address with http://."
	case isError[*tls.CertificateVerificationError](err):
		return "To trust a private certificate authority, set TARN_CA_FILE to its certificate."
	case client.HasCode(err, string(refusal.InvalidAccessKeyID)), client.HasCode(err, string(sigv4.SignatureDoesNotMatch)),
		client.HasCode(err, client.CodeAccessDenied):
		return "The key came from " + a.keySource + "."
	case client.HasCode(err, client.CodeOutcomeUnknown):
		return "The change may have been made. Look before you repeat it."
	}
	return ""
}

func isError[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
