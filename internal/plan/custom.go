package plan

import (
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// IsCustomResource is IsCustom without CRDs and APIServices, which no operator serves.
func IsCustomResource(key manifest.Key) bool {
	return IsCustom(key) && !key.Is(manifest.CRD) && key.Group != "apiregistration.k8s.io"
}

// MayMakeConfig reports whether the object is a custom resource whose operator may make a Secret or ConfigMap.
func MayMakeConfig(key manifest.Key) bool { return IsCustomResource(key) && mayMakeObjects(key) }

// HasMaker reports whether one of the objects is a custom resource that plainly makes the missing one.
func HasMaker(missing manifest.Key, objects []*manifest.Object) bool {
	resources := slices.DeleteFunc(slices.Clone(objects), func(o *manifest.Object) bool { return !IsCustomResource(manifest.KeyOf(o)) })
	return len(newGraph(resources, nil).makersOf(missing)) > 0
}

// ChangedResources marks the custom resources that have changed since the last healthy release, in this
// plan or in a deploy that did not succeed. So repeating a failed deploy waits for them again.
func (p Plan) ChangedResources() map[manifest.Key]bool {
	earlier, complete := p.sinceHealthy()
	keys := map[manifest.Key]bool{}
	for _, c := range p.Changes {
		if IsCustomResource(c.Key) && (c.Action != Keep || earlier[c.Key] || !complete) {
			keys[c.Key] = true
		}
	}
	return keys
}

// sinceHealthy marks what has changed after the last healthy release. complete is false if the records do not go back to one.
func (p Plan) sinceHealthy() (earlier map[manifest.Key]bool, complete bool) {
	earlier, next := map[manifest.Key]bool{}, p.Facts.History.Next()
	for _, record := range slices.Backward(p.Facts.History) {
		next--
		if record.Number != next {
			break // A record is gone, and its release may have changed any resource.
		}
		complete = record.Status == release.Healthy
		if complete {
			break
		}
		for _, change := range record.Changes {
			earlier[change.Key] = true
		}
	}
	return earlier, complete
}
