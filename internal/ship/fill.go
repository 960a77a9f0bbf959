package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// PlatformError is a node that an image was not built for.
type PlatformError struct{ Ref, Node, Platform string }

func (e *PlatformError) Error() string {
	return fmt.Sprintf("%s was not built for %s, which %s needs", e.Ref, e.Platform, e.Node)
}

// Whole reports whether a node can start an image and has every blob of it. It asks the node each time.
func (n *Nodes) Whole(ctx context.Context, r Request, node *corev1.Node) (bool, error) {
	variant, err := variantFor(*r.Restore, node)
	if err != nil {
		return false, nil // it was never built for the node's platform
	}
	reached, err := n.opts.Fleet.Reach(ctx, node)
	if err != nil {
		return false, err
	}
	found, err := reached.Lookup(ctx, r.Restore.Ref)
	if err != nil || !found.Usable || found.ID != variant.ID {
		return false, err
	}
	missing, err := reached.Missing(ctx, found.Target, n.opts.Store)
	if errors.Is(err, fleet.ErrUnavailable) { // the manifest itself is gone
		return false, nil
	}
	return err == nil && missing == 0, err
}

func variantFor(image release.Image, node *corev1.Node) (release.Variant, error) {
	platform := platformName(placement.Platform(node))
	variant, built := image.Variants[platform]
	if !built {
		return variant, &PlatformError{cmp.Or(image.Ref, image.Name), node.Name, platform}
	}
	return variant, nil
}

// Fill implements NodeDestination. One node's failure stops no other. A node that has the image already gets the
// owner's mark, since so far only another owner's mark may have kept the image there.
func (n *Nodes) Fill(ctx context.Context, r Request) []error {
	failures := make([]error, len(r.Targets.Nodes))
	_ = kube.Each(ctx, r.Targets.Nodes, func(ctx context.Context, i int, node *corev1.Node) error {
		lacks, err := n.Lacks(ctx, r, node)
		if lacks {
			err = n.checkCopy(ctx, r, node)
		}
		if err == nil {
			err = restoreOn(ctx, n, r, node)
		}
		failures[i] = err
		return nil
	})
	return failures
}

// Fill implements NodeDestination. It restores the image on all nodes at once, so that most pull it from the others.
func (m *Mirror) Fill(ctx context.Context, r Request) []error {
	failures := make([]error, len(r.Targets.Nodes))
	_ = kube.Each(ctx, r.Targets.Nodes, func(ctx context.Context, i int, node *corev1.Node) error {
		// A node that cannot be asked is no failure here, since it can pull the image later.
		if lacks, err := m.nodes.Lacks(ctx, r, node); lacks || err != nil {
			failures[i] = m.nodes.checkCopy(ctx, r, node)
		}
		return nil
	})
	var checked []*corev1.Node
	for i, node := range r.Targets.Nodes {
		if failures[i] == nil {
			checked = append(checked, node)
		}
	}
	err := restoreOn(ctx, m, r, checked...)
	for i := range failures {
		failures[i] = cmp.Or(failures[i], err)
	}
	return failures
}

func restoreOn(ctx context.Context, to Destination, r Request, nodes ...*corev1.Node) error {
	r.To, r.Targets.Nodes = to, nodes
	if err := restore(ctx, r); err != nil {
		return err
	}
	return tagRestored(ctx, r, *r.Restore)
}

// checkCopy confirms that this machine has the image, or that some node has it under this very name. A release record
// alone does not prove that. Anyone who may write Secrets in one namespace can write a record, and could otherwise
// have an administrator's `fill` give any name to any content.
func (n *Nodes) checkCopy(ctx context.Context, r Request, node *corev1.Node) error {
	image := *r.Restore
	variant, err := variantFor(image, node)
	if err != nil || n.opts.Store.Holds(ctx, variant.Manifest) {
		return err
	}
	var unasked error
	for _, other := range n.opts.All.Ready() {
		reached, err := n.opts.Fleet.Reach(ctx, other)
		var found importer.Found
		if err == nil {
			found, err = n.lookUp(ctx, reached, image.Ref)
		}
		unasked = errors.Join(unasked, err)
		if found.ID != variant.ID {
			continue
		}
		manifest := n.findManifest(ctx, r, reached, variant)
		there, err := nodeimage.Resolve(ctx, n.sources(r, reached), manifest, placement.Platform(node))
		if err == nil && there.Config.Digest == variant.ID {
			return nil
		}
	}
	return errors.Join(&UnavailableError{image.Ref}, unasked)
}

// Uncordoned is the list as it would be with no cordon.
func (l NodeList) Uncordoned() NodeList {
	l.Items = slices.Clone(l.Items)
	for i, node := range l.Items {
		if node.Spec.Unschedulable {
			node = node.DeepCopy()
			node.Spec.Unschedulable = false
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnschedulable })
			l.Items[i] = node
		}
	}
	return l
}
