package ship

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/files/cachedir"
	"github.com/shipit-k8s/shipit/internal/project"
)

// PrepareMode says which `prepare` commands run.
type PrepareMode int

// The modes. Each includes the one before it.
const (
	// PrepareIfStale runs a command whose inputs or outputs have changed.
	PrepareIfStale PrepareMode = iota
	// PrepareIfDue also runs a command that lists no inputs.
	PrepareIfDue
	PrepareAll
)

const prepareRunVersion = 1

// ErrPrepareFailed is wrapped by the failure of an image's `prepare`. Its output has gone to the console.
var ErrPrepareFailed = errors.New("its command failed")

// prepareRun is a run of an image's `prepare` that has succeeded. docs/formats.md says where it is stored.
type prepareRun struct {
	Version     int           `json:"version"`
	Environment string        `json:"environment"`
	Inputs      digest.Digest `json:"inputs"` // as they were when the run began
	// Outputs has the hash of each of the image's files that this run or an earlier one has written. Earlier runs
	// count because a command such as make leaves an up-to-date file alone.
	Outputs map[string]string `json:"outputs"`
	// Untracked lists the image's other files that no commit has. The command may write one again once it is removed.
	Untracked []string `json:"untracked"`
}

// prepareRunFile is where the last run for an image is stored.
func (b *Builder) prepareRunFile(name string) (dir cachedir.Dir, file string) {
	key := digest.FromString(b.tree.Project.Config.File + " " + name).Encoded()
	return cachedir.At(b.store.Dir()).Sub("prepared"), key + ".json"
}

// lastPrepareRun is zero if there is none that can be read. The command then runs again.
func (b *Builder) lastPrepareRun(name string) (run prepareRun) {
	dir, file := b.prepareRunFile(name)
	data, err := os.ReadFile(dir.Path(file))
	if err != nil || json.Unmarshal(data, &run) != nil || run.Version != prepareRunVersion {
		return prepareRun{}
	}
	return run
}

func (b *Builder) storePrepareRun(name string, run prepareRun) error {
	run.Version = prepareRunVersion
	data, _ := json.Marshal(run) // strings and numbers cannot fail
	dir, file := b.prepareRunFile(name)
	return dir.Write(file, data)
}

func (b *Builder) scanPrepare(ctx context.Context, name string) (*build.Inputs, error) {
	p := b.tree.Project
	prepare := p.Config.Images[name].Prepare
	inputs, err := b.store.ListedInputs(ctx, build.Listing{
		Recipe: []string{prepare.Run}, Dir: p.Config.Dir, Include: prepare.Inputs.Include, Exclude: prepare.Inputs.Exclude,
		Omit: p.Own, OmitUnlessNamed: []string{p.Config.File},
	}, build.InputOptions{Replace: b.tree.WithoutTags()})
	if err != nil {
		return nil, fmt.Errorf("finding the inputs of prepare for %s: %w", name, err)
	}
	return inputs, nil
}

// sumOf is the hash of one of the image's own files.
func (in *Inputs) sumOf(path string) string {
	file, _ := in.Own.File(path) // the Dockerfile is not among them, and so counts as always the same
	return hex.EncodeToString(file.Sum[:])
}

// isPrepareOutput reports whether one of the image's files is as its `prepare` has left it.
func (in *Inputs) isPrepareOutput(path string) bool {
	return in.prepared.Outputs[path] == in.sumOf(path)
}

// upToDate reports whether nothing has changed since the last run of the image's `prepare`.
func (in *Inputs) upToDate(environment string) bool {
	run := in.prepared
	isGone := func(path string) bool {
		_, err := os.Lstat(path)
		return errors.Is(err, fs.ErrNotExist)
	}
	for path := range run.Outputs {
		if !in.isPrepareOutput(path) {
			return false
		}
	}
	return run.Inputs == in.Prepare.Hash && run.Environment == environment && !slices.ContainsFunc(run.Untracked, isGone)
}

