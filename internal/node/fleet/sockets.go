package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// parallelReads keeps well under the ten sessions that sshd allows on one connection.
const parallelReads = 4

// Sockets returns the kernel's tables of a running container's TCP sockets, in the format of /proc/net/tcp. Through
// ctr its process cannot be found, and a helper pod does not see that process.
func (n *Node) Sockets(ctx context.Context, containerID string) (string, error) {
	direct, ok := n.store.(*importer.Node)
	if _, inPod := n.connector.host.(*transport.Pod); !ok || inPod {
		return "", errors.ErrUnsupported
	}
	pid, err := direct.PID(ctx, containerID)
	if err != nil {
		return "", n.named(err)
	}
	leave, err := enter(ctx, n.reading)
	if err != nil {
		return "", err
	}
	defer leave()
	dir := fmt.Sprintf("/proc/%d/", pid)
	// cat fails where IPv6 is off. The cgroup comes last, and shows that the process is still the container's.
	out, err := transport.Run(ctx, n.connector.host, nil, "cat", dir+"net/tcp", dir+"net/tcp6", dir+"cgroup")
	if !strings.Contains(string(out), containerID) {
		return "", n.named(errors.Join(errors.New("the container's process is not visible"), err))
	}
	return string(out), nil
}
