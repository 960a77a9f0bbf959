package manifest

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
)

// ImageUse is one field named image, or the reference of an image volume.
type ImageUse struct {
	Ref string

	holder map[string]any
	field  string         // the key in holder
	pod    map[string]any // the pod spec around it, if there is one
	path   []string
}

const volumeReference = "reference"

// Images finds every image field at any depth, since custom resources keep them anywhere.
func Images(o *Object) []ImageUse {
	if o == nil || KeyOf(o).Is(ConfigMap, Secret, CRD) {
		return nil
	}
	var uses []ImageUse
	var walk func(value any, pod map[string]any, path []string)
	walk = func(value any, pod map[string]any, path []string) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				walk(item, pod, path)
			}
		case map[string]any:
			if _, ok := value["containers"].([]any); ok {
				pod = value
			}
			if ref, ok := value["image"].(string); ok {
				uses = append(uses, ImageUse{ref, value, "image", pod, slices.Clone(path)})
			}
			if ref, ok := value[volumeReference].(string); ok && len(path) > 0 && path[len(path)-1] == "image" {
				uses = append(uses, ImageUse{ref, value, volumeReference, pod, slices.Clone(path)})
			}
			for name, field := range value {
				if len(path) > 0 || (name != "status" && name != "metadata") {
					walk(field, pod, append(path, name))
				}
			}
		}
	}
	walk(o.Object, nil, nil)
	return uses
}

// PodImages lists the images that a pod runs or mounts.
func PodImages(spec *corev1.PodSpec) (refs []string) {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		refs = append(refs, container.Image)
	}
	for _, volume := range spec.Volumes {
		if volume.Image != nil {
			refs = append(refs, volume.Image.Reference)
		}
	}
	return refs
}

// Runs reports whether the object names one of the images in refs.
func Runs(o *Object, refs []string) bool {
	return slices.ContainsFunc(Images(o), func(use ImageUse) bool { return slices.Contains(refs, use.Ref) })
}

// ReplaceImage changes each field that names one image to name another.
func ReplaceImage(o *Object, from, to string) {
	for _, use := range Images(o) {
		if use.Ref == from {
			use.holder[use.field] = to
		}
	}
}

// Name is the name of the image's container or, if there is none, the path of its field.
func (u ImageUse) Name() string {
	if name, ok := u.holder["name"].(string); ok {
		return name
	}
	return strings.Join(u.path, ".")
}

// IsVolume reports whether the image is mounted, and not run.
func (u ImageUse) IsVolume() bool { return u.field == volumeReference }

// PodSpec is the pod that will run the image, or nil when that is up to some controller.
func (u ImageUse) PodSpec() *corev1.PodSpec {
	var spec corev1.PodSpec
	if u.pod == nil || runtime.DefaultUnstructuredConverter.FromUnstructured(u.pod, &spec) != nil {
		return nil
	}
	return &spec
}

// ForbidPulls sets imagePullPolicy: Never on the images in refs, unless the manifest says IfNotPresent.
// A mirrored image always gets IfNotPresent. A custom resource gets the field only where its schema is sure to have it.
func ForbidPulls(o *Object, refs []string) {
	for _, use := range Images(o) {
		policyField := "imagePullPolicy"
		if use.field == volumeReference {
			policyField = "pullPolicy"
		}
		policy, present := use.holder[policyField]
		if !slices.Contains(refs, use.Ref) || policy == string(corev1.PullIfNotPresent) {
			continue
		}
		wanted := corev1.PullNever
		if mirrorname.Is(use.Ref) {
			wanted = corev1.PullIfNotPresent
		}
		if present || use.inPodSpec(KeyOf(o)) {
			use.holder[policyField] = string(wanted)
		}
	}
}

// inPodSpec reports whether the field is in a container or an image volume of a real pod spec.
func (u ImageUse) inPodSpec(key Key) bool {
	path, lists := u.path, []string{"containers", "initContainers"}
	if u.field == volumeReference {
		path, lists = path[:len(path)-1], []string{"volumes"}
	}
	n := len(path)
	if n < 2 || !slices.Contains(lists, path[n-1]) || path[n-2] != "spec" {
		return false
	}
	return key.Is(Pod) || (n >= 3 && path[n-3] == "template")
}
