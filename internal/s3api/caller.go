package s3api

import (
	"crypto/tls"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/sigv4"
)

func (c *call) authenticate() (err error) {
	if c.signature, err = sigv4.Parse(c.r, c.query); err != nil {
		return err
	}
	if s := &c.signature; !s.Anonymous() {
		if err := c.signIn(s.AccessKey, func(secret string) error { return c.h.verifier.Verify(s, secret, c.hostBucket) }); err != nil {
			return err
		}
		if s.Presigned {
			c.signatureConditions("REST-QUERY-STRING", s.Version)
		} else {
			c.signatureConditions("REST-HEADER", s.Version)
		}
		if s.Presigned && s.Version == 4 {
			c.condition("s3:signatureage", strconv.FormatInt(c.start.Sub(s.Time).Milliseconds(), 10))
		}
	}
	// A proxy's TLS has no version here.
	if state := c.r.TLS; state != nil && state.Version != 0 {
		c.condition("s3:tlsversion", strings.TrimPrefix(tls.VersionName(state.Version), "TLS "))
	}
	return nil
}

// signIn makes the caller the holder of an access key, once verify has proved it.
func (c *call) signIn(accessKey string, verify func(secret string) error) error {
	key, err := c.h.cfg.Lookup(c.ctx, accessKey)
	if err != nil {
		return err
	}
	if err := verify(key.Secret); err != nil {
		return err
	}
	if key.PeerSite != 0 {
		return refusal.New(refusal.AccessDenied, "This key belongs to a peer site, and can only replicate.")
	}
	c.actor.Account, c.actor.Principal, c.caller.Scope = key.Account, accessKey, key.Scope
	return nil
}

// scanHeaders refuses headers that ask for what is not built, and shows policies
// those that they may speak of.
func (c *call) scanHeaders() error {
	for name, values := range c.header {
		switch name {
		case "X-Amz-Acl", "X-Amz-Copy-Source", "X-Amz-Metadata-Directive", "X-Amz-Object-Ownership",
			"X-Amz-Storage-Class", "X-Amz-Grant-Full-Control", "X-Amz-Grant-Read", "X-Amz-Grant-Read-Acp", "X-Amz-Grant-Write",
			"X-Amz-Grant-Write-Acp", "If-Match", "If-None-Match":
			c.headerCondition(name, values)
		case "X-Amz-Content-Sha256":
			c.condition("s3:x-amz-content-sha256", values[0])
		case "Referer":
			c.condition("aws:referer", values[0])
		case "X-Amz-Website-Redirect-Location", "X-Amz-Write-Offset-Bytes", "X-Amz-Mfa", "X-Amz-If-Match-Initiated-Time":
			return refusal.New(refusal.NotImplemented, "The header %s asks for a feature that is not supported.", strings.ToLower(name))
		case "X-Amz-Checksum-Mode", "X-Amz-Checksum-Type", "X-Amz-Checksum-Algorithm":
		default:
			switch {
			case strings.HasPrefix(name, "X-Amz-Server-Side-Encryption"), strings.HasPrefix(name, "X-Amz-Copy-Source-Server-Side-Encryption"):
				return refusal.New(refusal.NotImplemented, "Server-side encryption is not supported. Encrypt at the client, or encrypt the server's disks.")
			case strings.HasPrefix(name, "X-Amz-Checksum-") && !slices.Contains(checksumHeaders(), name):
				return errAlgorithm(strings.ToLower(name))
			}
		}
	}
	return nil
}

// headerCondition shows a policy exactly what the request will act on, however
// it was spelt or repeated.
func (c *call) headerCondition(name string, values []string) {
	value := values[0]
	switch {
	case name == "X-Amz-Copy-Source":
		if source, err := parseCopySource(value); err == nil {
			value = source.Bucket + "/" + source.Key
		}
	case name == "X-Amz-Metadata-Directive":
		value = strings.ToUpper(value)
	case strings.HasPrefix(name, "X-Amz-Grant-"), strings.HasPrefix(name, "If-"):
		value = strings.Join(values, ",")
	}
	// An empty header asks for nothing, so it must not satisfy a policy that requires it.
	if value != "" {
		c.condition("s3:"+strings.ToLower(name), value)
	}
}

// condition sets a condition key for policies, to which root is not subject.
func (c *call) condition(key, value string) {
	if c.caller.IsRoot() {
		return
	}
	// Every signed request sets a few, so they are allocated together.
	const usual = 4
	if len(c.spareConditions) == 0 {
		c.spareConditions, c.caller.Conditions = make([]change.Header, usual), slices.Grow(c.caller.Conditions, usual)
	}
	h := &c.spareConditions[0]
	h.Name, h.Value = key, []byte(value)
	c.spareConditions, c.caller.Conditions = c.spareConditions[1:], append(c.caller.Conditions, h)
}

// dropConditions unsets the keys that start with any of the prefixes.
func (c *call) dropConditions(prefixes ...string) {
	c.caller.Conditions = slices.DeleteFunc(slices.Clone(c.caller.Conditions), func(h *change.Header) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(h.Name, p) })
	})
}

func (c *call) signatureConditions(authType string, version int) {
	c.condition("s3:authtype", authType)
	if version == 2 {
		c.condition("s3:signatureversion", "AWS")
	} else {
		c.condition("s3:signatureversion", "AWS4-HMAC-SHA256")
	}
}

func (c *call) queryCondition(parameter, key string) {
	if value, ok := c.query.Lookup(parameter); ok {
		c.condition(key, value)
	}
}

const tagCondition = "s3:requestobjecttag/"

func (c *call) tagConditions(tags []*change.Tag) {
	for _, t := range tags {
		c.condition(tagCondition+t.Key, t.Value)
	}
}

// may asks the store's own judge what else of a found object the caller may see.
func (c *call) may(action string, found *op.Reply, key, versionID string) bool {
	return c.h.judge.Allows(access.Query{
		Caller: &c.caller, Action: action, Bucket: found.Bucket, Key: key, VersionID: versionID, Object: found.Object, Now: c.start,
	})
}

func (c *call) mayReadTags(found *op.Reply, key, versionID string) bool {
	if versionID != "" {
		return c.may("s3:GetObjectVersionTagging", found, key, versionID)
	}
	return c.may("s3:GetObjectTagging", found, key, "")
}
