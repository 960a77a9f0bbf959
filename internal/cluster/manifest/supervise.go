package manifest

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

// ReplacesPods reports whether an object is a workload that makes a new pod for each one that is deleted.
// Only such a workload's pods can be synced.
func ReplacesPods(o *Object) bool {
	key := KeyOf(o)
	return key.RunsPods() && !key.Is(Pod, Job, CronJob) && PodSelector(o) != nil
}

// Supervise makes the lasting containers that run one of refs start their program through the image's supervisor.
// They lose their liveness probe, which would end a container whose program waits for the next save.
func Supervise(o *Object, refs []string) {
	if len(refs) == 0 || !ReplacesPods(o) {
		return
	}
	for _, use := range Images(o) {
		list, container := use.path[len(use.path)-1], use.holder
		isSidecar := list == "initContainers" && container["restartPolicy"] == string(corev1.ContainerRestartPolicyAlways)
		if !slices.Contains(refs, use.Ref) || list != "containers" && !isSidecar {
			continue
		}
		mode := protocol.RunImage
		command, isList := container["command"].([]any)
		if len(command) > 0 {
			mode = protocol.RunCommand
		} else if !isList && container["command"] != nil {
			continue // the API server names the mistake
		}
		container["command"] = append([]any{protocol.Path, mode}, command...)
		delete(container, "livenessProbe")
	}
}

// IsSupervised reports whether Supervise has changed a container.
func IsSupervised(container corev1.Container) bool {
	return len(container.Command) > 0 && container.Command[0] == protocol.Path
}

// SupervisedImages returns the image of each container that Supervise has changed in a workload.
func SupervisedImages(o *Object) (refs []string) {
	if template := Template(o); template != nil {
		for _, container := range slices.Concat(template.Spec.Containers, template.Spec.InitContainers) {
			if IsSupervised(container) {
				refs = append(refs, container.Image)
			}
		}
	}
	return refs
}
