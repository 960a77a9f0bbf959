package ship

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/supervisor"
	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

// This file has what is particular to the builds of `dev` and `up --watch`.

// outdatedInterval is the shortest pause between two looks at the inputs of a running build.
const outdatedInterval = 200 * time.Millisecond

// supervises reports whether an image gets the supervisor, with which a build can be synced.
func (b *Builder) supervises(ctx context.Context, name string, platforms []ocispec.Platform) (bool, error) {
	settings := b.tree.Project.Config.Images[name].Sync
	unsupported := func(platform ocispec.Platform) bool { return !supervisor.RunsOn(platform) }
	if !b.opts.Dev || !settings.Enabled || slices.ContainsFunc(platforms, unsupported) {
		return false, nil
	}
	in, err := b.Inputs(ctx, name, platforms)
	if err != nil || !settings.Restart && !savesNeedBuilds(in.Own, settings) {
		return false, err
	}
	// An image that only Jobs run stays as it is, or they would run again at each change between `dev` and `up`.
	objects, err := b.tree.Manifests.Objects(ctx, b.tree.DraftRefs())
	return slices.ContainsFunc(objects, func(object *manifest.Object) bool {
		manifest.Supervise(object, []string{project.DraftRef(name)})
		return len(manifest.SupervisedImages(object)) > 0
	}), err
}

// savesNeedBuilds reports whether only a build can put some of an image's files in place, or copying is enough for none.
func savesNeedBuilds(in *build.Inputs, settings config.Sync) bool {
	needsMore := func(p build.Place) bool {
		return len(p.Runs) > 0 && !settings.IgnoreRunSteps || NeedsStart(p.Path, settings)
	}
	var someDo, someDoNot bool
	for _, file := range in.Files() {
		if !in.Has(file) || in.DescribesBuild(file) {
			continue
		}
		places, err := in.Places(file, false)
		if err != nil {
			return true
		}
		more := slices.ContainsFunc(places, needsMore)
		someDo, someDoNot = someDo || more, someDoNot || !more
	}
	return someDo && !someDoNot
}

var configuration = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^/config/|/(etc|conf|conf\.d)/|^/docker-entrypoint|(\.(conf|ini|crt|pem|key)|/caddyfile|/\.env)$`)
})

// NeedsStart reports whether a path in a container is configuration, which a program that reloads its other files reads
// only when it starts. With `restart` or `run`, each sync makes the program read it.
func NeedsStart(path string, settings config.Sync) bool {
	return !settings.Restart && settings.Run == "" && configuration().MatchString(path)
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
