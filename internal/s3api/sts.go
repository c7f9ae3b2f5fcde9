package s3api

import (
	"io"
	"net/url"
	"strings"
	"time"
)

// These bound the reading of a form from a caller that is not authenticated.
const (
	stsFormBytes = 32 << 10
	stsFormWait  = 5 * time.Second
)

// callsSTS reports whether a POST to the service names an action of STS. IAM's
// calls look the same, but are better refused with a 4xx, which no client retries.
func (c *call) callsSTS() bool {
	c.timeBody(stsFormWait)
	// What could be read and parsed will do, since the call is refused either way.
	body, _ := io.ReadAll(io.LimitReader(c.r.Body, stsFormBytes))
	form, _ := url.ParseQuery(string(body))
	switch action := form.Get("Action"); action {
	case "AssumeRoot", "DecodeAuthorizationMessage", "GetAccessKeyInfo", "GetCallerIdentity", "GetFederationToken", "GetSessionToken":
		return true
	default:
		return strings.HasPrefix(action, "AssumeRole")
	}
}
