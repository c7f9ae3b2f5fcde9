package client

import (
	"context"
	"net/http"
)

// RemoveNode takes a node out of the site, whether it is up or not, and returns
// once it holds nothing that is needed. A removal that has begun goes on if the
// call is cut short. onProgress may be nil. It needs the root key.
func (c *Client) RemoveNode(ctx context.Context, name string, onProgress func(Progress)) error {
	_, err := stream[struct{}, struct{}](ctx, c, http.MethodDelete, apiPath("nodes", name), nil, onProgress, nil)
	return err
}
