package plan

import (
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// EarlierImages lists the imported images of the history that the current release does not have.
func EarlierImages(history release.History) (images []release.Image) {
	seen := map[string]bool{}
	if current := history.Current(); current != nil {
		for _, image := range current.Images {
			seen[image.Ref] = true
		}
	}
	for _, record := range slices.Backward(history) {
		for _, image := range record.Images {
			if !image.Pushed && !seen[image.Ref] {
				images, seen[image.Ref] = append(images, image), true
			}
		}
	}
	return images
}

// UsedBy returns those of the images that the objects name.
func UsedBy(objects []*manifest.Object, images []release.Image) []release.Image {
	named := imageRefs(objects)
	return slices.DeleteFunc(slices.Clone(images), func(image release.Image) bool { return !named[image.Ref] })
}

func imageRefs(objects []*manifest.Object) map[string]bool {
	refs := map[string]bool{}
	for _, object := range objects {
		for _, use := range manifest.Images(object) {
			refs[use.Ref] = true
		}
	}
	return refs
}

// KeptWith returns the releases of Kept. For each image in use that none of those has, it adds the newest release
// that has the image.
func KeptWith(history release.History, keep int, inUse []release.Image) release.History {
	kept := Kept(history, keep)
	for _, image := range inUse {
		hasIt := func(r *release.Record) bool {
			other, _ := r.Image(image.Name)
			return other.Ref == image.Ref
		}
		if kept.Newest(hasIt) == nil {
			kept = append(kept, history.Newest(hasIt))
		}
	}
	return slices.DeleteFunc(slices.Clone(history), func(r *release.Record) bool { return !slices.Contains(kept, r) })
}
