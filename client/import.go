package client

import (
	"context"
	"net/http"
)

// ImportOptions say what to copy from another S3 store.
type ImportOptions struct {
	// URL is the store's endpoint, as the node that is called reaches it.
	URL string `json:"url"`
	// The key needs only to read. It is used for this call, and not stored.
	// Without one the source is read anonymously.
	AccessKey string `json:"access_key,omitempty"`
	SecretKey string `json:"secret_key,omitempty"`
	// Region is learnt from the source if it is empty.
	Region string `json:"region,omitempty"`
	// Buckets is nil for all that the key can list. A list that is empty but not nil is refused.
	Buckets []string `json:"buckets,omitzero"`
	// Parallel is how many keys are copied at once; zero for the default.
	Parallel int `json:"parallel,omitempty"`
	// Delete removes from those buckets the versions and settings that the source
	// does not have, whoever wrote them.
	Delete bool `json:"delete,omitempty"`
	// Quick does not ask whether the tags, ACL or lock of a version that is
	// already here have changed.
	Quick bool `json:"quick,omitempty"`
	// KeepUnverified takes content that does not match its ETag, for a source
	// whose ETags are not MD5 sums.
	KeepUnverified bool `json:"keep_unverified,omitempty"`
}

// ImportNote tells of something that was not carried over as it is.
type ImportNote struct {
	// Failed says that data is missing here. Anything else is a warning.
	Failed    bool   `json:"failed"`
	Bucket    string `json:"bucket"`
	Key       string `json:"key,omitempty"`
	VersionID string `json:"version_id,omitempty"`
	Message   string `json:"message"`
}

// ImportResult counts versions, delete markers among them.
type ImportResult struct {
	Buckets int64 `json:"buckets"`
	Copied  int64 `json:"copied"`
	Bytes   int64 `json:"bytes"`
	// Unverified counts the copies of which only the length could be checked.
	Unverified int64 `json:"unverified"`
	// Updated counts the versions that got new tags, a new ACL or a new lock.
	Updated   int64 `json:"updated"`
	Unchanged int64 `json:"unchanged"`
	// Extra counts what is here and not at the source, and was left; Deleted, what was not.
	Extra   int64 `json:"extra"`
	Deleted int64 `json:"deleted"`
	// Failed counts the notes of failure, of versions or of whole buckets.
	Failed int64 `json:"failed"`
}

// Import has the node copy buckets in from another S3 store, for as long as the
// call lasts. It copies only what is missing, so call it again to resume or to
// catch up. What fails is given to onNote and counted, and is no error. Either
// function may be nil. It needs the root key.
func (c *Client) Import(ctx context.Context, options ImportOptions, onProgress func(Progress), onNote func(ImportNote) error) (ImportResult, error) {
	return stream[ImportNote, ImportResult](ctx, c, http.MethodPost, apiPath("import"), options, onProgress, onNote)
}
