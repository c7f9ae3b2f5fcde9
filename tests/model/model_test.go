// Package model runs random S3 histories against a node and against a model
// small enough to be plainly right, and compares replies, listings and events.
package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

type version struct {
	id, content, tag string
	marker           bool
}

// bucket is the model: each key's versions, newest first.
type bucket struct {
	// versioning is "", "Enabled" or "Suspended".
	versioning string
	keys       map[string][]version
	events     []string
}

func (b *bucket) announce(name, key string) { b.events = append(b.events, name+" "+key) }

func (b *bucket) find(key, id string) int {
	return slices.IndexFunc(b.keys[key], func(v version) bool { return id == "" || v.id == id })
}

func (b *bucket) visible(key string) (version, bool) {
	if all := b.keys[key]; len(all) > 0 && !all[0].marker {
		return all[0], true
	}
	return version{}, false
}

func (b *bucket) drop(key, id string) bool {
	i := b.find(key, id)
	if i >= 0 {
		if b.keys[key] = slices.Delete(b.keys[key], i, i+1); len(b.keys[key]) == 0 {
			delete(b.keys, key)
		}
	}
	return i >= 0
}

// add takes the id that the server chose, which counts only with versioning enabled.
func (b *bucket) add(key string, v version, event string) {
	if b.versioning != "Enabled" {
		v.id = "null"
		b.drop(key, v.id)
	}
	b.keys[key] = slices.Insert(b.keys[key], 0, v)
	b.announce(event, key)
}

func (b *bucket) delete(key, id, markerID string) {
	if id == "" && b.versioning != "" {
		b.add(key, version{id: markerID, marker: true}, "ObjectRemoved:DeleteMarkerCreated")
	} else if b.drop(key, cmp.Or(id, "null")) {
		b.announce("ObjectRemoved:Delete", key)
	}
}

// get returns a version, or S3's error code.
func (b *bucket) get(key, id string) (version, string) {
	switch i := b.find(key, id); {
	case i >= 0 && !b.keys[key][i].marker:
		return b.keys[key][i], ""
	case id == "":
		return version{}, "NoSuchKey"
	case i < 0:
		return version{}, "NoSuchVersion"
	default:
		return version{}, "MethodNotAllowed"
	}
}

func line(key, id string, latest, marker bool, size int64) string {
	return fmt.Sprintf("%q %s latest=%t marker=%t size=%d", key, id, latest, marker, size)
}

// list returns a line for each entry and common prefix.
func (b *bucket) list(prefix, delimiter string, versions bool) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(b.keys)) {
		rest, under := strings.CutPrefix(key, prefix)
		latest, visible := b.visible(key)
		switch folder, _, rolled := strings.Cut(rest, delimiter); {
		case !under || !versions && !visible:
		case rolled && delimiter != "":
			lines = append(lines, "prefix "+prefix+folder+delimiter)
		case !versions:
			lines = append(lines, line(key, "", true, false, int64(len(latest.content))))
		default:
			for i, v := range b.keys[key] {
				lines = append(lines, line(key, v.id, i == 0, v.marker, int64(len(v.content))))
			}
		}
	}
	return slices.Compact(lines)
}
