package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

const (
	// copies is how many nodes of each platform are sent a mirrored image. The others pull it.
	copies = 2
	// pullPatience outlasts the 2.5 s for which Spegel remembers a miss.
	pullPatience = 3 * time.Second
)

// mirrorState is what one run has learnt about the nodes that share images.
type mirrorState struct {
	mu sync.Mutex
	// holders names the nodes that an image was sent to.
	holders map[upload][]string
	// spares hold a copy, and run none of the images.
	spares map[string]*corev1.Node
	// dropped are the nodes that the deploy goes on without.
	dropped map[string]error
	warned  map[string]bool
}

type upload struct {
	name   string
	target digest.Digest
}

func newMirrorState() *mirrorState {
	return &mirrorState{holders: map[upload][]string{}, spares: map[string]*corev1.Node{}, dropped: map[string]error{}, warned: map[string]bool{}}
}

func locked[T any](m *mirrorState, do func() T) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return do()
}

// mirrors reports whether the nodes share an image. One that has just been built has no name yet.
func (n *Nodes) mirrors(image release.Image) bool {
	return mirrorname.Is(image.Ref) || (image.Ref == "" && n.opts.Mirror)
}

// mirrorRef has the digest, so that no two contents have one name.
func mirrorRef(image release.Image, tag string) string {
	return mirrorname.Repository(image.Name, image.Target.Digest) + ":" + tag
}

// platformGroup is the nodes of one request that have the same CPU, and their variant of the image.
type platformGroup struct {
	platform string
	variant  release.Variant
	nodes    []*corev1.Node
}

func eachPlatform(ctx context.Context, r Request, image release.Image, do func(context.Context, platformGroup) error) error {
	groups := map[string]platformGroup{}
	for _, node := range r.Targets.Nodes {
		platform := platformName(placement.Platform(node))
		variant, ok := image.Variants[platform]
		if !ok {
			return fmt.Errorf("%s was not built for %s, which %s needs: %w", r.Name, platform, node.Name, ErrUnavailable)
		}
		groups[platform] = platformGroup{platform, variant, append(groups[platform].nodes, node)}
	}
	return kube.Each(ctx, slices.Collect(maps.Values(groups)), func(ctx context.Context, _ int, g platformGroup) error { return do(ctx, g) })
}

// reachForMirror does not try again a node that has failed, since each try may take many seconds.
func (n *Nodes) reachForMirror(ctx context.Context, node *corev1.Node) (fleet.MirrorNode, error) {
	if err := n.awaitConnections(ctx); err != nil {
		return fleet.MirrorNode{}, err
	}
	if err := cmp.Or(n.unreachable[node.Name], locked(n.mirror, func() error { return n.mirror.dropped[node.Name] })); err != nil {
		return fleet.MirrorNode{}, err
	}
	reached, err := n.opts.Fleet.Reach(ctx, node)
	if err != nil {
		return fleet.MirrorNode{}, err
	}
	return reached.ForMirror()
}

// drop lets the deploy go on without a node that has failed, or returns the error if it cannot: the
// fault is not the connection's, or the node needs the image and cannot pull it.
func (n *Nodes) drop(ctx context.Context, node *corev1.Node, err error) error {
	needed := n.needed[node.Name] != nil
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, ErrUnavailable), errors.Is(err, fleet.ErrTagTaken), errors.Is(err, importer.ErrPulledOther):
		return err
	case needed && (errors.Is(err, fleet.ErrDiskFull) || errors.Is(err, importer.ErrNotPulled) || !fleet.MayShare(node)):
		return err
	}
	n.mirror.mu.Lock()
	defer n.mirror.mu.Unlock()
	n.mirror.dropped[node.Name] = err
	return nil
}

// withAllSources has a request's blobs looked for on every node that has not failed: any may be a holder.
func (n *Nodes) withAllSources(r Request) Request {
	r.Targets.Nodes = n.working(slices.Concat(r.Targets.Nodes, n.opts.All.Ready()))
	return r
}

func (n *Nodes) working(nodes []*corev1.Node) []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return n.failure(node.Name) != nil })
}

// failure is why the deploy goes on without a node, or nil.
func (n *Nodes) failure(name string) error {
	return locked(n.mirror, func() error { return n.mirror.dropped[name] })
}

func (n *Nodes) warnOnce(node, text string) {
	if locked(n.mirror, func() bool { first := !n.mirror.warned[node]; n.mirror.warned[node] = true; return first }) {
		n.opts.Report.Warn(text)
	}
}

// candidate is a node that could be sent an image.
type candidate struct {
	node    *corev1.Node
	reached fleet.MirrorNode
	missing int64
}

