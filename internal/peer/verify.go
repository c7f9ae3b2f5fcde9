package peer

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tarn-store/tarn/client"
)

// verifier compares this site with a peer.
type verifier struct {
	*Service
	other  *remote
	result client.Verification
	total  int64
	report func(client.Progress)
	found  func(client.Difference) error
}

// Verify compares the records of what a peer covers, and gives found each that
// differs. Only digests travel, and only those of whole ranges where all agrees.
// It is no snapshot: a change that is on its way shows as a difference.
func (s *Service) Verify(ctx context.Context, name string, report func(client.Progress), found func(client.Difference) error) (client.Verification, error) {
	d, err := s.definition(ctx, name)
	if err != nil {
		return client.Verification{}, err
	}
	v := &verifier{Service: s, other: s.remote(d), report: report, found: found}
	err = v.run(ctx, catalogRequest{d.filter, d.System})
	return v.result, err
}

func (v *verifier) run(ctx context.Context, q catalogRequest) error {
	hello, err := ask[greeting](ctx, v.other, callHello, none{})
	if err != nil {
		return err
	}
	there, err := ask[catalog](ctx, v.other, callCatalog, q)
	if err != nil {
		return err
	}
	here, err := v.serveCatalog(ctx, Call{}, q)
	if err != nil {
		return err
	}
	if hello.SendsBack == "" {
		// A site that only receives may have buckets and keys of its own.
		maps.DeleteFunc(there.Buckets, func(name string, _ digest) bool {
			return here.Buckets[name] == nil && !slices.Contains(here.removedBuckets, name)
		})
		maps.DeleteFunc(there.Keys, func(name string, _ digest) bool {
			return here.Keys[name] == nil && !slices.Contains(here.removedKeys, name)
		})
	}
	v.total = here.versions
	for _, name := range namesOf(here.Keys, there.Keys) {
		if err := v.judge(client.Difference{AccessKey: name}, here.Keys[name], there.Keys[name]); err != nil {
			return err
		}
	}
	for _, name := range namesOf(here.Buckets, there.Buckets) {
		v.result.Buckets++
		if err := v.judge(client.Difference{Bucket: name}, here.Buckets[name], there.Buckets[name]); err != nil {
			return err
		}
		if err := v.compareBucket(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func namesOf(a, b map[string]digest) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(names)
	return slices.Compact(names)
}

// judge reports a record whose digests differ. One that is absent has none.
func (v *verifier) judge(d client.Difference, here, there digest) error {
	switch {
	case slices.Equal(here, there):
		return nil
	case there == nil:
		d.Kind = client.OnlyHere
	case here == nil:
		d.Kind = client.OnlyThere
	default:
		d.Kind = client.Differs
	}
	v.result.Differences++
	return v.found(d)
}

func (v *verifier) compareBucket(ctx context.Context, bucket string) error {
	for r := (keyRange{Bucket: bucket}); ; r = (keyRange{Bucket: bucket, After: *r.Through}) {
		here, err := v.list(ctx, r)
		if err != nil {
			return err
		}
		if r.Digest = here.digest(); here.Cut {
			r.Through = &here.Versions[len(here.Versions)-1].position
		}
		there, err := ask[listing](ctx, v.other, callCompare, r)
		if err != nil {
			return err
		}
		if n := len(there.Versions); there.Cut && (n == 0 || there.Versions[n-1].compare(r.After) <= 0) {
			return fmt.Errorf("the peer's listing of %s does not move on", bucket)
		} else if there.Cut {
			r.Through = &there.Versions[n-1].position
		}
		mine := here.through(r.Through)
		if !there.Same {
			if err := v.compareVersions(bucket, mine, there.Versions); err != nil {
				return err
			}
		}
		v.result.Versions += int64(len(mine))
		v.report(client.Progress{Stage: "comparing", Done: v.result.Versions, Total: max(v.total, v.result.Versions), Unit: "versions"})
		if r.Through == nil {
			return nil
		}
	}
}

func (v *verifier) compareVersions(bucket string, here, there []versionSum) error {
	name := func(s versionSum) client.Difference {
		return client.Difference{Bucket: bucket, Key: s.Key, VersionID: s.VersionID}
	}
	unmatched := map[client.Difference]digest{}
	for _, s := range there {
		unmatched[name(s)] = s.Digest
	}
	for _, s := range here {
		if err := v.judge(name(s), s.Digest, unmatched[name(s)]); err != nil {
			return err
		}
		delete(unmatched, name(s))
	}
	for _, s := range there {
		if err := v.judge(name(s), nil, unmatched[name(s)]); err != nil {
			return err
		}
	}
	return nil
}
