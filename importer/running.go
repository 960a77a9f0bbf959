package importer

import (
	"context"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Pods returns the UIDs of the pods that this containerd runs. It tells the kubelet's containerd
// from another on the same machine.
func (n *Node) Pods(ctx context.Context) (uids []string, err error) {
	err = n.link.do(ctx, func(c *client) error {
		ready := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}
		list, err := c.criRuntime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: ready})
		for _, pod := range list.GetItems() {
			uids = append(uids, pod.GetMetadata().GetUid())
		}
		return err
	})
	return uids, err
}

// Exited reports whether a container that the kubelet has started has ended. It knows that sooner
// than the pod's status does. The ID is containerd's, with no "containerd://".
func (n *Node) Exited(ctx context.Context, containerID string) (exited bool, err error) {
	err = n.link.do(ctx, func(c *client) error {
		got, err := tasksapi.NewTasksClient(c.grpc).Get(ctx, &tasksapi.GetRequest{ContainerID: containerID})
		if status.Code(err) != codes.NotFound {
			exited = got.GetProcess().GetStatus() == task.Status_STOPPED
			return err
		}
		// CRI deletes the task of a container that has ended, and keeps the container.
		_, err = c.criRuntime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: containerID})
		exited = err == nil
		return err
	})
	return exited, err
}

// PID returns the process ID, on the node, of a running container. The ID is containerd's.
func (n *Node) PID(ctx context.Context, containerID string) (pid uint32, err error) {
	err = n.link.do(ctx, func(c *client) error {
		got, err := tasksapi.NewTasksClient(c.grpc).Get(ctx, &tasksapi.GetRequest{ContainerID: containerID})
		pid = got.GetProcess().GetPid()
		return err
	})
	return pid, err
}
