package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

func isSupervised(live *manifest.Object) bool {
	return manifest.ReplacesPods(live) && len(manifest.SupervisedImages(live)) > 0
}

// endedProgram describes a program of the workload that has ended under the supervisor of `dev`, or returns "".
// Its container runs on and counts as ready, so only the log tells.
func endedProgram(ctx context.Context, core coreclient.PodsGetter, workload *manifest.Object) (string, error) {
	if !isSupervised(workload) {
		return "", nil
	}
	client := core.Pods(workload.GetNamespace())
	pods, err := client.List(ctx, metav1.ListOptions{LabelSelector: manifest.PodSelector(workload).String()})
	if err != nil {
		return "", err
	}
	for _, pod := range pods.Items {
		for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			if !podstream.Ready(&pod) || pod.DeletionTimestamp != nil || !manifest.IsSupervised(container) {
				continue
			}
			// A process that the program has started may write on after its end.
			log, err := client.GetLogs(pod.Name, &corev1.PodLogOptions{Container: container.Name, TailLines: new(int64(1000))}).DoRaw(ctx)
			if err != nil {
				return "", err
			}
			if text := string(log); strings.LastIndex(text, protocol.ExitLine) > strings.LastIndex(text, protocol.RestartLine) {
				return fmt.Sprintf("the program of container %s has ended, and waits for a save under `shipit dev`", container.Name), nil
			}
		}
	}
	return "", nil
}
