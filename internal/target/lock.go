package target

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
)

// ErrOvertaken means that the app's namespace appeared while a first deploy was running without the lock.
// What that deploy has read may be out of date, so it has to start again.
var ErrOvertaken = errors.New("another deploy has created the namespace")

// Lock is the app's lock. It is a Lease in the app's namespace, so while that namespace does not
// exist the lock is pending: there is nothing to protect, and a deploy that fails then leaves no namespace.
type Lock struct {
	Holder lock.Holder

	session  *Session
	outer    context.Context // the command's: the Lease's own writes are not fenced
	locked   context.Context
	cancel   context.CancelCauseFunc
	watching sync.WaitGroup
	held     atomic.Pointer[lock.Lock]

	creating  sync.Once
	created   bool
	createErr error
}

// Lock waits for the app's lock, or returns it pending. Under the context that it returns, a write
// fails once the lock is lost.
func (s *Session) Lock(ctx context.Context, command string) (context.Context, *Lock, error) {
	l := &Lock{Holder: lock.Self(command), session: s, outer: ctx}
	l.locked, l.cancel = context.WithCancelCause(kube.WithFence(ctx, func(ctx context.Context) error {
		if held := l.held.Load(); held != nil {
			return held.Check(ctx)
		}
		return nil
	}))
	if err := l.acquire(); err != nil && !apierrors.IsNotFound(err) {
		l.Release()
		return ctx, nil, err
	}
	return l.locked, l, nil
}

func (l *Lock) acquire() error {
	s := l.session
	held, err := lock.Acquire(l.outer, s.Cluster.Leases, s.Owner, l.Holder, func(other lock.Holder) {
		s.App.Console.Note("waiting for the lock, which " + other.String() + " holds")
	})
	if unreachable, ok := errors.AsType[*kube.UnreachableError](err); ok {
		return unreachable
	}
	if err != nil {
		return err
	}
	l.held.Store(held)
	l.watching.Go(func() {
		select {
		case <-held.Lost():
			l.cancel(lock.ErrLost)
		case <-l.locked.Done():
		}
	})
	return nil
}

// Pending reports that the lock is not held, because the namespace did not exist.
func (l *Lock) Pending() bool { return l.held.Load() == nil }

// Take creates the namespace and waits for the lock, if that is pending. It may be called concurrently.
func (l *Lock) Take() error {
	l.creating.Do(func() {
		if l.Pending() {
			l.createErr = l.createAndAcquire()
		}
	})
	return l.createErr
}

func (l *Lock) createAndAcquire() error {
	err := l.session.Objects.CreateNamespace(l.outer)
	if apierrors.IsAlreadyExists(err) {
		return ErrOvertaken
	}
	l.created = err == nil
	if err != nil {
		return err
	}
	if err := l.acquire(); err != nil {
		return err
	}
	// Another deploy can find the new namespace and get the lock first.
	history, err := l.session.Records.History(l.outer)
	if err == nil && len(history) > 0 {
		return ErrOvertaken
	}
	return err
}

// Unrecorded is given the error of a deploy that recorded no release, and returns the error to report.
func (l *Lock) Unrecorded(err error) error {
	s := l.session
	switch {
	case err == nil || errors.Is(err, ErrOvertaken):
	case l.created:
		// Deleting it could break a simultaneous deploy, and the next `up` would have to wait for it to go.
		s.App.Console.Warn(fmt.Sprintf("namespace %s was created for this deploy, and stays\n  if nothing else uses it: kubectl delete namespace %[1]s", s.Owner.Namespace))
	case l.Pending() && l.outer.Err() == nil:
		// A deploy that finishes discards the app's unfinished uploads, which may be what failed this one.
		if history, _ := s.Records.History(l.outer); len(history) > 0 {
			return ErrOvertaken
		}
	}
	return err
}

// Release gives the lock up.
func (l *Lock) Release() {
	if held := l.held.Load(); held != nil {
		held.Release(l.outer)
	}
	l.cancel(nil)
	l.watching.Wait()
}
