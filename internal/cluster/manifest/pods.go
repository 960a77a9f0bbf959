package manifest

import (
	"bytes"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TemplateStampAnnotation identifies the manifest that a pod was created from, for the kinds that have no
// revisions. It is on a bare Pod, and on the pod template of a ReplicaSet or ReplicationController.
const TemplateStampAnnotation = "shipit-k8s.github.io/template"

// ImageEditor names the field manager, such as kubectl-set, that has set one of the object's images since
// shipit or a controller wrote it. It is "" if there is none. An admission webhook's change gives "" too, since
// webhooks own no fields.
func ImageEditor(o metav1.Object) string {
	for _, entry := range o.GetManagedFields() {
		if entry.FieldsV1 == nil {
			continue
		}
		// A controller's name differs among distributions, but only a pod's creator sets its generateName or owner.
		fields := entry.FieldsV1.GetRawBytes()
		creator := entry.Manager == FieldManager || bytes.Contains(fields, []byte(`"f:generateName"`)) || bytes.Contains(fields, []byte(`"f:ownerReferences"`))
		if !creator && entry.Subresource == "" && bytes.Contains(fields, []byte(`"f:image"`)) {
			return entry.Manager
		}
	}
	return ""
}

// ContainerImages maps the name of each container of a workload to its image. It is nil for other objects.
func ContainerImages(o *Object) map[string]string {
	template := Template(o)
	if template == nil {
		return nil
	}
	images := map[string]string{}
	for _, container := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
		images[container.Name] = container.Image
	}
	return images
}
