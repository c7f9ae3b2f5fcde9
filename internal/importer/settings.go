package importer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tarn-store/tarn/internal/access"
	"github.com/tarn-store/tarn/internal/change"
	"github.com/tarn-store/tarn/internal/op"
	"github.com/tarn-store/tarn/internal/policy"
	"github.com/tarn-store/tarn/internal/refusal"
	"github.com/tarn-store/tarn/internal/s3api/limit"
	"github.com/tarn-store/tarn/internal/s3api/s3xml"
)

// setting is one that can be carried. Its name is S3's query parameter.
type setting struct {
	name  string
	kind  change.Setting_Kind
	parse func(b *bucket, data []byte, into *change.Setting) error
}

// earlySettings are set before any object, each before those that could refuse it.
func earlySettings() []setting {
	return []setting{
		{"object-lock", change.Setting_OBJECT_LOCK, func(_ *bucket, data []byte, s *change.Setting) (err error) {
			s.ObjectLock, err = s3xml.ParseObjectLock(data)
			return err
		}},
		{"policy", change.Setting_POLICY, func(_ *bucket, data []byte, s *change.Setting) error {
			s.Policy = data
			return nil
		}},
		{"acl", change.Setting_ACL, (*bucket).parseACL},
		{"publicAccessBlock", change.Setting_PUBLIC_ACCESS_BLOCK, func(_ *bucket, data []byte, s *change.Setting) (err error) {
			s.PublicAccessBlock, err = s3xml.ParsePublicAccessBlock(data)
			return err
		}},
		{"ownershipControls", change.Setting_OWNERSHIP, func(_ *bucket, data []byte, s *change.Setting) (err error) {
			s.Ownership, err = s3xml.ParseOwnership(data)
			return err
		}},
		{"tagging", change.Setting_TAGS, func(_ *bucket, data []byte, s *change.Setting) (err error) {
			s.Tags, err = s3xml.ParseTagging(data, limit.BucketTags)
			return err
		}},
		{"cors", change.Setting_CORS, func(_ *bucket, data []byte, s *change.Setting) (err error) {
			s.Cors, err = s3xml.ParseCORS(data)
			return err
		}},
	}
}

func lifecycleSetting() setting {
	return setting{"lifecycle", change.Setting_LIFECYCLE, (*bucket).parseLifecycle}
}

// parseACL also learns whether ACLs are worth asking for: MinIO answers every
// such request with the same one, which has no owner.
func (b *bucket) parseACL(data []byte, s *change.Setting) error {
	var doc struct{ Owner struct{ ID string } }
	if b.noACLs = xml.Unmarshal(data, &doc) == nil && doc.Owner.ID == ""; b.noACLs {
		return nil
	}
	grants, err := b.groupGrants(version{}, data)
	if len(grants) > 0 {
		s.Acl = &change.ACL{Grants: aclOf(b.record.Owner, grants).Grants}
	}
	return err
}

// parseLifecycle takes each rule alone, so that one transition does not cost the rest.
func (b *bucket) parseLifecycle(data []byte, s *change.Setting) error {
	var doc struct {
		Rule []struct {
			ID  string
			XML string `xml:",innerxml"`
		}
	}
	if err := xml.Unmarshal(data, &doc); err != nil {
		return err
	}
	for i, rule := range doc.Rule[:min(len(doc.Rule), limit.LifecycleRules)] {
		parsed, err := s3xml.ParseLifecycle([]byte("<LifecycleConfiguration><Rule>" + rule.XML + "</Rule></LifecycleConfiguration>"))
		if err != nil {
			b.warn("the lifecycle rule %.255q was not carried: %v", rule.ID, err)
			continue
		}
		if rule.ID == "" {
			parsed[0].Id = fmt.Sprint("rule-", i+1)
		}
		s.Lifecycle = append(s.Lifecycle, parsed...)
	}
	return nil
}

// prepare makes the bucket here, with its settings.
func (b *bucket) prepare(ctx context.Context) error {
	data, err := b.fetchSetting(ctx, "versioning")
	if err != nil {
		return fmt.Errorf("reading its versioning: %w", err)
	}
	var versioning struct {
		Status           string
		ExcludedPrefixes []struct{ Prefix string }
		ExcludeFolders   bool
	}
	if data != nil {
		if err := xml.Unmarshal(data, &versioning); err != nil {
			return fmt.Errorf("reading its versioning: %w", err)
		}
	}
	state := map[string]change.Versioning{"Enabled": change.Versioning_ENABLED, "Suspended": change.Versioning_SUSPENDED}[versioning.Status]
	b.versioned = state != change.Versioning_UNVERSIONED
	// Nothing is made for a bucket that is not there, or cannot be read.
	if _, err := b.listPage(ctx, url.Values{"max-keys": {"1"}}); err != nil {
		return err
	}

	reply, err := b.here.do(ctx, &op.Request{Op: &op.Request_HeadBucket{HeadBucket: &op.HeadBucket{}}})
	if refusal.CodeOf(err) == refusal.NoSuchBucket {
		reply, err = b.here.once(ctx, &op.Request{Op: &op.Request_MakeBucket{MakeBucket: &op.MakeBucket{}}})
	}
	if err != nil {
		return err
	}
	if b.record = reply.Bucket; b.versioned && b.record.Versioning() != state {
		if err := b.configure(ctx, &change.Setting{Kind: change.Setting_VERSIONING, Versioning: state}); err != nil {
			return err
		}
	}
	if len(versioning.ExcludedPrefixes) > 0 || versioning.ExcludeFolders {
		b.warn("its exclusions from versioning were not carried: every key is versioned here")
	}
	if err := b.carry(ctx, earlySettings()...); err != nil {
		return err
	}
	if b.unguarded && access.IsPublic(b.record) {
		b.fail(version{}, errors.New("a policy or ACL that it already had here makes it public, without the source's restrictions: correct or delete that"))
	}
	for _, name := range []string{"notification", "replication", "encryption", "website", "logging"} {
		if data, err := b.fetchSetting(ctx, name); err != nil {
			b.warn("its %s setting could not be read: %v", name, err)
		} else if data != nil {
			b.warn("its %s setting was not carried", name)
		}
	}
	return nil
}

