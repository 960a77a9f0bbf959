package deploy

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/target"
)

// hold calls do while holder has the app's lock.
func hold(ctx context.Context, s *target.Session, holder lock.Holder, do func(context.Context) error) error {
	request := lock.Request{Leases: s.Cluster.Leases, Owner: s.Owner, Holder: holder, Waiting: func(other lock.Holder) {
		s.App.Console.Note("waiting for the lock, which " + other.String() + " holds")
	}}
	return lock.Hold(ctx, request, do)
}

// withLock is hold for a function that starts from the records as they are under the lock, and has a result.
func withLock[T any](
	ctx context.Context, s *target.Session, holder lock.Holder, do func(context.Context, release.History) (T, error),
) (result T, err error) {
	err = hold(ctx, s, holder, func(ctx context.Context) error {
		history, err := s.Records.History(ctx)
		if err == nil {
			result, err = do(ctx, history)
		}
		return err
	})
	return result, err
}

// deployToNewNamespace is a deploy whose namespace does not exist. The lock is a Lease in that namespace, and a refused
// deploy should not create it, so the checks, the build and the upload come first. Until then there is nothing to protect.
func (r *upRun) deployToNewNamespace(ctx context.Context) (*Result, error) {
	s := r.session
	staged, err := r.stage(ctx, true)
	if err == nil {
		err = staged.source.unchanged()
	}
	if err != nil {
		// A deploy that finishes discards the app's unfinished uploads, which may be what failed this one.
		if history, _ := s.Records.History(ctx); len(history) > 0 {
			return nil, errOvertaken
		}
		return nil, err
	}
	err = s.Objects.CreateNamespace(ctx)
	if apierrors.IsAlreadyExists(err) {
		return nil, errOvertaken
	}
	if err != nil {
		return nil, err
	}
	result, err := withLock(ctx, s, r.holder, func(ctx context.Context, history release.History) (*Result, error) {
		if len(history) > 0 { // another deploy has found the new namespace, and got the lock first
			return nil, errOvertaken
		}
		return r.release(ctx, staged)
	})
	if result == nil && !errors.Is(err, errOvertaken) {
		// Deleting it could break a simultaneous deploy, and the next `up` would have to wait for it to go.
		s.App.Console.Warn(fmt.Sprintf("namespace %s was created for this deploy, and stays\n"+
			"  if nothing else uses it, delete it with all that it holds: %s",
			s.Owner.Namespace, s.Cluster.Kubectl("", "delete namespace "+s.Owner.Namespace)))
	}
	return result, err
}
