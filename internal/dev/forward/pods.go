package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/target"
)

// errNotListening means that no program got any data, so the connection can safely be tried again.
var errNotListening = errors.New("nothing listens")

// backend is a port of a ready pod.
type backend struct {
	pod string
	// dial makes a connection that lasts until it is closed or ctx ends.
	dial func(ctx context.Context) (podConn, error)
}

type podConn interface {
	io.ReadWriter
	CloseWrite() error
	// Refusal says why a connection ended with no answer. It is nil if a program may have accepted the connection.
	Refusal() error
	Close()
}

// backendsOf lists the ready pods of a port's target, newest first.
func backendsOf(ctx context.Context, s *target.Session, port Port) (backends []backend, err error) {
	target, err := s.Objects.Get(ctx, port.Target)
	if err != nil || target == nil {
		return nil, cmp.Or(err, errors.New("it does not exist"))
	}
	pods, err := podstream.Running(ctx, s.Cluster.Core, target)
	// After a crash, a program that `dev` has restarted answers before its next readiness probe.
	usable := podstream.Ready
	if !slices.ContainsFunc(pods, usable) {
		usable = func(pod *corev1.Pod) bool {
			return pod.Labels[manifest.SyncedLabel] != "" && slices.ContainsFunc(pod.Spec.Containers, manifest.IsSupervised)
		}
	}
	for _, pod := range pods {
		if number := podPort(target, port.Remote, pod); number != 0 && usable(pod) {
			backends = append(backends, backend{pod.Name, func(ctx context.Context) (podConn, error) {
				return dialPod(ctx, s.Cluster.Config, pod, number)
			}})
		}
	}
	return backends, err
}

// forwarded is the one connection of a port-forward.
type forwarded struct {
	*podstream.Conn
	forward *podstream.PortForward
	where   string
}

func dialPod(ctx context.Context, cfg *rest.Config, pod *corev1.Pod, port int) (podConn, error) {
	forward, err := podstream.Forward(ctx, cfg, pod, port)
	if err != nil {
		return nil, err
	}
	conn, err := forward.Dial()
	if err != nil {
		forward.Close()
		return nil, err
	}
	return forwarded{conn, forward, fmt.Sprintf("port %d, in pod %s", port, pod.Name)}, nil
}

func (f forwarded) Close() { f.forward.Close() }

func (f forwarded) Refusal() error {
	// The node's reason comes only as text.
	switch reason := f.forward.RemoteError(retryPause + f.forward.Setup()); {
	case strings.Contains(reason, "connection refused"):
		return fmt.Errorf("%w on localhost, %s", errNotListening, f.where)
	case strings.Contains(reason, "failed to find sandbox") || strings.Contains(reason, "network namespace for sandbox"):
		return errors.New(reason)
	}
	return nil
}
