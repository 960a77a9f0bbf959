package ship

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/render"
)

// State hashes the inputs of the images, and then compares them with the commits. CheckUnchanged
// hashes them again after the build: if they are the same both times, the comparison holds for the images.
//
// Besides the changes in the project's repository, the result lists the inputs that are uncommitted
// elsewhere. State refuses an image that would lack a submodule or contain a secret file.
func (b *Builder) State(ctx context.Context, targets map[string]Targets) (git.State, error) {
	err := kube.Each(ctx, b.tree.Images, func(ctx context.Context, _ int, name string) error {
		_, err := b.Inputs(ctx, name, targets[name].Platforms)
		return err
	})
	if err != nil {
		return git.State{}, b.explainByMissingSubmodule(ctx, err)
	}
	if err := b.checkNoSecretFiles(); err != nil {
		return git.State{}, err
	}
	own, err := b.tree.State(ctx)
	if err != nil {
		return own, err
	}
	manifests, err := b.comparerFor(ctx, own).Compare(ctx, project.Inputs{
		Dirs:  render.SourceDirs(b.tree.Project.Config),
		Reads: func(path string) bool { return slices.Contains(b.tree.Manifests.Files(), path) },
	})
	if err != nil {
		return own, err
	}
	state := own
	state.Changed = slices.Concat(own.Changed, manifests.Uncommitted)
	for _, name := range b.tree.Images {
		found, err := b.Provenance(ctx, name, targets[name].Platforms, own)
		if err != nil {
			return state, err
		}
		if len(found.MissingSubmodules) > 0 {
			return state, &project.MissingSubmoduleError{Action: name + " would be built", Submodule: found.MissingSubmodules[0]}
		}
		state.Changed = append(state.Changed, found.Uncommitted...)
		state.Ignored = append(state.Ignored, found.Ignored...)
	}
	state.Changed = slices.Compact(slices.Sorted(slices.Values(state.Changed)))
	state.Ignored = slices.Compact(slices.Sorted(slices.Values(state.Ignored)))
	return state, nil
}

// Provenance implements Source.
func (b *Builder) Provenance(ctx context.Context, name string, platforms []ocispec.Platform, state git.State) (project.Provenance, error) {
	return b.compared.get(ctx, keyOf(name, platforms), func() (project.Provenance, error) {
		in, err := b.Inputs(ctx, name, platforms)
		if err != nil {
			return project.Provenance{}, err
		}
		if in.image.Pull {
			return project.Provenance{Commit: state.Commit}, nil
		}
		return b.comparerFor(ctx, state).Compare(ctx, in.toCompare())
	})
}

// toCompare describes the files of an image, and of those that it is built on.
func (in *Inputs) toCompare() project.Inputs {
	inputs := project.Inputs{Reads: in.reads}
	for _, image := range in.withBases() {
		inputs.Dirs = append(inputs.Dirs, realpath.Resolve(image.Spec.Context))
		for _, dir := range image.Spec.Contexts {
			inputs.Dirs = append(inputs.Dirs, realpath.Resolve(dir))
		}
		inputs.Images = append(inputs.Images, image.Spec.Name)
		// What `prepare` has written comes from a commit if what it reads does.
		inputs.Files = append(inputs.Files, slices.DeleteFunc(image.Own.Files(), image.isPrepareOutput)...)
		if image.Prepare != nil {
			inputs.Files = append(inputs.Files, slices.DeleteFunc(image.Prepare.Files(), image.isPrepareOutput)...)
		}
	}
	return inputs
}

// checkStillClean stands in for hashing the inputs again where a command lists none, and so may read any file. A dirty
// tag names the content, and stays true whatever has changed.
func (b *Builder) checkStillClean(ctx context.Context, in *Inputs) error {
	before, compared := b.compared.computed()[keyOf(in.Spec.Name, in.Spec.Platforms)]
	unlisted := slices.ContainsFunc(in.withBases(), func(each *Inputs) bool { return each.image.ReadsAnyFile() })
	if !unlisted || !compared || before.Dirty() {
		return nil
	}
	state, err := b.tree.State(ctx)
	if err != nil {
		return err
	}
	now, err := b.tree.NewComparer(ctx, state).Compare(ctx, in.toCompare())
	if err == nil && (now.Dirty() || now.Commit != before.Commit) {
		return b.changed(in, now.Uncommitted, false)
	}
	return err
}

// comparerFor goes by the first state that it is given, since a Builder serves one command.
func (b *Builder) comparerFor(ctx context.Context, state git.State) *project.Comparer {
	b.comparing.Do(func() { b.comparer = b.tree.NewComparer(ctx, state) })
	return b.comparer
}

// explainByMissingSubmodule replaces the error for an absent Dockerfile or context that is in a missing submodule.
func (b *Builder) explainByMissingSubmodule(ctx context.Context, err error) error {
	state, _ := b.tree.Project.Repo.State(ctx) // without it, err stands
	for _, submodule := range state.MissingSubmodules {
		inside := func(path string) bool { return realpath.Within(submodule.Path, path) }
		for _, name := range b.tree.Images {
			image := b.tree.Project.Config.Image(name)
			if slices.ContainsFunc(append(slices.Collect(maps.Values(image.Contexts)), image.Context, image.Dockerfile), inside) {
				return &project.MissingSubmoduleError{Action: name + " would be built", Submodule: submodule}
			}
		}
	}
	return err
}

// checkNoSecretFiles refuses a build that copies one of deploy.yaml's secret files without naming it.
func (b *Builder) checkNoSecretFiles() error {
	hashed := b.Hashed()
	if len(hashed) == 0 {
		return nil
	}
	slices.SortFunc(hashed, func(a, b *Inputs) int { return strings.Compare(a.Spec.Name, b.Spec.Name) })
	files := b.tree.SecretFiles()
	var problems []string
	for _, in := range hashed {
		for _, file := range files {
			if !in.Own.Has(file.Path) || in.Own.Names(file.Path) || file.InCommand && !b.holdsMaskedValue(file.Path) {
				continue
			}
			line, ignoreFile := in.Own.IgnoreLine(file.Path)
			problems = append(problems, fmt.Sprintf("  - %s copies %s, the file of %s: add the line %s to %s",
				in.Spec.Name, b.tree.Project.Relative(file.Path), file.Use, line, b.tree.Project.Relative(ignoreFile)))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("a build would copy secrets, and whoever has the image could read them:\n%s\n"+
		"  if the build needs such a file, name it in a COPY line of the Dockerfile", strings.Join(problems, "\n"))
}

// warnOfSecrets names the manifests and generator inputs with secret values that a build copies.
func (b *Builder) warnOfSecrets(in *Inputs) {
	copied := slices.DeleteFunc(slices.Clone(b.tree.Manifests.Files()), func(path string) bool {
		return !in.Own.Has(path) || in.Own.Names(path) || !b.holdsMaskedValue(path)
	})
	if len(copied) > 0 {
		b.opts.Report.Warn(fmt.Sprintf("%s copies secrets, which whoever has the image may be able to read: %s\n"+
			"  list these files in .dockerignore", in.Spec.Name, b.tree.Project.List(copied)))
	}
}

func (b *Builder) holdsMaskedValue(path string) bool {
	return b.opts.Masked != nil && project.HoldsMaskedValue(path, b.opts.Masked)
}
