package ship

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// NodesOptions describe the nodes that images are imported into.
type NodesOptions struct {
	Fleet *fleet.Fleet
	All   NodeList
	// Targets has, for each image, the nodes to connect to.
	Targets map[string]Targets
	Store   *build.Store
	Report  progress.Reporter
	// DryRun counts the bytes that an upload would send, and changes nothing.
	DryRun bool
}

// Nodes is one run's connections to the nodes, and the destination that sends each image to every node that needs it.
type Nodes struct {
	opts   NodesOptions
	needed map[string]*corev1.Node

	stopConnecting context.CancelFunc
	connected      chan struct{}
	unreachable    map[string]error // set before connected is closed

	lookups memo[nodeImage, importer.Found]
	deltas  *deltas
	mirror  *Mirror

	mu    sync.Mutex
	bytes map[nodeImage]int64
	// spares were given a copy of an image, although no pod of the app can be scheduled on them.
	spares map[string]*corev1.Node
	// skipped has the error of each node that the run goes on without.
	skipped map[string]error
	warned  map[string]bool
}

type nodeImage struct{ node, image string }

// ConnectNodes starts to connect to the targets. Close must be called before the fleet is closed.
func ConnectNodes(ctx context.Context, opts NodesOptions) *Nodes {
	n := newNodes(opts)
	ctx, n.stopConnecting = context.WithCancel(ctx)
	go func() {
		defer close(n.connected)
		n.unreachable = n.connect(ctx)
	}()
	return n
}

func newNodes(opts NodesOptions) *Nodes {
	n := &Nodes{
		opts: opts, needed: map[string]*corev1.Node{}, connected: make(chan struct{}), deltas: newDeltas(opts),
		bytes: map[nodeImage]int64{}, spares: map[string]*corev1.Node{}, skipped: map[string]error{}, warned: map[string]bool{},
	}
	n.mirror = &Mirror{nodes: n, holders: map[upload][]*corev1.Node{}}
	for _, targets := range opts.Targets {
		maps.Copy(n.needed, nodesByName(targets.Nodes))
	}
	return n
}

// Close stops any connection attempts that are still going on, and frees the deltas.
func (n *Nodes) Close() {
	n.stopConnecting()
	<-n.connected
	n.deltas.close()
}

// Mirror is the destination that uses the same connections, and has most nodes pull each image from the others.
func (n *Nodes) Mirror() *Mirror { return n.mirror }

// NodeDestination is a destination that keeps images on the nodes: Nodes or Mirror.
type NodeDestination interface {
	Destination
	// Lacks reports whether one node could not start the image that a request restores.
	Lacks(ctx context.Context, r Request, node *corev1.Node) (bool, error)
	// Fill restores a request's image, and returns an error or nil for each of the request's nodes.
	Fill(ctx context.Context, r Request) []error
}

// DestinationOf is where a recorded image is restored to. Its name says whether it was deployed with a mirror.
func (n *Nodes) DestinationOf(image release.Image) NodeDestination {
	if mirrorname.Is(image.Ref) {
		return n.mirror
	}
	return n
}

func (n *Nodes) connect(ctx context.Context) map[string]error {
	names := slices.Sorted(maps.Keys(n.needed))
	failures := make([]error, len(names))
	_ = kube.Each(ctx, names, func(ctx context.Context, i int, name string) error {
		_, failures[i] = n.opts.Fleet.Reach(ctx, n.needed[name])
		return nil // one node's failure must not cancel the others
	})
	unreachable := map[string]error{}
	for i, name := range names {
		if err := cmp.Or(failures[i], ctx.Err()); err != nil {
			unreachable[name] = err
		}
	}
	return unreachable
}

func (n *Nodes) awaitConnections(ctx context.Context) error {
	select {
	case <-n.connected:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Connected implements Streamer. Its error names every node that cannot be reached.
func (n *Nodes) Connected(ctx context.Context) error {
	return n.connectedTo(ctx, func(*corev1.Node) bool { return true })
}

// connectedTo waits for the connections, and returns the errors of the required nodes.
func (n *Nodes) connectedTo(ctx context.Context, required func(*corev1.Node) bool) error {
	if err := n.awaitConnections(ctx); err != nil {
		return err
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(n.unreachable)) {
		if required(n.needed[name]) {
			failures = append(failures, n.unreachable[name])
		}
	}
	return errors.Join(failures...)
}

// Names are the nodes that get images.
func (n *Nodes) Names() []string { return slices.Sorted(maps.Keys(n.withSpares())) }

func (n *Nodes) withSpares() map[string]*corev1.Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	nodes := maps.Clone(n.spares)
	maps.Copy(nodes, n.needed)
	return nodes
}

// noteCopy remembers that a node was given an image, so that the release's record and the clean-up cover it.
func (n *Nodes) noteCopy(node *corev1.Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.needed[node.Name] == nil {
		n.spares[node.Name] = node
	}
}

func (n *Nodes) skip(node string, cause error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.skipped[node] = cause
}

// whySkipped is the error for which the run goes on without a node, or nil.
func (n *Nodes) whySkipped(node string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.skipped[node]
}

// warnOnce shows only the first warning about each subject.
func (n *Nodes) warnOnce(subject, text string) {
	n.mu.Lock()
	first := !n.warned[subject]
	n.warned[subject] = true
	n.mu.Unlock()
	if first {
		n.opts.Report.Warn(text)
	}
}

// lookUp asks a node about a name once in a run, so it does not see what the run has imported since.
func (n *Nodes) lookUp(ctx context.Context, node *fleet.Node, ref string) (importer.Found, error) {
	return n.lookups.get(ctx, nodeImage{node.Name(), ref}, func() (importer.Found, error) { return node.Lookup(ctx, ref) })
}

// has reports whether a node can start the variant under an image's name.
func (n *Nodes) has(ctx context.Context, node *fleet.Node, named release.Image, variant release.Variant) (bool, error) {
	if named.Ref == "" || named.Pushed {
		return false, nil
	}
	found, err := n.lookUp(ctx, node, named.Ref)
	return found.Usable && found.ID == variant.ID, err
}

// reachNeeded returns errors.ErrUnsupported for a node that the run has no connection to.
func (n *Nodes) reachNeeded(ctx context.Context, node string) (*fleet.Node, error) {
	if n.needed[node] == nil || n.whySkipped(node) != nil {
		return nil, errors.ErrUnsupported
	}
	return n.opts.Fleet.Reach(ctx, n.needed[node])
}

// Exited asks a node's containerd whether a container has ended.
func (n *Nodes) Exited(ctx context.Context, node, containerID string) (bool, error) {
	reached, err := n.reachNeeded(ctx, node)
	if err != nil {
		return false, err
	}
	return reached.Exited(ctx, containerID)
}

// Sockets asks a node for the tables of a container's TCP sockets.
func (n *Nodes) Sockets(ctx context.Context, node, containerID string) (string, error) {
	reached, err := n.reachNeeded(ctx, node)
	if err != nil {
		return "", err
	}
	return reached.Sockets(ctx, containerID)
}

// HasImage asks a node's containerd whether it offers the kubelet an image of that name.
func (n *Nodes) HasImage(ctx context.Context, node, ref string) (bool, error) {
	reached, err := n.reachNeeded(ctx, node)
	if err != nil {
		return false, err
	}
	found, err := reached.Lookup(ctx, ref)
	return found.Usable, err
}

func nodesByName(nodes []*corev1.Node) map[string]*corev1.Node {
	byName := map[string]*corev1.Node{}
	for _, node := range nodes {
		byName[node.Name] = node
	}
	return byName
}
