package ship

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project"
)

// Inputs is what an image is built from, with the images that it is built on.
type Inputs struct {
	Spec build.Spec
	Own  *build.Inputs
	// Prepare is what the image's `prepare` reads. It is nil if there is no such command.
	Prepare *build.Inputs

	image config.Image
	// prepared is the last run of that command, if it has succeeded.
	prepared prepareRun
	options  build.InputOptions
	bases    map[string]*Inputs // by the name of the context
}

// Inputs hashes an image's inputs, once.
func (b *Builder) Inputs(ctx context.Context, name string, platforms []ocispec.Platform) (*Inputs, error) {
	return b.hashed.get(ctx, keyOf(name, platforms), func() (_ *Inputs, err error) {
		if err := b.tree.Project.CheckImageKnown(name); err != nil {
			return nil, err
		}
		in := &Inputs{
			Spec: b.spec(name, platforms), image: b.tree.Project.Config.Image(name), bases: map[string]*Inputs{},
			options: build.InputOptions{Bases: map[string]digest.Digest{}, Replace: b.tree.WithoutTags()},
		}
		for alias, baseName := range in.image.ImageContexts {
			base, err := b.Inputs(ctx, baseName, platforms)
			if err != nil {
				return nil, err
			}
			in.bases[alias], in.options.Bases[alias] = base, base.Own.Hash
		}
		if in.image.Prepare.Run != "" {
			in.prepared = b.lastPrepareRun(name)
			if in.Prepare, err = b.scanPrepare(ctx, name); err != nil {
				return nil, err
			}
		}
		in.Own, err = b.scan(ctx, in)
		return in, err
	})
}

// scan hashes an image's own inputs as they are now.
func (b *Builder) scan(ctx context.Context, in *Inputs) (*build.Inputs, error) {
	if in.image.HasDockerfile() {
		return b.store.Inputs(ctx, in.Spec, in.options)
	}
	own, err := b.store.ListedInputs(ctx, b.listing(in), in.options)
	if err != nil {
		return nil, fmt.Errorf("finding the inputs of %s: %w", in.Spec.Name, err)
	}
	own.Certain = !in.image.AlwaysRuns()
	return own, nil
}

// listing describes the inputs of an image that has no Dockerfile.
func (b *Builder) listing(in *Inputs) build.Listing {
	p := b.tree.Project
	recipe := []string{"pull", b.tree.Pulled[in.Spec.Name]}
	if !in.image.Pull {
		recipe = []string{"command", in.image.Command, p.Relative(in.image.Context)}
		for _, name := range slices.Sorted(maps.Keys(in.image.Args)) {
			recipe = append(recipe, name+"="+in.image.Args[name])
		}
	}
	return build.Listing{
		Recipe: recipe, Platforms: in.Spec.Platforms, Dir: p.Config.Dir,
		Include: in.image.Inputs.Include, Exclude: in.image.Inputs.Exclude,
		Omit: in.Spec.Omit, OmitUnlessNamed: in.Spec.OmitUnlessNamed,
	}
}

// Hashed returns the inputs that have been hashed, those of base images included.
func (b *Builder) Hashed() []*Inputs { return slices.Collect(maps.Values(b.hashed.computed())) }

// Hash implements Source.
func (b *Builder) Hash(ctx context.Context, name string, platforms []ocispec.Platform) (digest.Digest, error) {
	in, err := b.Inputs(ctx, name, platforms)
	if err != nil || !in.certain() {
		return "", err
	}
	return in.Own.Hash, nil
}

// Matches implements Source.
func (b *Builder) Matches(ctx context.Context, name string, platforms []ocispec.Platform, recorded digest.Digest) (bool, error) {
	in, err := b.Inputs(ctx, name, platforms)
	if err != nil || recorded == "" || !in.certain() {
		return false, err
	}
	plain := release.Image{Supervised: b.supervises(name, platforms)}
	cached := release.Image{Supervised: plain.Supervised, DevCaches: b.caches(in) == build.CachesInAllStages}
	if same := recorded == hashAsRecorded(in.Own.Hash, plain) || recorded == hashAsRecorded(in.Own.Hash, cached); same || plain.Supervised {
		return same, nil
	}
	withConfig, err := b.hashWithConfig(ctx, in)
	return withConfig == recorded, err
}

// hashWithConfig counts deploy.yaml as an input wherever a context has it. Stored releases have such
// hashes, and building their images again would change the content and roll the pods.
func (b *Builder) hashWithConfig(ctx context.Context, in *Inputs) (_ digest.Digest, err error) {
	opts := build.InputOptions{Bases: map[string]digest.Digest{}, Replace: in.options.Replace}
	for alias, base := range in.bases {
		if opts.Bases[alias], err = b.hashWithConfig(ctx, base); err != nil {
			return "", err
		}
	}
	sameBases := maps.Equal(opts.Bases, in.options.Bases)
	if !in.image.HasDockerfile() || !in.Own.Omits(b.tree.Project.Config.File) && sameBases {
		return in.Own.Hash, nil
	}
	spec := in.Spec
	spec.OmitUnlessNamed = nil
	withConfig, err := b.store.Inputs(ctx, spec, opts)
	if err != nil {
		return "", err
	}
	return withConfig.Hash, nil
}

// withBases lists an image, and then the images that it is built on.
func (in *Inputs) withBases() []*Inputs {
	all := []*Inputs{in}
	for _, base := range in.bases {
		all = append(all, base.withBases()...)
	}
	return all
}

func (in *Inputs) certain() bool {
	return !slices.ContainsFunc(in.withBases(), func(image *Inputs) bool {
		return !image.Own.Certain || image.Unprepared()
	})
}

// Unprepared reports whether the image has a `prepare` that has yet to succeed on its inputs as they are.
func (in *Inputs) Unprepared() bool {
	return in.Prepare != nil && in.Prepare.Hash != in.prepared.Inputs
}

func (in *Inputs) reads(path string) bool {
	return slices.ContainsFunc(in.withBases(), func(each *Inputs) bool {
		return each.image.ReadsAnyFile() || each.Own.Reads(path) || each.Prepare != nil && each.Prepare.Reads(path)
	})
}

// CheckUnchanged returns a project.ChangedError if an input has changed since it was hashed.
func (b *Builder) CheckUnchanged(ctx context.Context) error {
	built := b.built.computed()
	return kube.Each(ctx, b.Hashed(), func(ctx context.Context, _ int, in *Inputs) error {
		now, err := b.scan(ctx, in)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil { // the next attempt reports the error, if it persists
			return b.changed(in, nil, false)
		}
		if now.Hash != in.Own.Hash {
			return b.changed(in, now.Changed(in.Own), false)
		}
		if _, wasBuilt := built[keyOf(in.Spec.Name, in.Spec.Platforms)]; wasBuilt && !now.Same(in.Own) {
			return b.changed(in, now.Written(in.Own), true)
		}
		return cmp.Or(b.checkStillPrepared(ctx, in), b.checkStillClean(ctx, in))
	})
}

func (b *Builder) changed(in *Inputs, paths []string, reverted bool) error {
	what := "the source of " + in.Spec.Name
	if len(paths) > 0 {
		what = fmt.Sprintf("%s, which %s is built from,", b.tree.Project.List(paths), in.Spec.Name)
	}
	return &project.ChangedError{What: what, Reverted: reverted}
}
