package ship

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/supervisor"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// BuilderOptions adjust a Builder.
type BuilderOptions struct {
	// Secrets decrypts and masks the build secrets.
	Secrets secrets.Reader
	// Masked hides the secret values that the command knows.
	Masked   func(text string) string
	CacheDir string
	// Refresh looks for newer base images.
	Refresh bool
	// Dev allows compiler caches in the stages that are part of an image, adds the supervisor of `sync: restart`, and
	// reuses images that were built so.
	Dev bool
	// Watching ends a build with a project.ChangedError as soon as a save has outdated it.
	Watching bool
	// BuildKit is contacted only if there is something to build.
	BuildKit BuildKit
	Report   progress.Reporter
}

// Builder hashes and builds the images of a working tree, each once. It is safe for concurrent use.
type Builder struct {
	tree  *project.Tree
	opts  BuilderOptions
	store *build.Store

	connection memo[struct{}, *build.Builder]
	hashed     memo[imageKey, *Inputs]
	built      memo[imageKey, made]
	compared   memo[imageKey, project.Provenance]

	comparing sync.Once
	comparer  *project.Comparer

	failed    atomic.Bool
	repairing sync.Mutex
	repairs   atomic.Int64 // counts the base images that were found incomplete
}

// made is an image in the local store, and what it took from registries.
type made struct {
	target    ocispec.Descriptor
	bases     map[string]digest.Digest
	pulled    *release.Upstream
	devCaches bool
}

// imageKey is an image for some platforms.
type imageKey struct{ name, platforms string }

func keyOf(name string, platforms []ocispec.Platform) imageKey {
	return imageKey{name, strings.Join(platformNames(platforms), ",")}
}

// NewBuilder opens the local store.
func NewBuilder(tree *project.Tree, opts BuilderOptions) (*Builder, error) {
	store, err := build.OpenStore(opts.CacheDir)
	if err != nil {
		return nil, err
	}
	return &Builder{tree: tree, opts: opts, store: store}, nil
}

// Store is where the built images are.
func (b *Builder) Store() *build.Store { return b.store }

// Close ends the connection to BuildKit, and closes the store.
func (b *Builder) Close() {
	for _, connection := range b.connection.computed() {
		// After a failure the cure may be a `docker login` or a new emulator, which only a new connection sees.
		if b.failed.Load() {
			_ = connection.Close() // nothing is left to flush
		} else {
			b.opts.BuildKit.release(connection)
		}
	}
	_ = b.store.Close()
}

func (b *Builder) spec(name string, platforms []ocispec.Platform) build.Spec {
	image := b.tree.Project.Config.Image(name)
	spec := build.Spec{
		Name: name, Context: image.Context, Dockerfile: image.Dockerfile, Target: image.Target, Args: image.Args,
		SSH: image.SSH, Contexts: image.Contexts, Platforms: platforms, Refresh: b.opts.Refresh, Secrets: map[string]build.Secret{},
		Omit: b.tree.Project.Own, OmitUnlessNamed: []string{b.tree.Project.Config.File},
	}
	for id, secret := range image.Secrets {
		spec.Secrets[id] = build.Secret{File: secret.File, Env: secret.Env}
	}
	return spec
}

// Build implements Source.
func (b *Builder) Build(ctx context.Context, r Request, onLayer func(ocispec.Descriptor)) (release.Image, error) {
	var result made
	var err error
	if r.Pull {
		result, err = b.pullOnce(ctx, r, onLayer)
	} else {
		result, err = b.buildOnce(ctx, r.Name, r.Targets.Platforms, onLayer)
	}
	supervised := b.supervises(r.Name, r.Targets.Platforms)
	if err == nil && supervised {
		result.target, err = b.store.AddLayer(ctx, result.target, supervisor.Layer)
	}
	if err != nil {
		return release.Image{}, err
	}
	image, err := describe(ctx, b.store, r.Name, result.target)
	image.Bases, image.Pulled, image.DevCaches, image.Supervised = result.bases, result.pulled, result.devCaches, supervised
	return image, err
}

