package ship

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/project"
)

// Inputs is what an image is built from, with the images that it is built on.
type Inputs struct {
	Spec build.Spec
	Own  *build.Inputs

	options build.InputOptions
	bases   map[string]*Inputs // by the name of the context
}

// Inputs hashes an image's inputs, once.
func (b *Builder) Inputs(ctx context.Context, name string, platforms []ocispec.Platform) (*Inputs, error) {
	return b.hashed.get(ctx, keyOf(name, platforms), func() (_ *Inputs, err error) {
		if err := b.tree.Project.CheckImageKnown(name); err != nil {
			return nil, err
		}
		in := &Inputs{
			Spec: b.spec(name, platforms), bases: map[string]*Inputs{},
			options: build.InputOptions{Bases: map[string]digest.Digest{}, Replace: b.tree.WithoutTags()},
		}
		for alias, baseName := range b.tree.Project.Config.Images[name].ImageContexts {
			base, err := b.Inputs(ctx, baseName, platforms)
			if err != nil {
				return nil, err
			}
			in.bases[alias], in.options.Bases[alias] = base, base.Own.Hash
		}
		in.Own, err = b.store.Inputs(ctx, in.Spec, in.options)
		return in, err
	})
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
	if in.Own.Hash == recorded {
		return true, nil
	}
	// It fails if git is changing the files that it reads, and then does not match either.
	earlier, _ := b.earlierHash(ctx, in)
	return earlier == recorded, ctx.Err()
}

// earlierHash is the hash as the first release of shipit made it: of the files in a .git, and of the
// tags that --write stored for other environments. With it, upgrading shipit rolls nothing.
func (b *Builder) earlierHash(ctx context.Context, in *Inputs) (_ digest.Digest, err error) {
	opts := build.InputOptions{Bases: map[string]digest.Digest{}, Replace: b.tree.Manifests.WithoutTags(), PlainGit: true}
	for alias, base := range in.bases {
		if opts.Bases[alias], err = b.earlierHash(ctx, base); err != nil {
			return "", err
		}
	}
	differs := in.Own.HasRepository() || !maps.Equal(opts.Bases, in.options.Bases)
	for path := range in.options.Replace {
		_, replaced := opts.Replace[path]
		differs = differs || !replaced && in.Own.Reads(path)
	}
	if !differs {
		return in.Own.Hash, nil
	}
	earlier, err := b.store.Inputs(ctx, in.Spec, opts)
	if err != nil {
		return "", err
	}
	return earlier.Hash, nil
}

// Dirty implements Source.
func (b *Builder) Dirty(ctx context.Context, name string, platforms []ocispec.Platform, state git.State) (bool, error) {
	in, err := b.Inputs(ctx, name, platforms)
	return err == nil && (state.Commit == "" || slices.ContainsFunc(state.Changed, in.reads)), err
}

func (in *Inputs) anyBase(is func(*Inputs) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(in.bases)), is)
}

func (in *Inputs) certain() bool {
	return in.Own.Certain && !in.anyBase(func(base *Inputs) bool { return !base.certain() })
}

func (in *Inputs) reads(path string) bool {
	return in.Own.Reads(path) || in.anyBase(func(base *Inputs) bool { return base.reads(path) })
}

// State hashes the inputs of the images, and then asks git. CheckUnchanged hashes them again after
// the build: if they are the same both times, what git said is true of the images.
func (b *Builder) State(ctx context.Context, targets map[string]Targets) (git.State, error) {
	err := kube.Each(ctx, b.tree.Images, func(ctx context.Context, _ int, name string) error {
		_, err := b.Inputs(ctx, name, targets[name].Platforms)
		return err
	})
	if err != nil {
		return git.State{}, err
	}
	return b.tree.State(ctx)
}

// CheckUnchanged returns a project.ChangedError if an input has changed since it was hashed.
func (b *Builder) CheckUnchanged(ctx context.Context) error {
	built := b.built.computed()
	return kube.Each(ctx, b.Hashed(), func(ctx context.Context, _ int, in *Inputs) error {
		now, err := b.store.Inputs(ctx, in.Spec, in.options)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil { // the next attempt reports it, if it lasts
			return b.changed(in, nil, false)
		}
		if now.Hash != in.Own.Hash {
			return b.changed(in, now.Changed(in.Own), false)
		}
		if _, wasBuilt := built[keyOf(in.Spec.Name, in.Spec.Platforms)]; wasBuilt && !now.Same(in.Own) {
			return b.changed(in, now.Written(in.Own), true)
		}
		return nil
	})
}

func (b *Builder) changed(in *Inputs, paths []string, reverted bool) error {
	what := "the source of " + in.Spec.Name
	if len(paths) > 0 {
		what = fmt.Sprintf("%s, which %s is built from,", b.tree.Project.List(paths), in.Spec.Name)
	}
	return &project.ChangedError{What: what, Reverted: reverted}
}

// warnOfSecrets names the files with secrets that a build copies.
func (b *Builder) warnOfSecrets(in *Inputs) {
	var copied []string
	for _, file := range b.tree.SecretFiles() {
		if in.Own.Has(file.Path) {
			copied = append(copied, fmt.Sprintf("%s (for %s)", b.tree.Project.Relative(file.Path), file.Use))
		}
	}
	if len(copied) > 0 {
		b.opts.Report.Warn(fmt.Sprintf("%s copies secrets, which whoever has the image may be able to read: %s\n  list them in .dockerignore",
			in.Spec.Name, strings.Join(copied, ", ")))
	}
}
