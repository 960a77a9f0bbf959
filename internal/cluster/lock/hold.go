package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// ErrNoNamespace means that the lock cannot be taken, because the namespace that would hold its Lease does not exist.
var ErrNoNamespace = errors.New("the namespace does not exist")

// Request says whose lock is wanted, and by whom.
type Request struct {
	Leases coordinationclient.LeasesGetter
	Owner  manifest.Owner
	Holder Holder
	// Waiting is called once for each other holder that has to be waited for.
	Waiting func(Holder)
}

// Hold waits for the lock, calls do, and releases the lock. If another deploy takes the lock meanwhile, every write
// under do's context fails, that context ends, and Hold returns ErrLost.
func Hold(ctx context.Context, r Request, do func(context.Context) error) error {
	held, err := acquire(ctx, r.Leases, r.Owner, r.Holder, r.Waiting)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("taking the lock in namespace %s: %w", r.Owner.Namespace, ErrNoNamespace)
	}
	if err != nil {
		return err
	}
	defer held.release(ctx)

	// A move holds two locks, one inside the other, and a write needs both.
	fence := func(writing context.Context) error { return cmp.Or(held.check(writing), kube.Fence(ctx)) }
	err = do(kube.WithFence(held.ctx, fence))
	if err != nil && (errors.Is(err, ErrLost) || errors.Is(context.Cause(held.ctx), ErrLost)) {
		return ErrLost
	}
	return err
}
