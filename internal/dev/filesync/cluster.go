package filesync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/listwatch"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/synced"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
	"github.com/shipit-k8s/shipit/internal/target"
)

// scriptWrites bounds the files of one script, which travels in a URL.
const scriptWrites = 50

// logLines is how much of its log is shown for a program that has ended. The cause often precedes a long stack trace.
const logLines = 60

// cluster is where the containers are. Calls for different containers may be concurrent.
type cluster interface {
	// follow calls changed after each change to the pods, until ctx ends.
	follow(ctx context.Context, changed func())
	pods(namespace string) []*corev1.Pod
	// connect prepares for write, so that the first save does not wait for a connection.
	connect(ctx context.Context, c *container)
	mark(ctx context.Context, pod *corev1.Pod) error
	write(ctx context.Context, c *container, writes []write) error
	run(ctx context.Context, c *container, script string) error
	// attach connects to a container's supervisor, until ctx or the container ends.
	attach(ctx context.Context, c *container, requests io.Reader, answers io.Writer) error
	// logTail is "" if the log cannot be read.
	logTail(ctx context.Context, c *container) string
	// ended reports whether a container is gone, and so needs no files.
	ended(ctx context.Context, c *container) bool
	// open and close take the connections to the nodes, and give them back for a deploy. close may be repeated.
	open()
	close()
}

// access is how liveCluster reaches one container.
type access struct {
	node *fleet.Node
	// direct is nil if the node's containerd cannot be used, and notDirect then says why.
	direct    *importer.Container
	notDirect error
	// mounts are the direct container's mount points, with the links on the way to them resolved.
	mounts []string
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
	l.open()
	return l, nil
}

func (l *liveCluster) open() {
	l.fleet = l.session.NewFleet()
	l.fleet.StopPrompts() // the deploy has asked for the passwords
}

func (l *liveCluster) close() {
	if l.fleet != nil {
		l.fleet.Close()
		l.fleet = nil
	}
}

func (l *liveCluster) follow(ctx context.Context, changed func()) {
	var following sync.WaitGroup
	for _, cache := range l.caches {
		following.Go(func() { cache.Follow(ctx, func(listwatch.Change[*corev1.Pod]) { changed() }) })
	}
	following.Wait()
}

func (l *liveCluster) pods(namespace string) []*corev1.Pod { return l.caches[namespace].Items() }

func (l *liveCluster) connect(ctx context.Context, c *container) {
	c.notDirect = l.connectDirectly(ctx, c)
}

func (l *liveCluster) connectDirectly(ctx context.Context, c *container) (err error) {
	if c.image.Built.Pushed {
		return errors.New("with a registry, shipit does not connect to nodes")
	}
	node := l.nodes.Find(c.pod.Spec.NodeName)
	if node == nil { // the node has joined since the deploy
		if node, err = l.session.Cluster.Core.Nodes().Get(ctx, c.pod.Spec.NodeName, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	if c.node, err = l.fleet.Reach(ctx, node); err != nil {
		return err
	}
	direct, err := c.node.Container(ctx, c.id)
	if err != nil {
		return err
	}
	if c.mounts, err = resolveMounts(ctx, direct); err != nil {
		return err
	}
	c.direct = direct
	return nil
}

func (l *liveCluster) mark(ctx context.Context, pod *corev1.Pod) error {
	return synced.Mark(ctx, l.session.Cluster.Core, pod)
}

func (l *liveCluster) write(ctx context.Context, c *container, writes []write) error {
	if c.direct != nil {
		return writeLayer(ctx, c, writes)
	}
	err := l.writeTar(ctx, c, writes)
	if _, refused := errors.AsType[unsafeWrite](err); err == nil || refused {
		return err
	}
	l.connect(ctx, c)
	if c.direct != nil { // the node was unreachable only for a while
		return writeLayer(ctx, c, writes)
	}
	reason, _, _ := strings.Cut(c.notDirect.Error(), "\n")
	return fmt.Errorf("%s, and the container's sh and tar failed: %w", reason, err)
}

func writeLayer(ctx context.Context, c *container, writes []write) error {
	found, err := locateDirectly(ctx, c.direct.Resolve, writes, c.mounts)
	if err != nil {
		return err
	}
	if err := checkWrites(writes, found, c.mounts); err != nil {
		return err
	}
	writes = slices.Clone(writes)
	for i, w := range writes { // containerd might follow the links elsewhere
		writes[i].path = found[w.path].entry
	}
	data, err := layer(writes)
	if err != nil {
		return err
	}
	return c.direct.Apply(ctx, data)
}

func (l *liveCluster) writeTar(ctx context.Context, c *container, writes []write) error {
	shell := func(script string, input []byte) (string, error) {
		stdout, stderr, err := l.shell(ctx, c, script, input)
		if reason, _, _ := strings.Cut(strings.TrimSpace(stderr), "\n"); err != nil && reason != "" {
			err = fmt.Errorf("%w: %s", err, reason)
		}
		return stdout, err
	}
	found, mounts, err := locateWithShell(shell, writes)
	if err != nil {
		return err
	}
	if err := checkWrites(writes, found, mounts); err != nil {
		return err
	}
	for some := range slices.Chunk(writes, scriptWrites) {
		script, input, err := tarScript(some)
		if err != nil {
			return err
		}
		if _, err := shell(script, input); err != nil {
			return err
		}
	}
	return nil
}

func (l *liveCluster) run(ctx context.Context, c *container, script string) error {
	stdout, stderr, err := l.shell(ctx, c, script, nil)
	for line := range strings.Lines(stdout + stderr) {
		l.session.App.Console.Output(c.pod.Name, line)
	}
	return err
}

func (l *liveCluster) shell(ctx context.Context, c *container, script string, input []byte) (string, string, error) {
	var stdout, stderr bytes.Buffer
	streams := remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}
	if input != nil {
		streams.Stdin = bytes.NewReader(input)
	}
	status, err := podstream.Run(ctx, l.session.Cluster.Config, c.pod, c.name, []string{"sh", "-ec", script}, streams)
	if err != nil {
		return "", "", err // the streams may still be written to
	}
	if status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	return stdout.String(), stderr.String(), err
}

func (l *liveCluster) attach(ctx context.Context, c *container, requests io.Reader, answers io.Writer) error {
	var stderr bytes.Buffer
	streams := remotecommand.StreamOptions{Stdin: requests, Stdout: answers, Stderr: &stderr}
	status, err := podstream.Run(ctx, l.session.Cluster.Config, c.pod, c.name, []string{protocol.Path, protocol.Attach}, streams)
	if err == nil && status != 0 {
		reason, _, _ := strings.Cut(stderr.String(), "\n")
		err = errors.New(cmp.Or(strings.TrimPrefix(reason, "shipit: "), "the container has ended"))
	}
	return err
}

func (l *liveCluster) logTail(ctx context.Context, c *container) string {
	options := &corev1.PodLogOptions{Container: c.name, TailLines: new(int64(logLines)), LimitBytes: new(int64(1 << 20))}
	log, err := l.session.Cluster.Core.Pods(c.pod.Namespace).GetLogs(c.pod.Name, options).Do(ctx).Raw()
	if err != nil {
		return ""
	}
	return string(log)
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
