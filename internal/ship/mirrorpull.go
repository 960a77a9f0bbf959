package ship

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// tagAndPull names a mirrored image on the nodes that were sent it, and has the others pull it. They
// pull now, not when a pod starts, so that a mirror that does not work shows before anything is changed.
func (n *Nodes) tagAndPull(ctx context.Context, r Request, image release.Image) error {
	holders := map[string]*corev1.Node{}
	for _, name := range locked(n.mirror, func() []string { return slices.Clone(n.mirror.holders[upload{r.Name, image.Target.Digest}]) }) {
		holders[name] = n.opts.All.Find(name)
	}
	return eachPlatform(ctx, r, image, func(ctx context.Context, g platformGroup) error {
		var first []*corev1.Node
		for _, node := range holders {
			if platformName(placement.Platform(node)) == g.platform {
				first = append(first, node)
			}
		}
		rest := slices.DeleteFunc(slices.Clone(g.nodes), func(node *corev1.Node) bool { return holders[node.Name] != nil })
		named, err := n.give(ctx, first, image, g.variant, func(ctx context.Context, _ *corev1.Node, to fleet.MirrorNode) error {
			return to.TagForMirror(ctx, image.Ref, image.Target, g.variant.Manifest, n.sources(n.withAllSources(r), to.Node))
		})
		if err != nil {
			return err
		}
		var mu sync.Mutex
		var pulled []string
		others, err := n.give(ctx, rest, image, g.variant, func(ctx context.Context, node *corev1.Node, to fleet.MirrorNode) error {
			viaMirror, err := n.pullOrSend(ctx, n.withAllSources(r), image, g.variant, node, to)
			mu.Lock()
			if viaMirror {
				pulled = append(pulled, node.Name)
			}
			mu.Unlock()
			return err
		})
		if err != nil {
			return err
		}
		if named+others == 0 {
			return n.noHolder(r, g)
		}
		slices.Sort(pulled)
		if len(pulled) > 0 {
			n.opts.Report.Note(fmt.Sprintf("%s: %s pulled it from other nodes", r.Name, strings.Join(pulled, ", ")))
		}
		n.warnOfDropped(g.nodes)
		return nil
	})
}

// give pins an image on the nodes that have it, and calls obtain for the others. It returns how many have it then.
func (n *Nodes) give(ctx context.Context, nodes []*corev1.Node, image release.Image, variant release.Variant, obtain func(context.Context, *corev1.Node, fleet.MirrorNode) error) (int, error) {
	err := kube.Each(ctx, nodes, func(ctx context.Context, _ int, node *corev1.Node) error {
		to, err := n.reachForMirror(ctx, node)
		if err != nil {
			return n.drop(ctx, node, err)
		}
		has, err := n.has(ctx, to.Node, image, variant)
		if lost := kube.Fence(ctx); lost != nil {
			return lost
		}
		switch {
		case err != nil:
		case has:
			err = to.Adopt(ctx, image.Ref)
		default:
			err = obtain(ctx, node, to)
		}
		return n.drop(ctx, node, markUnavailable(err))
	})
	return len(n.working(nodes)), err
}

// pullOrSend sends the image from here to a node that cannot pull it.
func (n *Nodes) pullOrSend(ctx context.Context, r Request, image release.Image, variant release.Variant, node *corev1.Node, to fleet.MirrorNode) (pulled bool, err error) {
	from := n.sources(r, to.Node)
	if fleet.MayShare(node) {
		err = to.Pull(ctx, image.Ref, variant.Manifest, from, pullPatience)
		if !errors.Is(err, importer.ErrNotPulled) {
			return err == nil, err
		}
		n.opts.Report.Verbose(r.Name, err.Error())
		n.warnOnce(node.Name, node.Name+" could not pull from the other nodes, so it is sent the images from here\n  `shipit doctor` checks the mirror")
	} else {
		n.warnOnce(node.Name, fmt.Sprintf("%s is sent the images from here: Spegel does not run on its %s", node.Name, runtimeOf(node)))
	}
	if err = n.send(ctx, r, image, to.Node, variant); err == nil {
		err = to.TagForMirror(ctx, image.Ref, image.Target, variant.Manifest, from)
	}
	if err != nil {
		return false, notPulledNorSent(r.Name, err)
	}
	return false, nil
}

// notPulledNorSent stops the deploy: a node that has failed to pull cannot be left to do so later.
func notPulledNorSent(image string, err error) error {
	return fmt.Errorf("%s: %w, and so did sending it: %w", image, importer.ErrNotPulled, err)
}

func runtimeOf(node *corev1.Node) string {
	return strings.Replace(node.Status.NodeInfo.ContainerRuntimeVersion, "://", " ", 1)
}

func (n *Nodes) warnOfDropped(nodes []*corev1.Node) {
	for _, node := range nodes {
		if err := n.failure(node.Name); err != nil {
			cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), node.Name+": "), "\n")
			n.warnOnce(node.Name, fmt.Sprintf("%s is left to pull the images when a pod needs them: %s", node.Name, cause))
		}
	}
}

// lackingMirrored names the nodes that cannot start a mirrored image, and have nowhere to pull it from.
func (n *Nodes) lackingMirrored(ctx context.Context, r Request, image release.Image) (names []string, err error) {
	var mu sync.Mutex
	err = eachPlatform(ctx, r, image, func(ctx context.Context, g platformGroup) error {
		served := slices.ContainsFunc(slices.Concat(g.nodes, n.othersLike(g)), func(node *corev1.Node) bool { return n.serves(ctx, node, image, g.variant) })
		return kube.Each(ctx, g.nodes, func(ctx context.Context, _ int, node *corev1.Node) error {
			if served && fleet.MayShare(node) {
				return nil
			}
			reached, err := n.opts.Fleet.Reach(ctx, node)
			if err != nil {
				return err
			}
			has, err := n.has(ctx, reached, image, g.variant)
			mu.Lock()
			if err == nil && !has {
				names = append(names, node.Name)
			}
			mu.Unlock()
			return err
		})
	})
	return names, err
}

// serves reports whether a node is known to have all of an image, and could share it.
func (n *Nodes) serves(ctx context.Context, node *corev1.Node, image release.Image, variant release.Variant) bool {
	reached, err := n.reachForMirror(ctx, node)
	if err != nil || !fleet.MayShare(node) {
		return false
	}
	if has, _ := n.has(ctx, reached.Node, image, variant); !has {
		return false
	}
	missing, err := reached.MissingBlobs(ctx, variant.Manifest, reached.Content())
	return err == nil && missing == 0
}
