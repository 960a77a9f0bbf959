package ship

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/supervisor"
	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

// This file has what is particular to the builds of `dev` and `up --watch`.

// outdatedInterval is the shortest pause between two looks at the inputs of a running build.
const outdatedInterval = 200 * time.Millisecond

// supervises reports whether an image gets the supervisor of `sync: restart`.
func (b *Builder) supervises(name string, platforms []ocispec.Platform) bool {
	unsupported := func(platform ocispec.Platform) bool { return !supervisor.RunsOn(platform) }
	return b.opts.Dev && b.tree.Project.Config.Images[name].Sync.Restart && !slices.ContainsFunc(platforms, unsupported)
}

// hashAsRecorded is the hash of an image's inputs as a release has it. An image that only `dev` would build has one
// that no inputs have, so that only `dev` reuses it, whichever version of shipit reads the record.
func hashAsRecorded(inputs digest.Digest, image release.Image) digest.Digest {
	if inputs != "" && image.DevCaches {
		inputs = digest.FromString("dev caches " + inputs.String())
	}
	if inputs != "" && image.Supervised {
		inputs = digest.FromString("supervisor " + protocol.Version + " " + inputs.String())
	}
	return inputs
}

// HasInputsOf is Matches for a release's image that `dev` may have built, and that a deploy would then build again.
func (b *Builder) HasInputsOf(ctx context.Context, name string, platforms []ocispec.Platform, image release.Image) (bool, error) {
	if !image.Supervised && !image.DevCaches {
		return b.Matches(ctx, name, platforms, image.Inputs)
	}
	hash, err := b.Hash(ctx, name, platforms)
	return hash != "" && hashAsRecorded(hash, image) == image.Inputs, err
}

// whileCurrent calls work, and under Watching cancels it once outdated returns a project.ChangedError, which is
// then the result.
func (b *Builder) whileCurrent(ctx context.Context, outdated func(context.Context) error, work func(context.Context) error) error {
	if !b.opts.Watching {
		return work(ctx)
	}
	working, stop := context.WithCancelCause(ctx)
	var looking sync.WaitGroup
	looking.Go(func() {
		for pause := outdatedInterval; ; {
			select {
			case <-working.Done():
				return
			case <-time.After(pause):
			}
			began := time.Now()
			if err := outdated(working); err != nil {
				stop(err)
			}
			pause = max(outdatedInterval, 10*time.Since(began)) // a large context must not slow its own build
		}
	})
	err := work(working)
	stop(nil)
	looking.Wait()
	if changed, ok := errors.AsType[*project.ChangedError](context.Cause(working)); ok && err != nil && ctx.Err() == nil {
		return changed
	}
	return err
}

// checkCurrent returns a project.ChangedError if a file that a build or its command reads has been saved since it began.
func (b *Builder) checkCurrent(ctx context.Context, in *Inputs) error {
	now, err := b.scan(ctx, in)
	if err != nil {
		return nil //nolint:nilerr // an editor may have renamed a file for a moment
	}
	paths := now.Changed(in.Own)
	if in.image.Command != "" { // it may write files of its own among its inputs
		paths = slices.DeleteFunc(paths, func(path string) bool { return !in.Own.Has(path) })
	}
	if len(paths) == 0 {
		return nil
	}
	return b.changed(in, paths, false)
}
