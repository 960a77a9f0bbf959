package ship

import (
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/build"
)

// caches says which of an image's RUN steps may get a compiler cache.
func (b *Builder) caches(in *Inputs) build.Caches {
	switch {
	case in.image.NoBuildCache:
		return build.NoCaches
	case b.opts.Dev && !b.isBase(in.Spec.Name):
		return build.CachesInAllStages
	case !in.certain():
		// Such an image is built at every deploy, and stays the same only as long as BuildKit runs no step again.
		// A mount would make it run them, and so roll the pods of a release that was built without one.
		return build.NoCaches
	}
	return build.CachesInBuildStages
}

// isBase reports whether another image is built on this one, and may thus need any of its files.
func (b *Builder) isBase(name string) bool {
	for _, image := range b.tree.Project.Config.Images {
		if slices.Contains(slices.Collect(maps.Values(image.ImageContexts)), name) {
			return true
		}
	}
	return false
}
