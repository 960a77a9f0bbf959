package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// PlatformError is a node that an image was not built for.
type PlatformError struct{ Ref, Node, Platform string }

func (e *PlatformError) Error() string {
	return fmt.Sprintf("%s was not built for %s, which %s needs", e.Ref, e.Platform, e.Node)
}

// Lacks reports whether one node cannot start the image that a request restores, nor pull it from another node.
func (n *Nodes) Lacks(ctx context.Context, r Request, node *corev1.Node) (bool, error) {
	if !mirrorname.Is(r.Restore.Ref) || len(r.Targets.MissingPlatforms(*r.Restore)) > 0 {
		return n.Absent(ctx, *r.Restore, node)
	}
	r.Targets.Nodes = []*corev1.Node{node}
	lacking, err := n.Lacking(ctx, r, *r.Restore)
	return len(lacking) > 0, err
}

// Absent reports whether a node cannot start an image with what it has itself. It asks anew each time.
func (n *Nodes) Absent(ctx context.Context, image release.Image, node *corev1.Node) (bool, error) {
	variant, err := variantFor(image, node)
	if err != nil {
		return true, nil
	}
	reached, err := n.opts.Fleet.Reach(ctx, node)
	if err != nil {
		return false, err
	}
	id, usable, err := reached.Lookup(ctx, image.Ref)
	return err == nil && (!usable || id != variant.ID), err
}

func variantFor(image release.Image, node *corev1.Node) (release.Variant, error) {
	platform := platformName(placement.Platform(node))
	variant, built := image.Variants[platform]
	if !built {
		return variant, &PlatformError{image.Ref, node.Name, platform}
	}
	return variant, nil
}

// Fill restores an image, and returns the error of each of the request's nodes: one's failure stops no
// other. A node that has the image gets the owner's mark, since another owner's alone may be what keeps it.
func (n *Nodes) Fill(ctx context.Context, r Request) []error {
	nodes, mirrored := r.Targets.Nodes, mirrorname.Is(r.Restore.Ref)
	restoreOn := func(ctx context.Context, nodes ...*corev1.Node) error {
		r := r
		r.To, r.Targets.Nodes = n, nodes
		if err := restore(ctx, r); err != nil {
			return err
		}
		return tagRestored(ctx, r, *r.Restore)
	}
	failures := make([]error, len(nodes))
	_ = kube.Each(ctx, nodes, func(ctx context.Context, i int, node *corev1.Node) error {
		failures[i] = n.checkCopy(ctx, r, node)
		if failures[i] == nil && !mirrored {
			failures[i] = restoreOn(ctx, node)
		}
		return nil
	})
	if mirrored { // all at once, so that most pull it from the others
		fit := slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return failures[slices.Index(nodes, node)] != nil })
		err := restoreOn(ctx, fit...)
		for i := range failures {
			failures[i] = cmp.Or(failures[i], err)
		}
	}
	return failures
}

// checkCopy confirms that this machine has the image, or that some node has it under this very name.
// A record alone does not show that: whoever may write Secrets in one namespace can write one, and so
// could have an administrator's `fill` give any name to any content.
func (n *Nodes) checkCopy(ctx context.Context, r Request, node *corev1.Node) error {
	image := *r.Restore
	variant, err := variantFor(image, node)
	if err != nil {
		return err
	}
	// With a mirror, a node that cannot be asked is left to pull.
	absent, err := n.Absent(ctx, image, node)
	if err != nil && !mirrorname.Is(image.Ref) {
		return err
	}
	if (err == nil && !absent) || n.opts.Store.Holds(ctx, variant.Manifest) {
		return nil
	}
	var unasked error
	for _, other := range n.opts.All.Ready() {
		reached, err := n.opts.Fleet.Reach(ctx, other)
		var found lookup
		if err == nil {
			found, err = n.lookUp(ctx, reached, image.Ref)
		}
		unasked = errors.Join(unasked, err)
		if found.id != variant.ID {
			continue
		}
		if there, err := describe(ctx, n.sources(r, reached), image.Name, variant.Manifest); err == nil && plan.SameContent(there, image) {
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