// candidates are the nodes that answer, those that lack least first. Ties go by name, so that images
// with a layer in common go to the same nodes.
func (n *Nodes) candidates(ctx context.Context, r Request, g platformGroup, nodes []*corev1.Node) ([]candidate, error) {
	found := make([]candidate, len(nodes))
	err := kube.Each(ctx, nodes, func(ctx context.Context, i int, node *corev1.Node) (err error) {
		found[i].node = node
		found[i].reached, err = n.reachForMirror(ctx, node)
		return n.drop(ctx, node, err)
	})
	if err != nil {
		return nil, err
	}
	failed := func(c candidate) bool { return n.failure(c.node.Name) != nil }
	found = slices.DeleteFunc(found, failed)
	err = kube.Each(ctx, found, func(ctx context.Context, i int, c candidate) (err error) {
		found[i].missing, err = c.reached.MissingBlobs(ctx, g.variant.Manifest, n.sources(n.withAllSources(r), c.reached.Node))
		return n.drop(ctx, c.node, markUnavailable(err))
	})
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.missing, b.missing), cmp.Compare(a.node.Name, b.node.Name))
	})
	return slices.DeleteFunc(found, failed), err
}

// ranked puts first the nodes that may run the image, then others of its platform, so that a lone
// node's disk is not its only copy, and last those that cannot share.
func (n *Nodes) ranked(ctx context.Context, r Request, g platformGroup) ([]candidate, error) {
	own, err := n.candidates(ctx, r, g, g.nodes)
	if err != nil {
		return nil, err
	}
	sharing := slices.DeleteFunc(slices.Clone(own), func(c candidate) bool { return !fleet.MayShare(c.node) })
	var spares []candidate
	if len(sharing) < copies {
		if spares, err = n.candidates(ctx, r, g, n.othersLike(g)); err != nil {
			return nil, err
		}
	}
	return slices.Concat(sharing, spares, slices.DeleteFunc(own, func(c candidate) bool { return fleet.MayShare(c.node) })), nil
}

// othersLike are the nodes that could share a group's image, and do not run it.
func (n *Nodes) othersLike(g platformGroup) []*corev1.Node {
	own := nodesByName(g.nodes)
	return slices.DeleteFunc(n.opts.All.Ready(), func(node *corev1.Node) bool {
		return own[node.Name] != nil || !fleet.MayShare(node) || platformName(placement.Platform(node)) != g.platform
	})
}

// uploadToHolders sends an image to two nodes of each platform. If one fails, the next takes its place.
func (n *Nodes) uploadToHolders(ctx context.Context, r Request, image release.Image) error {
	return eachPlatform(ctx, r, image, func(ctx context.Context, g platformGroup) error {
		waiting, err := n.ranked(ctx, r, g)
		held := 0
		for err == nil && held < copies && len(waiting) > 0 {
			batch := waiting[:min(copies-held, len(waiting))]
			waiting = waiting[len(batch):]
			err = kube.Each(ctx, batch, func(ctx context.Context, _ int, c candidate) error {
				return n.drop(ctx, c.node, n.sendWhole(ctx, n.withAllSources(r), image, g.variant, c))
			})
			for _, c := range batch {
				if err == nil && n.failure(c.node.Name) == nil {
					held++
					n.addHolder(r, image, c.node)
				}
			}
		}
		if err == nil && held == 0 {
			return n.noHolder(r, g)
		}
		return err
	})
}

func (n *Nodes) addHolder(r Request, image release.Image, node *corev1.Node) {
	n.mirror.mu.Lock()
	defer n.mirror.mu.Unlock()
	key := upload{r.Name, image.Target.Digest}
	n.mirror.holders[key] = append(n.mirror.holders[key], node.Name)
	if n.needed[node.Name] == nil {
		n.mirror.spares[node.Name] = node
	}
}

func (n *Nodes) noHolder(r Request, g platformGroup) error {
	var failures []error
	for _, node := range g.nodes {
		failures = append(failures, n.failure(node.Name))
	}
	return fmt.Errorf("no %s node could be sent %s: %w", g.platform, r.Name, errors.Join(failures...))
}

// sendWhole leaves a node with every blob of the image.
func (n *Nodes) sendWhole(ctx context.Context, r Request, image release.Image, variant release.Variant, to candidate) (err error) {
	if n.opts.DryRun {
		n.count(r, to.reached.Node, to.missing)
		return nil
	}
	image.Ref = cmp.Or(image.Ref, mirrorRef(image, "new")) // the blobs need only its repository
	if has, err := n.has(ctx, to.reached.Node, image, variant); err != nil || (has && to.missing == 0) {
		return err
	}
	if variant.Manifest, err = importer.ForMirror(variant.Manifest, image.Ref); err != nil {
		return err
	}
	return n.send(ctx, r, image, to.reached.Node, variant)
}
