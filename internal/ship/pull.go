package ship

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// UpstreamOf says where a pulled image of the working tree comes from. The result has no digest yet.
func UpstreamOf(tree *project.Tree, name string) release.Upstream {
	upstream := release.Upstream{Ref: tree.Pulled[name], PlainHTTP: tree.Project.Config.Image(name).PlainHTTP}
	if named, err := reference.ParseNormalizedNamed(name); err == nil && !upstream.PlainHTTP {
		upstream.PlainHTTP, _ = docker.MatchLocalhost(reference.Domain(named)) // as in containerd; a bad host is not local
	}
	return upstream
}

// pullOnce fetches an image into the local store. Only a refresh may replace the running image by a newer one, so a
// lost copy or a node with another CPU gets the digest that runs.
func (b *Builder) pullOnce(ctx context.Context, r Request, onLayer func(ocispec.Descriptor)) (made, error) {
	return b.built.get(ctx, keyOf(r.Name, r.Targets.Platforms), func() (made, error) {
		upstream := UpstreamOf(b.tree, r.Name)
		if running := r.Running.Pulled; running != nil && running.Ref == upstream.Ref && !b.opts.Refresh {
			upstream.Digest = running.Digest
		}
		pulled, err := pull(ctx, upstream, r.Targets.Platforms, b.store, onLayer)
		if upstream.Digest != "" && errors.Is(err, build.ErrNoSuchImage) {
			err = fmt.Errorf("%s must be pulled again, and its registry no longer has %s, which is deployed\n"+
				"  to deploy what the tag names now, add --rebuild", upstream.Ref, upstream.Digest)
		}
		if err != nil && ctx.Err() == nil {
			b.opts.Report.Image(progress.Image{Name: r.Name, Stage: progress.BuildFailed, Pull: true})
		}
		upstream.Digest = pulled.Digest
		return made{target: pulled.Image, pulled: &upstream}, err
	})
}

// pull fetches the upstream's digest if it has one, and otherwise its tag.
func pull(
	ctx context.Context, from release.Upstream, platforms []ocispec.Platform, store *build.Store,
	onLayer func(ocispec.Descriptor),
) (build.Pulled, error) {
	ref := from.Ref
	if from.Digest != "" {
		tagged, _, _ := strings.Cut(ref, "@")
		ref = tagged + "@" + from.Digest.String()
	}
	return build.NewRegistry(from.PlainHTTP).Pull(ctx, ref, platforms, store, onLayer)
}

// restoreOrPull restores an image. If no copy of a pulled one is left, its registry may still have that digest.
func (u uploader) restoreOrPull(ctx context.Context, r Request) error {
	err := restore(ctx, r)
	_, gone := errors.AsType[*UnavailableError](err)
	image := *r.Restore
	if !gone && !errors.Is(err, ErrUnavailable) || image.Pulled == nil || u.shipper.Store == nil {
		return err
	}
	platforms, pullErr := PlatformsOf(image)
	if pullErr == nil {
		u.shipper.Report.Note(fmt.Sprintf("no copy of %s is left, so it is pulled again by its digest", image.Ref))
		_, pullErr = pull(ctx, *image.Pulled, platforms, u.shipper.Store, func(ocispec.Descriptor) {})
	}
	if pullErr != nil {
		cause, _, _ := strings.Cut(pullErr.Error(), "\n") // its advice is for the manifests of today
		return fmt.Errorf("no copy of %s is left: %s", image.Ref, cause)
	}
	return restore(ctx, r)
}
