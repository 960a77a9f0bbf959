package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/placement"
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
	// Mirror names new images so that the nodes share them. A restored image goes by the name that it has.
	Mirror bool
}

// Nodes is the destination that keeps images in the nodes' own containerd.
type Nodes struct {
	opts   NodesOptions
	needed map[string]*corev1.Node

	stopConnecting context.CancelFunc
	connected      chan struct{}
	unreachable    map[string]error // set before connected is closed

	lookups memo[nodeImage, lookup]
	mirror  *mirrorState
	deltas  *deltas

	mu    sync.Mutex
	bytes map[nodeImage]int64
}

type nodeImage struct{ node, image string }

type lookup struct {
	id     digest.Digest
	usable bool
}

// ConnectNodes starts to connect to the targets. Close must be called before the fleet is closed.
func ConnectNodes(ctx context.Context, opts NodesOptions) *Nodes {
	n := &Nodes{opts: opts, needed: map[string]*corev1.Node{}, connected: make(chan struct{}), bytes: map[nodeImage]int64{}}
	n.mirror = newMirrorState()
	n.deltas = newDeltas(opts)
	for _, targets := range opts.Targets {
		for _, node := range targets.Nodes {
			n.needed[node.Name] = node
		}
	}
	ctx, n.stopConnecting = context.WithCancel(ctx)
	go func() {
		defer close(n.connected)
		n.unreachable = n.connect(ctx)
	}()
	return n
}

// Close ends the connecting, if that is still going on.
func (n *Nodes) Close() {
	n.stopConnecting()
	<-n.connected
	n.deltas.close()
}