// buildOnce builds an image after those that it is built on. onLayer may be nil.
func (b *Builder) buildOnce(ctx context.Context, name string, platforms []ocispec.Platform, onLayer func(ocispec.Descriptor)) (made, error) {
	return b.built.get(ctx, keyOf(name, platforms), func() (made, error) {
		in, err := b.Inputs(ctx, name, platforms)
		if err != nil {
			return made{}, err
		}
		b.warnOfSecrets(in)

		repairs := b.repairs.Load()
		var result made
		err = b.whileCurrent(ctx, func(ctx context.Context) error { return b.checkCurrent(ctx, in) }, func(ctx context.Context) (err error) {
			result, err = b.buildOnBases(ctx, in, onLayer)
			return err
		})
		if _, outdated := errors.AsType[*project.ChangedError](err); outdated {
			return result, err
		}
		if err != nil && ctx.Err() == nil && b.repairBases(ctx, name, platforms) == nil && b.repairs.Load() != repairs {
			result, err = b.buildOnBases(ctx, in, onLayer)
		}
		if err != nil && ctx.Err() == nil && slices.Contains(b.tree.Images, name) {
			b.opts.Report.Image(progress.Image{Name: name, Stage: progress.BuildFailed})
		}
		return result, err
	})
}

func (b *Builder) buildOnBases(ctx context.Context, in *Inputs, onLayer func(ocispec.Descriptor)) (result made, err error) {
	if in.image.Command != "" {
		result.target, err = b.runCommand(ctx, in, onLayer)
		return result, err
	}
	result.bases = map[string]digest.Digest{}
	spec := in.Spec
	spec.Inputs, spec.Images, spec.Caches = in.Own, map[string]ocispec.Descriptor{}, b.caches(in)
	for alias, base := range in.bases {
		built, err := b.buildOnce(ctx, base.Spec.Name, spec.Platforms, nil)
		if err != nil {
			return result, err
		}
		spec.Images[alias] = built.target
		maps.Copy(result.bases, built.bases)
	}
	if spec.Secrets, err = b.decryptSecrets(ctx, spec.Secrets); err != nil {
		return result, fmt.Errorf("building %s: %w", spec.Name, err)
	}
	result.target, err = b.solve(ctx, spec, onLayer, &result)
	return result, err
}

// solve builds with BuildKit, and notes in result the base images and the caches that it uses.
func (b *Builder) solve(
	ctx context.Context, spec build.Spec, onLayer func(ocispec.Descriptor), result *made,
) (ocispec.Descriptor, error) {
	report := b.opts.Report
	buildkit, err := b.connection.get(ctx, struct{}{}, func() (*build.Builder, error) {
		buildkit, err := b.opts.BuildKit.acquire(ctx)
		if err == nil {
			report.Note("building with " + buildkit.String())
		}
		return buildkit, err
	})
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	shown := slices.Contains(b.tree.Images, spec.Name)
	target, err := buildkit.Build(ctx, spec, b.store, func(event build.Event) {
		if event.Step != "" && shown {
			report.Image(progress.Image{Name: spec.Name, Stage: progress.Building, Step: event.Step})
		}
		if event.Log != "" {
			report.Verbose(spec.Name, event.Log)
		} else if event.Step != "" && !strings.HasPrefix(event.Step, "[internal]") {
			report.Verbose(spec.Name, event.Step)
		}
		if ref, sum, known := strings.Cut(event.Base, "@"); known {
			result.bases[ref] = digest.Digest(sum)
		}
		if cache := event.Cache; cache != nil {
			result.devCaches = result.devCaches || cache.InImage
			report.Verbose(spec.Name, fmt.Sprintf("added a cache for %s to %s", cache.Tool, cache.Step))
			if cache.Unforced {
				report.Verbose(spec.Name, "left out the -a of its `go build`, which would pass over that cache")
			}
		}
		if event.Blob != nil && onLayer != nil {
			onLayer(*event.Blob)
		}
	})
	if err != nil && ctx.Err() == nil {
		b.failed.Store(true)
	}
	return target, err
}
