package manifest

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// HelmHookAnnotation lists the events for which Helm creates an object.
const HelmHookAnnotation = "helm.sh/hook"

// IsHelmHook reports whether Helm would keep the object out of the release's ordinary objects.
func IsHelmHook(o *Object) bool {
	_, found, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "annotations", HelmHookAnnotation)
	return found
}

// HelmHookName is the object's name. A hook with only a generateName gets a fixed one, so that it can be found again and removed.
func HelmHookName(o *Object) string {
	if o.GetName() == "" && o.GetGenerateName() != "" && IsHelmHook(o) {
		return o.GetGenerateName() + "hook"
	}
	return o.GetName()
}

// HelmReleases has the name of the chart's release for each object, as helm rendered it.
type HelmReleases map[Key]string

// Add notes an object's release. A kustomization may change the namespace, so the release is also noted under the
// key without one, unless two releases have that key.
func (r HelmReleases) Add(key Key, release string) {
	anywhere := key
	anywhere.Namespace = ""
	if other, taken := r[anywhere]; taken && other != release {
		r[anywhere] = ""
	} else {
		r[anywhere] = release
	}
	r[key] = release
}

// Of returns an object's release, or "" if the object comes from no chart or a kustomization has renamed it.
func (r HelmReleases) Of(o *Object) string {
	key := KeyOf(o)
	if release := r[key]; release != "" {
		return release
	}
	key.Namespace = ""
	return r[key]
}
