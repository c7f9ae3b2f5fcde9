package change

import (
	"cmp"
	"slices"
)

// Setting returns the bucket's setting of one kind. It is nil if that was never
// set, so read it through its getters.
func (b *Bucket) Setting(kind Setting_Kind) *Setting {
	for _, s := range b.GetSettings() {
		if s.Kind == kind {
			return s
		}
	}
	return nil
}

// With returns a copy of the bucket in which settings replace those of their kinds.
func (b *Bucket) With(settings ...*Setting) *Bucket {
	c := &Bucket{Name: b.Name, Stamp: b.Stamp, Removed: b.Removed, Owner: b.Owner, Created: b.Created, Cleared: b.Cleared, Settings: slices.Clone(b.Settings)}
	c.unknownFields = b.unknownFields
	for _, s := range settings {
		i, found := slices.BinarySearchFunc(c.Settings, s.Kind, func(x *Setting, k Setting_Kind) int { return cmp.Compare(x.Kind, k) })
		if found {
			c.Settings[i] = s
		} else {
			c.Settings = slices.Insert(c.Settings, i, s)
		}
	}
	return c
}

// Versioning returns the bucket's versioning state. Object lock implies that it
// is enabled, even if another site suspended it at the same moment.
func (b *Bucket) Versioning() Versioning {
	if b.ObjectLock() != nil {
		return Versioning_ENABLED
	}
	return b.Setting(Setting_VERSIONING).GetVersioning()
}

// Ownership returns the bucket's object ownership.
func (b *Bucket) Ownership() Ownership { return b.Setting(Setting_OWNERSHIP).GetOwnership() }

// ObjectLock returns the lock configuration, or nil if locking is not enabled.
func (b *Bucket) ObjectLock() *ObjectLock { return b.Setting(Setting_OBJECT_LOCK).GetObjectLock() }

// PublicAccessBlock returns the public access block, or nil.
func (b *Bucket) PublicAccessBlock() *PublicAccessBlock {
	return b.Setting(Setting_PUBLIC_ACCESS_BLOCK).GetPublicAccessBlock()
}

// Grants returns the bucket's grants, the default one included.
func (b *Bucket) Grants() []*Grant { return grantsOf(b.Setting(Setting_ACL).GetAcl(), b.Owner) }
