package build

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build/internal/engine"
)

func connectDocker(ctx context.Context) (*Builder, error) {
	docker, err := engine.Find(ctx)
	if err != nil {
		return nil, err
	}
	b, err := connect(ctx, docker.String(), docker.DialBuildKit)
	if err == nil {
		b.docker = docker
	}
	return b, err
}

// viaEngine builds with Docker's classic image store, which holds one platform for each image
// and can neither read nor write the local store.
func (r *run) viaEngine(ctx context.Context) (ocispec.Descriptor, error) {
	if len(r.job.Platforms) < 2 {
		return r.inEngine(ctx, r.job.Platforms)
	}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
	for _, platform := range r.job.Platforms {
		manifest, err := r.inEngine(ctx, []ocispec.Platform{platform})
		if err != nil {
			return ocispec.Descriptor{}, err
		}
		manifest.Platform = &platform
		index.Manifests = append(index.Manifests, manifest)
	}
	return r.store.blobs.PutJSON(ctx, index.MediaType, index)
}

// inEngine builds for at most one platform.
func (r *run) inEngine(ctx context.Context, target []ocispec.Platform) (image ocispec.Descriptor, err error) {
	opt, err := r.options(target)
	if err != nil {
		return image, err
	}
	opt.FrontendInputs = map[string]llb.State{}
	for context, base := range r.job.Images {
		name := temporaryName()
		defer r.docker.Untag(ctx, name)
		config, err := r.load(ctx, name, base, target)
		if err != nil {
			return image, fmt.Errorf("loading into %s the image for the build context %q: %w", r.Builder, context, err)
		}
		if err := addInput(&opt, context, name, config); err != nil {
			return image, err
		}
	}
	name := temporaryName()
	defer r.docker.Untag(ctx, name)
	opt.Exports = []client.ExportEntry{{Type: "moby", Attrs: map[string]string{"name": name}}}
	if _, err := r.solve(ctx, opt); err != nil {
		return image, err
	}
	r.log.begin("copying the image out of Docker")
	image, err = r.docker.Save(ctx, name, r.store.destination(r.log.landed))
	if err != nil {
		return image, fmt.Errorf("copying the image out of %s: %w", r.Builder, err)
	}
	return image, nil
}

// load puts an image of the store into the engine, and returns its configuration.
func (r *run) load(ctx context.Context, name string, image ocispec.Descriptor, target []ocispec.Platform) ([]byte, error) {
	platform := platforms.All
	if len(target) > 0 && images.IsIndexType(image.MediaType) {
		platform = platforms.Only(target[0])
	}
	manifest, err := images.Manifest(ctx, r.store, image, platform)
	if err != nil {
		return nil, err
	}
	if err := r.docker.Load(ctx, name, manifest, r.store); err != nil {
		return nil, err
	}
	return content.ReadBlob(ctx, r.store, manifest.Config)
}

// addInput makes an image in the engine a named context. If it were given as an image's name, a
// refresh would look for it in a registry.
func addInput(opt *client.SolveOpt, context, image string, config []byte) error {
	var platform ocispec.Platform
	if err := json.Unmarshal(config, &platform); err != nil {
		return err
	}
	metadata, err := json.Marshal(map[string][]byte{exptypes.ExporterImageConfigKey: config})
	input := localName(context)
	opt.FrontendInputs[input] = llb.Image(image, llb.ResolveModePreferLocal, llb.Platform(platform))
	opt.FrontendAttrs["context:"+context] = "input:" + input
	opt.FrontendAttrs["input-metadata:"+input] = string(metadata)
	return err
}

// temporaryName names an image while it is in the engine. Removing the image by its ID instead could
// remove one of the user's images that has the same content.
func temporaryName() string { return "shipit-build:" + strings.ToLower(rand.Text()) }
