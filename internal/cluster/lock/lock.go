// Package lock lets the deploys of one app and environment take turns, through a Lease.
//
// It is not client-go's leader election because that does not fence: a holder that was frozen
// still believes that it holds the lock when it wakes.
package lock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

const (
	// duration is how long a Lease must stay unchanged before a waiter takes it.
	duration = 12 * time.Second
	// trust is how long after a renewal a write may start. The rest of the duration is its time to land.
	trust         = 5 * time.Second
	renewInterval = 2 * time.Second
	pollInterval  = 250 * time.Millisecond
)

// ErrLost means that another deploy has taken the lock.
var ErrLost = errors.New("another deploy took the lock while this one was stalled, so this one has stopped\n  `shipit status` shows what runs now")

// heldLock is a Lease that this process has, and keeps renewing.
type heldLock struct {
	leases coordinationclient.LeaseInterface
	holder Holder
	// ctx ends with its parent, at the release, or with ErrLost once another deploy is found to have the lock.
	ctx    context.Context
	cancel context.CancelCauseFunc

	stopRenewing context.CancelFunc
	renewing     sync.WaitGroup

	mu      sync.Mutex
	lease   *coordinationv1.Lease // nil once lost
	renewed time.Time
}

func leaseName(owner manifest.Owner) string { return "shipit." + owner.Name() }

// acquire waits for the lock, and calls waiting once for each holder that it waits for.
// When the namespace is missing, the error is the API server's "not found".
func acquire(ctx context.Context, client coordinationclient.LeasesGetter, owner manifest.Owner, holder Holder, waiting func(Holder)) (*heldLock, error) {
	l := &heldLock{leases: client.Leases(owner.Namespace), holder: holder}
	// The Lease's own times come from another machine's clock, so its age is measured here.
	var seen *coordinationv1.Lease
	var seenAt time.Time
	for {
		held, err := l.try(ctx, owner, func(lease *coordinationv1.Lease) bool {
			other := holderOf(lease)
			if other.ID == "" || other.ID == holder.ID || other.died() {
				return true
			}
			if seen == nil || holderOf(seen).ID != other.ID {
				waiting(other)
			}
			if seen == nil || seen.ResourceVersion != lease.ResourceVersion {
				seen, seenAt = lease.DeepCopy(), time.Now()
			}
			return time.Since(seenAt) > durationOf(lease)
		})
		if err != nil {
			return nil, fmt.Errorf("taking the lock in namespace %s: %w", owner.Namespace, err)
		}
		if held {
			l.ctx, l.cancel = context.WithCancelCause(ctx)
			renewing, stop := context.WithCancel(context.WithoutCancel(ctx)) // the last writes come after Ctrl-C
			l.stopRenewing = stop
			l.renewing.Go(func() { l.keepRenewing(renewing) })
			return l, nil
		}
		if seen != nil {
			if err := holderOf(seen).checkNotAncestor(); err != nil {
				return nil, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func (l *heldLock) try(ctx context.Context, owner manifest.Owner, free func(*coordinationv1.Lease) bool) (bool, error) {
	start := time.Now()
	wanted := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:        leaseName(owner),
			Labels:      owner.RoleLabels("lock"),
			Annotations: map[string]string{manifest.HolderAnnotation: l.holder.encode()},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &l.holder.ID,
			LeaseDurationSeconds: ptr.To(int32(duration / time.Second)),
			AcquireTime:          &metav1.MicroTime{Time: start},
			RenewTime:            &metav1.MicroTime{Time: start},
		},
	}
	// A Ctrl-C must not leave it unknown whether the lock was taken.
	writing, cancel := kube.Outlast(ctx, time.Second)
	defer cancel()
	lease, err := l.leases.Create(writing, wanted, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		if lease, err = l.leases.Get(ctx, wanted.Name, metav1.GetOptions{}); err == nil {
			if !free(lease) {
				return false, nil
			}
			wanted.ResourceVersion, wanted.UID = lease.ResourceVersion, lease.UID
			lease, err = l.leases.Update(writing, wanted, metav1.UpdateOptions{})
		}
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return false, nil
		}
	}
	if err != nil {
		return false, err
	}
	l.lease, l.renewed = lease, start
	return true, nil
}

func (l *heldLock) keepRenewing(ctx context.Context) {
	// The pause begins when a renewal has ended, since writes wait while one is under way.
	pause := wait.Backoff{Duration: renewInterval}.DelayFunc()
	_ = pause.Until(ctx, false, true, func(ctx context.Context) (lost bool, _ error) {
		ctx, cancel := context.WithTimeout(ctx, trust)
		defer cancel()
		return errors.Is(l.renewIfOlder(ctx, 0), ErrLost), nil
	})
}

// check returns nil only if the lock is still held. It asks the server when the last renewal is too old to tell.
func (l *heldLock) check(ctx context.Context) error { return l.renewIfOlder(ctx, trust) }

func (l *heldLock) renewIfOlder(ctx context.Context, age time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lease == nil {
		return ErrLost
	}
	// The monotonic clock stands still while a laptop sleeps, and the wall clock can be set back.
	if now := time.Now(); max(now.Sub(l.renewed), now.Round(0).Sub(l.renewed.Round(0))) < age {
		return nil
	}
	err := l.renew(ctx)
	for apierrors.IsConflict(err) && ctx.Err() == nil { // the next read says who wrote in between
		err = l.renew(ctx)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrLost) || apierrors.IsNotFound(err):
		l.lease = nil
		l.cancel(ErrLost)
		return ErrLost
	}
	return fmt.Errorf("renewing the lock: %w", err)
}

func (l *heldLock) renew(ctx context.Context) error {
	// Read first: a renewal whose answer was lost has moved the version on.
	lease, err := l.leases.Get(ctx, l.lease.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if holderOf(lease).ID != l.holder.ID {
		return ErrLost
	}
	start := time.Now()
	lease.Spec.RenewTime = &metav1.MicroTime{Time: start}
	if lease, err = l.leases.Update(ctx, lease, metav1.UpdateOptions{}); err == nil {
		l.lease, l.renewed = lease, start
	}
	return err
}

// release gives the lock up. If that fails the lock expires by itself, so there is no error to act on.
func (l *heldLock) release(ctx context.Context) {
	l.cancel(nil)
	l.stopRenewing()
	l.renewing.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	for lease := l.lease; lease != nil && holderOf(lease).ID == l.holder.ID; {
		only := &metav1.Preconditions{UID: &lease.UID, ResourceVersion: &lease.ResourceVersion}
		err := l.leases.Delete(ctx, lease.Name, metav1.DeleteOptions{Preconditions: only})
		if !apierrors.IsConflict(err) {
			break
		}
		if lease, err = l.leases.Get(ctx, lease.Name, metav1.GetOptions{}); err != nil {
			break
		}
	}
	l.lease = nil
}

// Peek says who holds the lock, or returns the zero Holder. It has to trust the holder's clock, so it is for display only.
func Peek(ctx context.Context, client coordinationclient.LeasesGetter, owner manifest.Owner) (Holder, bool, error) {
	lease, err := client.Leases(owner.Namespace).Get(ctx, leaseName(owner), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Holder{}, false, nil
	}
	if err != nil {
		return Holder{}, false, fmt.Errorf("reading the lock: %w", err)
	}
	holder, renewed := holderOf(lease), lease.Spec.RenewTime
	if renewed == nil || time.Since(renewed.Time) >= durationOf(lease) || holder.died() {
		return Holder{}, false, nil
	}
	return holder, true, nil
}

func durationOf(lease *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
}