func (n *Nodes) connect(ctx context.Context) map[string]error {
	names := slices.Sorted(maps.Keys(n.needed))
	failures := make([]error, len(names))
	_ = kube.Each(ctx, names, func(ctx context.Context, i int, name string) error {
		_, failures[i] = n.opts.Fleet.Reach(ctx, n.needed[name])
		return nil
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

// Connected implements Streamer. Its error names every node that cannot be reached, but for those
// that can pull from a mirror.
func (n *Nodes) Connected(ctx context.Context) error {
	if err := n.awaitConnections(ctx); err != nil {
		return err
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(n.unreachable)) {
		if !n.opts.Mirror || !fleet.MayShare(n.needed[name]) {
			failures = append(failures, n.unreachable[name])
		}
	}
	return errors.Join(failures...)
}

// Names are the nodes that get images.
func (n *Nodes) Names() []string { return slices.Sorted(maps.Keys(n.withSpares())) }

func (n *Nodes) withSpares() map[string]*corev1.Node {
	nodes := locked(n.mirror, func() map[string]*corev1.Node { return maps.Clone(n.mirror.spares) })
	maps.Copy(nodes, n.needed)
	return nodes
}

// eachNode goes on after one node's error, and returns all the errors.
func (n *Nodes) eachNode(ctx context.Context, nodes map[string]*corev1.Node, do func(*fleet.Node) error) error {
	failures := make([]error, len(nodes))
	_ = kube.Each(ctx, slices.Sorted(maps.Keys(nodes)), func(ctx context.Context, i int, name string) error {
		reached, err := n.opts.Fleet.Reach(ctx, nodes[name])
		if err == nil {
			err = do(reached)
		}
		failures[i] = err
		return nil
	})
	return errors.Join(failures...)
}

// eachTarget calls do for every node of a request, with the image for that node's platform.
func (n *Nodes) eachTarget(ctx context.Context, r Request, image release.Image, do func(context.Context, *fleet.Node, release.Variant) error) error {
	return kube.Each(ctx, r.Targets.Nodes, func(ctx context.Context, _ int, node *corev1.Node) error {
		platform := platformName(placement.Platform(node))
		variant, ok := image.Variants[platform]
		if !ok {
			return fmt.Errorf("%s was not built for %s, which %s needs: %w", r.Name, platform, node.Name, ErrUnavailable)
		}
		reached, err := n.opts.Fleet.Reach(ctx, node)
		if err != nil {
			return cmp.Or(n.Connected(ctx), err) // with the other nodes' errors
		}
		return do(ctx, reached, variant)
	})
}

func (n *Nodes) lookUp(ctx context.Context, node *fleet.Node, ref string) (lookup, error) {
	return n.lookups.get(ctx, nodeImage{node.Name(), ref}, func() (l lookup, err error) {
		l.id, l.usable, err = node.Lookup(ctx, ref)
		return l, err
	})
}

// has reports whether a node can start the variant under an image's name.
func (n *Nodes) has(ctx context.Context, node *fleet.Node, named release.Image, variant release.Variant) (bool, error) {
	if named.Ref == "" || named.Pushed {
		return false, nil
	}
	found, err := n.lookUp(ctx, node, named.Ref)
	return found.usable && found.id == variant.ID, err
}

// Named implements Destination.
func (n *Nodes) Named(image release.Image, tag string) release.Image {
	image.Tag, image.Ref, image.Pushed, image.PlainHTTP = tag, image.Name+":"+tag, false, false
	if n.opts.Mirror {
		image.Ref = mirrorRef(image, tag)
	}
	return image
}

// Taken implements Destination.
func (n *Nodes) Taken(ctx context.Context, r Request, image release.Image) (bool, error) {
	if n.mirrors(image) { // its name has its digest
		return false, nil
	}
	var taken atomic.Bool
	err := n.eachTarget(ctx, r, image, func(ctx context.Context, node *fleet.Node, variant release.Variant) error {
		found, err := n.lookUp(ctx, node, image.Ref)
		if found.id != "" && found.id != variant.ID {
			taken.Store(true)
		}
		return err
	})
	return taken.Load(), err
}

// Tag implements Destination.
func (n *Nodes) Tag(ctx context.Context, r Request, image release.Image) error {
	if n.opts.DryRun {
		return nil
	}
	if n.mirrors(image) {
		return n.tagAndPull(ctx, r, image)
	}
	return n.eachTarget(ctx, r, image, func(ctx context.Context, node *fleet.Node, variant release.Variant) error {
		tagged, err := n.has(ctx, node, image, variant)
		if err = errors.Join(err, kube.Fence(ctx)); err != nil {
			return err
		}
		if tagged {
			return node.Claim(ctx, image.Ref)
		}
		// Upload has skipped content that the node has under another name.
		if renamed, _ := n.has(ctx, node, knownAs(r), variant); renamed {
			if err := n.send(ctx, r, image, node, variant); err != nil {
				return err
			}
		}
		return node.Tag(ctx, image.Ref, variant.Manifest, n.sources(r, node))
	})
}

// knownAs is the image under whose name the nodes may have the requested content already.
func knownAs(r Request) release.Image {
	if r.Restore != nil {
		return *r.Restore
	}
	return r.Running
}

// Lacking names the nodes of a request that cannot start the image, nor pull it from another node.
func (n *Nodes) Lacking(ctx context.Context, r Request, image release.Image) (names []string, err error) {
	if n.mirrors(image) {
		return n.lackingMirrored(ctx, r, image)
	}
	var mu sync.Mutex
	err = n.eachTarget(ctx, r, image, func(ctx context.Context, node *fleet.Node, variant release.Variant) error {
		has, err := n.has(ctx, node, image, variant)
		if err == nil && !has {
			mu.Lock()
			defer mu.Unlock()
			names = append(names, node.Name())
		}
		return err
	})
	return names, err
}

// Exited asks a node's containerd whether a container has ended.
func (n *Nodes) Exited(ctx context.Context, node, containerID string) (bool, error) {
	if n.needed[node] == nil || n.failure(node) != nil {
		return false, errors.ErrUnsupported
	}
	reached, err := n.opts.Fleet.Reach(ctx, n.needed[node])
	if err != nil {
		return false, err
	}
	return reached.Exited(ctx, containerID)
}
