package lock

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
)

func request(from *link, id string) Request {
	return Request{Leases: from, Owner: shop, Holder: Holder{ID: id}, Waiting: func(Holder) {}}
}

func TestHoldReleasesTheLockAfterAnError(t *testing.T) {
	s, failure := &server{}, errors.New("refused")
	err := Hold(t.Context(), request(&link{server: s}, "first"), func(context.Context) error {
		if s.lease == nil {
			t.Error("there is no Lease while the lock is held")
		}
		return failure
	})
	if !errors.Is(err, failure) || s.lease != nil {
		t.Errorf("got the error %v and the Lease %v", err, s.lease)
	}
}

func TestLosingTheOuterOfTwoLocksStopsWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer := &link{server: &server{}}
		err := Hold(t.Context(), request(outer, "first"), func(ctx context.Context) error {
			return Hold(ctx, request(&link{server: &server{}}, "first"), func(ctx context.Context) error {
				outer.cut.Store(true)
				defer take(t, &link{server: outer.server}, Holder{ID: "second"}).release(ctx)
				outer.cut.Store(false)
				if err := kube.Fence(ctx); !errors.Is(err, ErrLost) {
					t.Errorf("the check before a write gave %v", err)
				}
				time.Sleep(time.Second)
				return ctx.Err()
			})
		})
		if !errors.Is(err, ErrLost) {
			t.Errorf("got %v", err)
		}
	})
}
