package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
)

// BackupStep carries one request of `tarn backup`, and returns the reply for the
// caller to close. It needs the root key. What both hold is between that command
// and a site of the same release, and may change; to take a backup, run it.
func (c *Client) BackupStep(ctx context.Context, request json.RawMessage) (io.ReadCloser, error) {
	resp, err := c.open(ctx, http.MethodPost, apiPath("backup"), request)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