// fetchSetting returns nil for a setting that is unset, or unknown to the source.
func (b *bucket) fetchSetting(ctx context.Context, name string) ([]byte, error) {
	data, err := b.src.document(ctx, request{bucket: b.name, query: url.Values{name: {""}}})
	if unsupported(err) || statusOf(err) == http.StatusNotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var doc struct {
		XMLName  xml.Name
		Children []struct{} `xml:",any"`
	}
	// A store that does not know the parameter may list the bucket.
	isXML := bytes.HasPrefix(bytes.TrimSpace(data), []byte("<")) && xml.Unmarshal(data, &doc) == nil
	if len(data) == 0 || isXML && (len(doc.Children) == 0 || doc.XMLName.Local == "ListBucketResult") {
		return nil, nil
	}
	return data, nil
}

func unsupported(err error) bool {
	return slices.Contains([]int{http.StatusMethodNotAllowed, http.StatusNotImplemented}, statusOf(err))
}

// reading is a setting as the source has it, or why that is not known.
type reading struct {
	setting
	want *change.Setting
	err  error
}

// guards reports whether the setting can take away what a public grant gives.
func (s setting) guards() bool {
	return s.kind == change.Setting_POLICY || s.kind == change.Setting_PUBLIC_ACCESS_BLOCK
}

// carry returns an error only for a fault. A setting that is refused, there or
// here, is a warning. All are read before any is set, since one that cannot be
// read may have restricted the others.
func (b *bucket) carry(ctx context.Context, settings ...setting) error {
	var readings []reading
	for _, s := range settings {
		want := &change.Setting{Kind: s.kind}
		data, err := b.fetchSetting(ctx, s.name)
		if data != nil {
			err = s.parse(b, data, want)
		}
		if isPassing(err) || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		b.unguarded = b.unguarded || err != nil && s.guards()
		readings = append(readings, reading{s, want, err})
	}
	for _, r := range readings {
		if err := b.apply(ctx, r); isPassing(err) || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		} else if err != nil {
			b.warn("its %s setting was not carried: %v", r.name, err)
			b.unguarded = b.unguarded || r.guards()
		}
	}
	return nil
}

// apply returns why a setting was not carried, if it was not.
func (b *bucket) apply(ctx context.Context, r reading) error {
	if r.err != nil {
		return r.err
	}
	if len(r.want.Policy) > 0 {
		if err := b.vetPolicy(r.want.Policy); err != nil {
			return err
		}
	}
	withheld := b.unguarded && r.want.Acl != nil
	if withheld {
		b.warn("its public ACL was not carried, since its policy or public access block was not")
		r.want.Acl = nil
	}
	have := &change.Setting{Kind: r.kind}
	if old := b.record.Setting(r.kind); old != nil {
		have = old.CloneVT()
		if have.Stamp = nil; have.Acl != nil {
			have.Acl.Stamp = nil
		}
	}
	switch {
	case proto.Equal(r.want, have):
	case proto.Equal(r.want, &change.Setting{Kind: r.kind}) && !b.options.Delete && !withheld:
		b.warn("it has a %s setting here and none at the source; --delete would remove it", r.name)
	default:
		return b.configure(ctx, r.want)
	}
	return nil
}

// vetPolicy looks for what a policy may allow here that it did not at the source.
func (b *bucket) vetPolicy(document []byte) error {
	p, err := policy.ParseBucket(document, b.name)
	if err != nil {
		return err
	}
	if b.unguarded && p.IsPublic() {
		return errors.New("it is public, and the public access block that may restrict it is not known")
	}
	if names := p.Accounts(); len(names) > 0 {
		b.warn("its policy names %.300s: here that is whichever account has the name, now or later", strings.Join(names, ", "))
	}
	return nil
}

func (b *bucket) configure(ctx context.Context, s *change.Setting) error {
	c := &op.Configure{Setting: s}
	if s.Acl != nil {
		c.Acl = &op.ACLSpec{Grants: s.Acl.Grants}
	}
	reply, err := b.here.do(ctx, &op.Request{Op: &op.Request_Configure{Configure: c}})
	if err == nil {
		b.record = reply.Bucket
	}
	return err
}

// groupGrants returns the grants of an ACL that mean the same here. The source's
// accounts do not, and one of their names may be somebody else's.
func (b *bucket) groupGrants(v version, data []byte) (grants []*change.Grant, err error) {
	spec, err := s3xml.ParseACL(data)
	if err != nil {
		return nil, err
	}
	for _, g := range spec.Grants {
		if g.Group != change.Grant_NO_GROUP {
			grants = append(grants, g)
		} else if g.Account != spec.Owner {
			b.warnOnce(v, "its grants to other accounts were not carried")
		}
	}
	return grants, nil
}

func aclOf(owner string, grants []*change.Grant) *op.ACLSpec {
	return &op.ACLSpec{Grants: append([]*change.Grant{{Permission: change.Grant_FULL_CONTROL, Account: owner}}, grants...)}
}
