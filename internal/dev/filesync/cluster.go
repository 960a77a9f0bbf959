package filesync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/listwatch"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// scriptWrites bounds the files of one script, which travels in a URL.
const scriptWrites = 50

// cluster is where the containers are. Calls for different containers may be concurrent.
type cluster interface {
	// follow calls changed after each change to the pods, until ctx ends.
	follow(ctx context.Context, changed func())
	pods(namespace string) []*corev1.Pod
	// connect prepares for write, so that the first save does not wait for that.
	connect(ctx context.Context, c *container)
	mark(ctx context.Context, pod *corev1.Pod) error
	write(ctx context.Context, c *container, writes []write) error
	run(ctx context.Context, c *container, script string) error
	// ended reports whether a container is gone, and so needs no files.
	ended(ctx context.Context, c *container) bool
	close()
}

// access is how liveCluster reaches one container.
type access struct {
	node *fleet.Node
	// direct is nil if the node's containerd cannot be used, and indirect then says why.
	direct   *importer.Container
	indirect error
}

type liveCluster struct {
	session *target.Session
	nodes   ship.NodeList
	fleet   *fleet.Fleet
	caches  map[string]*listwatch.Cache[*corev1.Pod] // by namespace
}

func openCluster(ctx context.Context, session *target.Session, images []*image) (_ *liveCluster, err error) {
	l := &liveCluster{session: session, caches: map[string]*listwatch.Cache[*corev1.Pod]{}}
	var built []release.Image
	for _, i := range images {
		built = append(built, i.Built)
		for _, workload := range i.workloads {
			if namespace := workload.GetNamespace(); l.caches[namespace] == nil {
				l.caches[namespace] = listwatch.New[*corev1.Pod](session.Cluster.Core.Pods(namespace), metav1.ListOptions{})
				if err := l.caches[namespace].Load(ctx); err != nil {
					return nil, err
				}
			}
		}
	}
	if l.nodes, err = session.Nodes().ListFor(ctx, built); err != nil {
		return nil, err
	}
	l.fleet = session.NewFleet()
	l.fleet.StopPrompts() // the deploy has asked for the passwords
	return l, nil
}

func (l *liveCluster) close() { l.fleet.Close() }

func (l *liveCluster) follow(ctx context.Context, changed func()) {
	var following sync.WaitGroup
	for _, cache := range l.caches {
		following.Go(func() { cache.Follow(ctx, func(listwatch.Change[*corev1.Pod]) { changed() }) })
	}
	following.Wait()
}

func (l *liveCluster) pods(namespace string) []*corev1.Pod { return l.caches[namespace].Items() }

func (l *liveCluster) connect(ctx context.Context, c *container) {
	if c.image.Built.Pushed {
		c.indirect = errors.New("with a registry, shipit does not connect to nodes")
		return
	}
	node := l.nodes.Find(c.pod.Spec.NodeName)
	if node == nil { // it has joined since the deploy
		if node, c.indirect = l.session.Cluster.Core.Nodes().Get(ctx, c.pod.Spec.NodeName, metav1.GetOptions{}); c.indirect != nil {
			return
		}
	}
	if c.node, c.indirect = l.fleet.Reach(ctx, node); c.indirect == nil {
		c.direct, c.indirect = c.node.Container(ctx, c.id)
	}
}

func (l *liveCluster) mark(ctx context.Context, pod *corev1.Pod) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:"1"}}}`, pod.UID, manifest.SyncedLabel)
	_, err := l.session.Cluster.Core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "shipit-dev"})
	return err
}

func (l *liveCluster) write(ctx context.Context, c *container, writes []write) error {
	if c.direct != nil {
		return writeLayer(ctx, c.direct, writes)
	}
	err := l.writeTar(ctx, c, writes)
	if err == nil {
		return nil
	}
	l.connect(ctx, c)
	if c.direct != nil { // the node was away only for a while
		return writeLayer(ctx, c.direct, writes)
	}
	reason, _, _ := strings.Cut(c.indirect.Error(), "\n")
	return fmt.Errorf("%s, and the container's sh and tar failed: %w", reason, err)
}

func writeLayer(ctx context.Context, to *importer.Container, writes []write) error {
	for _, w := range writes {
		if err := checkMounts(w.path, to.Mounts); err != nil {
			return err
		}
		if w.deleted && hasMountBelow(w.path, to.Mounts) {
			return fmt.Errorf("%s has a volume in it", w.path)
		}
	}
	data, err := layer(writes)
	if err != nil {
		return err
	}
	return to.Apply(ctx, data)
}

func (l *liveCluster) writeTar(ctx context.Context, c *container, writes []write) error {
	for some := range slices.Chunk(writes, scriptWrites) {
		script, input, err := tarScript(some)
		if err != nil {
			return err
		}
		if output, err := l.shell(ctx, c, script, input); err != nil {
			if reason, _, _ := strings.Cut(strings.TrimSpace(output), "\n"); reason != "" {
				return fmt.Errorf("%w: %s", err, reason)
			}
			return err
		}
	}
	return nil
}

func (l *liveCluster) run(ctx context.Context, c *container, script string) error {
	output, err := l.shell(ctx, c, script, nil)
	for line := range strings.Lines(output) {
		l.session.App.Console.Output(c.pod.Name, line)
	}
	return err
}

func (l *liveCluster) shell(ctx context.Context, c *container, script string, input []byte) (output string, err error) {
	var stdout, stderr bytes.Buffer
	streams := remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}
	if input != nil {
		streams.Stdin = bytes.NewReader(input)
	}
	status, err := podstream.Run(ctx, l.session.Cluster.Config, c.pod, c.name, []string{"sh", "-ec", script}, streams)
	if err != nil {
		return "", err // the streams may still be written to
	}
	if status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	return stdout.String() + stderr.String(), err
}

func (l *liveCluster) ended(ctx context.Context, c *container) bool {
	if c.node != nil {
		if exited, _ := c.node.Exited(ctx, c.id); exited {
			return true
		}
	}
	pod, err := l.session.Cluster.Core.Pods(c.pod.Namespace).Get(ctx, c.pod.Name, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || err == nil && runningID(pod, c.name) != c.id
}
