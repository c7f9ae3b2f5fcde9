package admin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/coord"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/sigv4"
)

// None is the argument or the result of a call that has none.
type None struct{}

// JSON makes a handler of a function from the request's body to the reply.
func JSON[In, Out any](serve func(r *Request, in In) (Out, error)) Handler {
	return func(w http.ResponseWriter, r *Request) error {
		in, err := decode[In](r)
		if err != nil {
			return err
		}
		out, err := serve(r, in)
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, out)
	}
}

// decode takes an empty body for the zero value. It refuses a field that it
// does not know, since ignoring a limit or a filter would do the wrong thing.
func decode[In any](r *Request) (in In, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil && !errors.Is(err, io.EOF) {
		return in, refusal.New(refusal.InvalidArgument, "the body is not the JSON that this call takes: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return in, refusal.New(refusal.InvalidArgument, "the body has more than one JSON value")
	}
	return in, nil
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // A client that has gone cannot be told.
	return nil
}

// orEmpty makes a list that has nothing encode as [] rather than null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// refusalOf turns any error into the refusal to answer with, and logs the
// server's own faults.
func (r *Request) refusalOf(err error) *refusal.Error {
	if e, ok := errors.AsType[*refusal.Error](err); ok {
		return e
	}
	switch {
	case errors.Is(err, coord.ErrConflict):
		return refusal.New(refusal.Conflict, "%v; try again", err)
	case errors.Is(err, coord.ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		return refusal.New(refusal.ServiceUnavailable, "%v", err)
	case errors.Is(err, context.Canceled):
		return refusal.New(refusal.ServiceUnavailable, "the node is stopping")
	}
	r.log.Error("admin call failed", "call", r.Pattern, "request_id", r.Caller.Actor.RequestId, "err", err)
	if r.Caller.IsRoot() {
		return refusal.New(refusal.InternalError, "%v", err)
	}
	return refusal.New(refusal.InternalError, "the node failed; its log has the cause under request %s", r.Caller.Actor.RequestId)
}

func wireError(e *refusal.Error) *client.Error {
	return &client.Error{Code: string(e.Code), Message: e.Message}
}

func writeError(w http.ResponseWriter, e *refusal.Error) {
	_ = writeJSON(w, statusOf(e.Code), frame{Error: wireError(e)}) // Two strings always encode.
}

func statusOf(code refusal.Code) int {
	switch code {
	case refusal.AccessDenied, refusal.InvalidAccessKeyID, sigv4.SignatureDoesNotMatch, sigv4.RequestTimeTooSkewed:
		return http.StatusForbidden
	case refusal.NotFound, refusal.NoSuchCall, refusal.NoSuchBucket, refusal.NoSuchKey, refusal.NoSuchVersion, refusal.NoSuchUpload:
		return http.StatusNotFound
	case refusal.Conflict, refusal.BucketAlreadyExists, refusal.BucketAlreadyOwnedByYou, refusal.BucketNotEmpty, refusal.InvalidBucketState:
		return http.StatusConflict
	case refusal.PreconditionFailed:
		return http.StatusPreconditionFailed
	case refusal.EntityTooLarge:
		return http.StatusRequestEntityTooLarge
	case refusal.InternalError:
		return http.StatusInternalServerError
	case refusal.NotImplemented:
		return http.StatusNotImplemented
	case refusal.ServiceUnavailable, refusal.SlowDown, refusal.OutcomeUnknown:
		return http.StatusServiceUnavailable
	case refusal.StorageFull:
		return http.StatusInsufficientStorage
	}
	return http.StatusBadRequest
}
