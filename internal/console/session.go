package console

import (
	"net/url"

	"github.com/tarn-store/tarn/internal/admin"
	"github.com/tarn-store/tarn/internal/version"
)

// Session is the admin route with which the page tries a key, and learns what
// to offer it. Hiding a button protects nothing: each call is judged by itself.
type Session struct {
	Site, Node string
	// S3URL and AdminURL are those of the node.
	S3URL, AdminURL string
}

type sessionReply struct {
	Account  string   `json:"account"`
	Root     bool     `json:"root"`
	Buckets  []string `json:"buckets,omitempty"`
	Prefix   string   `json:"prefix"`
	ReadOnly bool     `json:"read_only"`

	Site    string `json:"site"`
	Node    string `json:"node"`
	Version string `json:"version"`
	// S3Port is empty if S3 shares the console's port.
	S3Port string `json:"s3_port"`
}

// Routes implements admin.Area.
func (s Session) Routes() []admin.Route {
	return []admin.Route{{Pattern: "GET /_tarn/v1/session", Access: admin.AnyKey, Handler: admin.JSON(s.describe)}}
}

func (s Session) describe(r *admin.Request, _ admin.None) (sessionReply, error) {
	scope := r.Caller.GetScope()
	reply := sessionReply{
		Account: r.Caller.Actor.Account, Root: r.Caller.IsRoot(),
		Buckets: scope.GetBuckets(), Prefix: scope.GetPrefix(), ReadOnly: scope.GetReadOnly(),
		Site: s.Site, Node: s.Node, Version: version.String(),
	}
	s3, err := url.Parse(s.S3URL)
	if err == nil && s.S3URL != s.AdminURL {
		reply.S3Port = s3.Port()
	}
	return reply, err
}
