package hook

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
)

const (
	pollInterval = 200 * time.Millisecond
	// stuckTimeout lets the kubelet notice an object or image that has only just arrived.
	stuckTimeout = 15 * time.Second
)

// follow streams a hook pod's output until it ends, and returns how it ended.
func (p *Pods) follow(ctx context.Context, pod *corev1.Pod, output func(string)) error {
	pods := p.Client.Cluster.Core.Pods(pod.Namespace)
	var stuckSince time.Time
	printed := 0
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || (err == nil && now.UID != pod.UID) {
			return false, errors.New("its pod was deleted")
		}
		if err != nil {
			return false, err
		}
		if container := containerToShow(now); container != "" {
			// The stream may break before the container ends, so each one skips what has been shown.
			printed = p.print(ctx, now, container, printed, output)
		}
		if ended, err := hasEnded(now); ended {
			return true, err
		}
		reason, certain := rollout.Stuck(now)
		if !certain || now.Status.Phase != corev1.PodPending {
			stuckSince = time.Time{}
		} else if stuckSince.IsZero() {
			stuckSince = time.Now()
		} else if time.Since(stuckSince) > stuckTimeout {
			return false, fmt.Errorf("its pod cannot start: %s", reason)
		}
		return false, nil
	})
}

// hookStatus is the status of the hook's container. The cluster may have injected others, which never end.
func hookStatus(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == pod.Annotations[defaultContainer] {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// hasEnded reports whether a hook has ended, and how.
func hasEnded(pod *corev1.Pod) (bool, error) {
	switch ended := hookStatus(pod).State.Terminated; {
	case ended != nil && ended.ExitCode == 0:
		return true, nil
	case ended != nil || pod.Status.Phase == corev1.PodFailed:
		return true, failure(pod)
	}
	return false, nil
}

// containerToShow is the container whose output is worth showing: the hook's own, or an init container that failed.
func containerToShow(pod *corev1.Pod) string {
	if status := hookStatus(pod); status.State.Running != nil || status.State.Terminated != nil {
		return status.Name
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 && pod.Status.Phase == corev1.PodFailed {
			return status.Name
		}
	}
	return ""
}

func (p *Pods) print(ctx context.Context, pod *corev1.Pod, container string, printed int, output func(string)) int {
	stream, err := p.Client.Cluster.Core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container, Follow: true}).Stream(ctx)
	if err != nil {
		return printed // the exit status decides, with or without the log
	}
	defer func() { _ = stream.Close() }()
	seen := 0
	eachLine(stream, func(line string) {
		seen++
		if seen > printed {
			output(line)
		}
	})
	return max(seen, printed)
}

func failure(pod *corev1.Pod) error {
	if pod.Status.Reason != "" {
		return fmt.Errorf("%s: %s", pod.Status.Reason, pod.Status.Message)
	}
	for _, status := range append([]corev1.ContainerStatus{hookStatus(pod)}, pod.Status.InitContainerStatuses...) {
		switch ended := status.State.Terminated; {
		case ended == nil || ended.ExitCode == 0:
		case status.Name != hookStatus(pod).Name:
			return fmt.Errorf("init container %s: %s", status.Name, exit(ended))
		default:
			return errors.New(exit(ended))
		}
	}
	return errors.New("its pod failed")
}

func exit(ended *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("exit status %d", ended.ExitCode)
	if ended.Reason != "Error" {
		text = strings.TrimSpace(fmt.Sprintf("%s (%s) %s", text, ended.Reason, ended.Message))
	}
	return text
}
