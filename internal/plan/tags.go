// Package plan decides what a deploy does. It is pure: it takes what was built, rendered and
// found live, and returns tags, causes, changes, the steps that apply them (steps.go), and what is pruned and kept.
package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Running finds the version of an image that the live objects run. If none runs it, as when a Job has
// deleted itself, Running returns the current release's version.
func Running(name string, history release.History, live manifest.Set) (release.Image, bool) {
	// A live hook may be from any earlier release.
	inUse := imageRefs(slices.DeleteFunc(slices.Collect(maps.Values(live)), manifest.IsHelmHook))
	record := history.Newest(func(r *release.Record) bool {
		image, ok := r.Image(name)
		return ok && inUse[image.Ref]
	})
	if record == nil {
		record = history.Current()
	}
	if record == nil {
		return release.Image{}, false
	}
	return record.Image(name)
}

// Tags lists an image's candidate tags, best first; the first free one is used.
// running is the zero Image when nothing runs.
func Tags(image, running release.Image, commit string) []string {
	if image.Pulled != nil {
		return pulledTags(image, running)
	}
	var tags []string
	justCommitted := running.Dirty && !image.Dirty
	if SameContent(image, running) && !justCommitted && running.Pulled == nil {
		tags = append(tags, running.Tag)
	}
	if image.Dirty {
		return append(tags, DirtyTag(commit, contentOf(image)))
	}
	if !image.Supervised { // the plain tag is left for the image that `up` builds
		tags = append(tags, commit)
	}
	return append(tags, commit+"-"+contentOf(image).Encoded()[:8])
}

// pulledTags add the image's ID to the tag that it has upstream. That tag itself would not do: upstream moves it, and
// a node may have it for other content, or from a pull of the kubelet's that shipit may neither pin nor remove.
func pulledTags(image, running release.Image) (tags []string) {
	if SameContent(image, running) && running.Pulled != nil && running.Pulled.Ref == image.Pulled.Ref {
		tags = append(tags, running.Tag)
	}
	upstream := "pulled" // the manifests name only a digest
	if ref, err := reference.Parse(image.Pulled.Ref); err == nil {
		if tagged, ok := ref.(reference.Tagged); ok {
			upstream = tagged.Tag()
		}
	}
	const room = 128 - len("-") - 16 // a tag has at most 128 characters
	prefix, id := upstream[:min(len(upstream), room)]+"-", contentOf(image).Encoded()
	return append(tags, prefix+id[:8], prefix+id[:16])
}

// DirtyTag is the tag of uncommitted content.
func DirtyTag(commit string, content digest.Digest) string {
	return commit + "-dirty-" + content.Encoded()[:8]
}

// IsDirtyTag reports whether a tag came from DirtyTag.
func IsDirtyTag(tag string) bool { return strings.Contains(tag, "-dirty-") }

// Taken reports whether a kept release has the tag for other content.
func Taken(tag string, image release.Image, history release.History) bool {
	return history.Newest(func(r *release.Record) bool {
		other, ok := r.Image(image.Name)
		return ok && r.Parts > 0 && other.Tag == tag && !SameContent(image, other)
	}) != nil
}

// SameContent reports whether two images have a platform in common, and agree on all such platforms.
// An image therefore keeps its tag when a node of another CPU joins or leaves.
func SameContent(a, b release.Image) bool {
	shared := false
	for platform, variant := range a.Variants {
		if other, both := b.Variants[platform]; both {
			if other.ID != variant.ID {
				return false
			}
			shared = true
		}
	}
	return shared
}

// Covers reports whether an image has every one of the platforms.
func Covers(image release.Image, platforms []string) bool {
	return len(image.Variants) > 0 && !slices.ContainsFunc(platforms, func(platform string) bool {
		_, ok := image.Variants[platform]
		return !ok
	})
}

func contentOf(image release.Image) digest.Digest {
	var ids []string
	for _, platform := range slices.Sorted(maps.Keys(image.Variants)) {
		ids = append(ids, image.Variants[platform].ID.String())
	}
	if len(ids) == 1 {
		return digest.Digest(ids[0])
	}
	return digest.FromString(strings.Join(ids, " "))
}
