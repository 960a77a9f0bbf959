package deploy

import (
	"context"
	"errors"
	"fmt"

	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/target"
)

const (
	// maxBuilds bounds how often a command builds, when files keep changing under it.
	maxBuilds = 3
	// maxAttempts bounds how often it starts over for any reason. It is high, because every one of several simultaneous
	// deploys with --only makes all the others start over.
	maxAttempts = 30
)

// outdatedError means that what an attempt has read from the cluster no longer holds. Nothing has been applied.
type outdatedError struct{ reason string }

func (e outdatedError) Error() string { return e.reason }

var (
	errOvertaken    = outdatedError{"another deploy has created the namespace"}
	errBaseReplaced = outdatedError{"another deploy has made a release meanwhile"}
)

// WithRestarts opens the app and calls attempt. It starts over if the source changes during the build, or if the
// cluster's records change before the lock is held. prepared says that the prepare hooks need not run again.
func WithRestarts[T any](
	ctx context.Context, opts target.Options, up UpOptions, attempt func(a *target.App, prepared bool) (*T, error),
) (*T, error) {
	open := target.Open
	if up.From != "" {
		open = target.OpenForPromotion
	}
	prepared, builds := false, 0
	for attempts := 1; ; attempts++ {
		a, err := open(ctx, opts)
		if err != nil {
			return nil, err
		}
		result, err := attempt(a, prepared)
		changed, sourceChanged := errors.AsType[*project.ChangedError](err)
		_, outdated := errors.AsType[outdatedError](err)
		if !sourceChanged && !outdated || attempts == maxAttempts {
			return result, err
		}
		if sourceChanged {
			builds++
		}
		if builds == maxBuilds {
			return nil, fmt.Errorf("%w, in each of %d tries\n  stop what keeps writing there, or %s",
				err, builds, a.Project.HowToLeaveOut("it"))
		}
		// If a file only changed back, running the hooks again would let simultaneous deploys from one folder keep
		// touching each other's files.
		prepared = outdated || changed.Reverted
		opts.Console.Note(err.Error() + ": starting over")
	}
}

// withPreparedApp runs the prepare hooks and then do, for a command that needs the cluster. It also returns the app of
// the last attempt, or nil if none could be opened.
func withPreparedApp[T any](
	ctx context.Context, opts target.Options, up UpOptions, do func(*target.App) (*T, error),
) (result *T, app *target.App, err error) {
	if err := up.Check(); err != nil {
		return nil, nil, err
	}
	result, err = WithRestarts(ctx, opts, up, func(a *target.App, prepared bool) (*T, error) {
		app = a
		cluster, err := a.Cluster()
		if err == nil {
			_, err = cluster.LogIn(ctx)
		}
		if err == nil && !prepared {
			err = Prepare(ctx, a)
		}
		if err != nil {
			return nil, err
		}
		return do(a)
	})
	return result, app, err
}
