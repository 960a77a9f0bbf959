package podstream

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// DefaultContainer is kubectl's annotation for the container that a command means when it names none.
const DefaultContainer = "kubectl.kubernetes.io/default-container"

// ChooseContainer finds the wanted container. With "" it takes the default one, or else the first.
// The error has no subject: the caller puts the pod or workload in front of it.
func ChooseContainer(containers []corev1.Container, annotations map[string]string, wanted string) (corev1.Container, error) {
	var names []string
	for _, container := range containers {
		names = append(names, container.Name)
	}
	if i := slices.Index(names, cmp.Or(wanted, annotations[DefaultContainer])); i >= 0 {
		return containers[i], nil
	}
	if wanted == "" && len(containers) > 0 {
		return containers[0], nil
	}
	return corev1.Container{}, fmt.Errorf("has no container %q\n  it has: %s", wanted, strings.Join(names, ", "))
}
