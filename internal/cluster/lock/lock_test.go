package lock

import (
	"context"
	"errors"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// server holds one Lease. It stands in for the API server so that these tests can run on a
// simulated clock; e2e has the lock against the real one.
type server struct {
	mu      sync.Mutex
	lease   *coordinationv1.Lease
	version int
}

// link is one machine's way to the server.
type link struct {
	coordinationclient.LeaseInterface
	server *server
	cut    atomic.Bool
	// repeat makes the next update arrive twice, as when its answer was lost.
	repeat atomic.Bool
}

var (
	leases = coordinationv1.Resource("leases")
	shop   = manifest.Owner{App: "shop", Namespace: "shop"}
)

func (l *link) Leases(string) coordinationclient.LeaseInterface { return l }

// request lets do see the Lease, and replace it.
func (l *link) request(creates bool, version string, do func(*coordinationv1.Lease) *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	s := l.server
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case l.cut.Load():
		return nil, errors.New("no route to host")
	case creates && s.lease != nil:
		return nil, apierrors.NewAlreadyExists(leases, "")
	case !creates && s.lease == nil:
		return nil, apierrors.NewNotFound(leases, "")
	case version != "" && version != s.lease.ResourceVersion:
		return nil, apierrors.NewConflict(leases, "", errors.New("modified"))
	}
	if next := do(s.lease); next != s.lease {
		s.lease, s.version = next.DeepCopy(), s.version+1
		if next != nil {
			s.lease.ResourceVersion = strconv.Itoa(s.version)
		}
	}
	return s.lease.DeepCopy(), nil
}

func (l *link) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	return l.request(false, "", func(same *coordinationv1.Lease) *coordinationv1.Lease { return same })
}

func (l *link) Create(_ context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return l.request(true, "", func(*coordinationv1.Lease) *coordinationv1.Lease { return lease })
}

func (l *link) Update(ctx context.Context, lease *coordinationv1.Lease, opts metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	if l.repeat.Swap(false) {
		_, _ = l.Update(ctx, lease, opts)
	}
	return l.request(false, lease.ResourceVersion, func(*coordinationv1.Lease) *coordinationv1.Lease { return lease })
}

func (l *link) Delete(_ context.Context, _ string, opts metav1.DeleteOptions) error {
	_, err := l.request(false, *opts.Preconditions.ResourceVersion, func(*coordinationv1.Lease) *coordinationv1.Lease { return nil })
	return err
}

func take(t *testing.T, from *link, holder Holder) *heldLock {
	t.Helper()
	held, err := acquire(t.Context(), from, shop, holder, func(Holder) {})
	if err != nil {
		t.Fatal(err)
	}
	return held
}

func TestHoldersTakeTurnsHoweverLongTheyHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		var inside atomic.Int32
		var all sync.WaitGroup
		for i := range 5 {
			all.Go(func() {
				named := map[string]int{}
				held, err := acquire(t.Context(), &link{server: s}, shop, Holder{ID: strconv.Itoa(i)}, func(other Holder) {
					named[other.ID]++
					if named[other.ID] > 1 {
						t.Errorf("holder %s was named twice", other)
					}
				})
				if err != nil {
					t.Error(err)
					return
				}
				defer held.release(t.Context())
				defer inside.Add(-1)
				if inside.Add(1) > 1 {
					t.Error("two hold the lock")
				}
				time.Sleep(time.Minute)
				if err := held.check(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if s.lease != nil {
			t.Errorf("the Lease is left: %v", s.lease)
		}
	})
}

func TestSilentHolderLosesTheLockWithin15Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		away, here := &link{server: s}, &link{server: s}
		first := take(t, away, Holder{ID: "first", PID: 1, Processes: "another machine"})
		away.cut.Store(true)
		silent := time.Now()
		second := take(t, here, Holder{ID: "second"})
		defer second.release(t.Context())
		if waited := time.Since(silent); waited > 15*time.Second {
			t.Errorf("the waiter waited %s", waited)
		}
		if first.check(t.Context()) == nil {
			t.Error("a holder that cannot reach the server still trusts its lock")
		}

		away.cut.Store(false)
		<-first.ctx.Done()
		if err := first.check(t.Context()); !errors.Is(err, ErrLost) {
			t.Errorf("got %v", err)
		}
		first.release(t.Context())
		if holder, held, err := Peek(t.Context(), here, shop); err != nil || !held || holder.ID != "second" {
			t.Errorf("after the loser's release the holder is %v, %t, %v", holder, held, err)
		}
	})
}

func TestOutageThatNobodyUsedLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := &link{server: &server{}}
		held := take(t, from, Holder{ID: "only"})
		defer held.release(t.Context())
		from.cut.Store(true)
		time.Sleep(time.Minute + time.Second)
		from.cut.Store(false)
		from.repeat.Store(true)
		if err := held.check(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestHolderThatDiedHereIsNotWaitedFor(t *testing.T) {
	ended := exec.Command("true")
	if err := ended.Run(); err != nil {
		t.Fatal(err)
	}
	dead := Self("up")
	dead.PID = ended.Process.Pid
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		away := &link{server: s}
		defer take(t, away, dead).release(t.Context())
		away.cut.Store(true)
		died := time.Now()
		take(t, &link{server: s}, Self("up")).release(t.Context())
		if waited := time.Since(died); waited > 0 {
			t.Errorf("waited %s", waited)
		}
	})
}
