package ship

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// Repository is an image's name in the cluster: its own or, given a registry, its place there.
func Repository(registry, name string) string {
	name = config.ImageKey(name)
	if hub := onDockerHub(registry, name); hub != "" {
		return hub
	}
	registry = strings.TrimSuffix(registry, "/")
	if registry == "" || strings.HasPrefix(name, registry+"/") {
		return name
	}
	if named, err := reference.ParseNormalizedNamed(name); err == nil && strings.Contains(reference.Domain(named), ":") {
		name = reference.Path(named) // a port cannot be part of a path
	}
	return registry + "/" + name
}

// RegistryOptions describe a registry.
type RegistryOptions struct {
	// Address may be empty for restoring images, which go back to where they were.
	Address   string
	PlainHTTP bool
	Store     *build.Store
	Report    progress.Reporter
	// DryRun pushes nothing.
	DryRun bool
}

// Registry is the destination of `registry:`. Removing old images from it is left to its owner.
type Registry struct {
	opts   RegistryOptions
	client *build.Registry
}

// NewRegistry sends no request.
func NewRegistry(opts RegistryOptions) Registry {
	return Registry{opts, build.NewRegistry(opts.PlainHTTP)}
}

func (g Registry) repository(r Request) string {
	if image := r.Restore; image != nil {
		return strings.TrimSuffix(image.Ref, ":"+image.Tag+"@"+image.Target.Digest.String())
	}
	return Repository(g.opts.Address, r.Name)
}

// Named implements Destination.
func (g Registry) Named(image release.Image, tag string) release.Image {
	image.Ref = fmt.Sprintf("%s:%s@%s", Repository(g.opts.Address, image.Name), tag, image.Target.Digest)
	image.Tag, image.Pushed, image.PlainHTTP = tag, true, g.opts.PlainHTTP
	return image
}

// Upload implements Destination.
func (g Registry) Upload(ctx context.Context, r Request, image release.Image) error {
	ref := g.repository(r) + "@" + image.Target.Digest.String()
	if _, found, err := g.client.Resolve(ctx, ref); found || err != nil {
		return err
	}
	if _, err := g.opts.Store.Heal(ctx, image.Target); err != nil {
		return err
	}
	if r.content != nil {
		return g.pushOffered(ctx, ref, image, nodeimage.Either{First: g.opts.Store, Second: r.content})
	}
	if !g.opts.Store.Holds(ctx, image.Target) {
		return fmt.Errorf("%s is not in the registry: %w", ref, ErrUnavailable)
	}
	if g.opts.DryRun {
		return nil
	}
	g.opts.Report.Image(progress.Image{Name: image.Name, Stage: progress.Building, Step: "pushing"})
	return g.client.Push(ctx, ref, image.Target, g.opts.Store)
}

// pushOffered reads only the blobs that the registry lacks.
func (g Registry) pushOffered(ctx context.Context, ref string, image release.Image, from content.Provider) error {
	_, err := describe(ctx, from, image.Name, image.Target)
	if err == nil && !g.opts.DryRun {
		g.opts.Report.Note("pushing " + image.Name + " to " + g.opts.Address)
		err = g.client.Push(ctx, ref, image.Target, from)
	}
	if errdefs.IsNotFound(err) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// Taken implements Destination.
func (g Registry) Taken(ctx context.Context, r Request, image release.Image) (bool, error) {
	ref := g.repository(r) + ":" + image.Tag
	there, found, err := g.client.Resolve(ctx, ref)
	if err != nil || !found || there.Digest == image.Target.Digest {
		return false, err
	}
	from, err := g.client.Content(ctx, ref)
	if err != nil {
		return false, err
	}
	other, err := describe(ctx, from, r.Name, there)
	return err != nil || !plan.SameContent(image, other), ctx.Err() // what cannot be read is not ours
}

// Tag implements Destination. It leaves an existing tag alone, since that tag has the same content and pods pull by
// digest.
func (g Registry) Tag(ctx context.Context, r Request, image release.Image) error {
	if g.opts.DryRun {
		return nil
	}
	ref := g.repository(r) + ":" + image.Tag
	_, found, err := g.client.Resolve(ctx, ref)
	err = errors.Join(err, kube.Fence(ctx))
	if found || err != nil {
		return err
	}
	return g.client.Tag(ctx, ref, image.Target)
}
