package rollout

import (
	"bytes"
	"context"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// runState is what a node says of a container that the pod's status shows as running.
type runState int

const (
	isRunning runState = iota // or the node did not answer
	seemsEnded
	hasEnded
)

// logEndWait is the least time to wait for the kubelet to end the log of a container that has exited.
const logEndWait = 40 * time.Millisecond

// runState asks the node whether a container still runs.
func (w *waiter) runState(ctx context.Context, pod *corev1.Pod, container *corev1.ContainerStatus) runState {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if id, ok := strings.CutPrefix(container.ContainerID, "containerd://"); ok && w.opts.Exited != nil {
		switch exited, err := w.opts.Exited(ctx, pod.Spec.NodeName, id); {
		case exited:
			return hasEnded
		case err == nil:
			return isRunning
		}
	}
	if w.cluster.logHasEnded(ctx, pod, container.Name) {
		return seemsEnded
	}
	return isRunning
}

// logHasEnded follows a container's log for a moment: the kubelet ends it at once if the runtime says
// that the container has exited. In any doubt it returns false.
func (c *cluster) logHasEnded(ctx context.Context, pod *corev1.Pod, container string) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, Follow: true, TailLines: new(int64)}
	began := time.Now()
	log, err := c.core.Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
	if err != nil {
		return false
	}
	defer func() { _ = log.Close() }()
	timer := time.AfterFunc(logEndWait+2*time.Since(began), cancel)
	defer timer.Stop()
	const most = 1 << 20
	text, err := io.ReadAll(io.LimitReader(log, most))
	// A node that has run out of inotify instances ends every log with an error message.
	return err == nil && len(text) < most && !bytes.Contains(text, []byte("fsnotify"))
}