// RunPrepare runs the `prepare` command of an image.
type RunPrepare func(ctx context.Context, name, script string) error

// Prepare calls run for each of the images that needs its `prepare`, after the images that it is built on. The error
// is an ImageError. The Builder is not fit for anything else afterwards, since it remembers what it has hashed.
func (b *Builder) Prepare(ctx context.Context, names []string, mode PrepareMode, run RunPrepare) error {
	var ordered []string
	var add func(name string)
	add = func(name string) {
		for _, base := range slices.Sorted(maps.Values(b.tree.Project.Config.Images[name].ImageContexts)) {
			add(base)
		}
		if b.tree.Project.Config.Images[name].Prepare.Run != "" && !slices.Contains(ordered, name) {
			ordered = append(ordered, name)
		}
	}
	for _, name := range names {
		add(name)
	}
	for _, name := range ordered {
		if err := b.prepare(ctx, name, mode, run); err != nil {
			return &ImageError{name, cmp.Or(ctx.Err(), err)}
		}
	}
	return nil
}

func (b *Builder) prepare(ctx context.Context, name string, mode PrepareMode, run RunPrepare) error {
	p := b.tree.Project
	prepare := p.Config.Images[name].Prepare
	forced := mode == PrepareAll || mode == PrepareIfDue && prepare.AlwaysRuns()
	// If the image's inputs cannot be read, the command may be what makes them.
	if in, err := b.Inputs(ctx, name, nil); err == nil && !forced && in.upToDate(p.Config.Environment) {
		return nil
	}
	reads, err := b.scanPrepare(ctx, name)
	if err != nil {
		return err
	}
	// A run that fails, or is interrupted, may leave anything behind.
	last := b.lastPrepareRun(name)
	if err := b.storePrepareRun(name, prepareRun{Outputs: last.Outputs}); err != nil {
		return err
	}
	began := time.Now()
	// Only a run that follows a success is cancelled, so a command that edits its own inputs finishes at its second try.
	outdated := func(ctx context.Context) error {
		now, err := b.scanPrepare(ctx, name)
		if err != nil || last.Inputs == "" || !slices.ContainsFunc(now.Changed(reads), reads.Has) {
			return nil //nolint:nilerr // an editor may have renamed a file for a moment
		}
		return &project.ChangedError{What: "the source of " + name}
	}
	err = b.whileCurrent(ctx, outdated, func(ctx context.Context) error { return run(ctx, name, prepare.Run) })
	b.hashed.forget(keyOf(name, nil))
	if changed, ok := errors.AsType[*project.ChangedError](err); ok {
		b.opts.Report.Note(changed.Error() + ": starting over")
		return b.prepare(ctx, name, PrepareAll, run)
	} else if err != nil {
		return fmt.Errorf("preparing %s: %w: %w", name, ErrPrepareFailed, err)
	}
	in, err := b.Inputs(ctx, name, nil)
	if err != nil {
		return err
	}
	state, err := p.Repo.State(ctx)
	if err != nil {
		return err
	}
	done := prepareRun{Environment: p.Config.Environment, Inputs: reads.Hash, Outputs: map[string]string{}}
	for _, path := range in.Own.Files() {
		switch {
		case project.WrittenSince(path, began) || in.isPrepareOutput(path):
			done.Outputs[path] = in.sumOf(path)
		case !state.Tracks(path):
			done.Untracked = append(done.Untracked, path)
		}
	}
	return b.storePrepareRun(name, done)
}

// checkStillPrepared returns a project.ChangedError if the image's `prepare` has not seen its inputs as they are now.
func (b *Builder) checkStillPrepared(ctx context.Context, in *Inputs) error {
	if in.Prepare == nil {
		return nil
	}
	now, err := b.scanPrepare(ctx, in.Spec.Name)
	if err != nil || now.Hash == in.prepared.Inputs {
		return err
	}
	return b.changed(in, now.Changed(in.Prepare), false)
}
