package listwatch

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// server imitates the faults that a real API server has only now and then. A test takes each turn.
type server struct {
	lists   chan func() (*corev1.PodList, error)
	watches chan *watch.FakeWatcher
	from    string
}

func newServer() (*server, *Cache[*corev1.Pod]) {
	s := &server{lists: make(chan func() (*corev1.PodList, error), 8), watches: make(chan *watch.FakeWatcher)}
	return s, New[*corev1.Pod](s, metav1.ListOptions{})
}

func (s *server) List(ctx context.Context, _ metav1.ListOptions) (*corev1.PodList, error) {
	select {
	case answer := <-s.lists:
		return answer()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *server) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w := watch.NewFake()
	s.from = opts.ResourceVersion
	select {
	case s.watches <- w:
		return w, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *server) has(version string, names ...string) {
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: version}}
	for _, name := range names {
		list.Items = append(list.Items, *pod(name))
	}
	s.lists <- func() (*corev1.PodList, error) { return list, nil }
}

func (s *server) fails(err error) { s.lists <- func() (*corev1.PodList, error) { return nil, err } }

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: "1"}}
}

var (
	errAway      = errors.New("connection refused")
	errForbidden = apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no"))
)

func TestFollowListsAgainAfterEachFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newServer()
		s.has("10", "a")
		if err := m.Load(t.Context()); err != nil {
			t.Fatal(err)
		}
		var changes []string
		go m.Follow(t.Context(), func(c Change[*corev1.Pod]) {
			changes = append(changes, map[bool]string{false: "+", true: "-"}[c.Removed]+c.Object.Name)
		})
		watching := func(from string) *watch.FakeWatcher {
			w := <-s.watches
			if s.from != from || m.Err() != nil {
				t.Fatalf("watching from %q with error %v, want %q", s.from, m.Err(), from)
			}
			return w
		}

		w := watching("10")
		w.Add(pod("b"))
		w.Action(watch.Bookmark, &corev1.Pod{})
		w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		s.has("20", "b", "c")

		watching("20").Stop()
		s.fails(errAway)
		time.Sleep(time.Minute)
		if m.Err() == nil || len(m.Items()) != 2 {
			t.Errorf("while the server is away: %v, %d items", m.Err(), len(m.Items()))
		}
		s.fails(errForbidden)
		s.has("5", "b", "c")
		watching("5").Delete(pod("b"))
		synctest.Wait()
		if want := []string{"+b", "-a", "+c", "-b"}; !slices.Equal(changes, want) {
			t.Errorf("got %v, want %v", changes, want)
		}
	})
}

func TestSyncOutlastsARestartButNotARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newServer()
		s.fails(errForbidden)
		if err := m.Sync(t.Context()); !apierrors.IsForbidden(err) {
			t.Errorf("got %v", err)
		}
		s.fails(errAway)
		s.fails(apierrors.NewServiceUnavailable("starting"))
		s.fails(errForbidden)
		s.has("1", "a")
		if err := m.Sync(t.Context()); err != nil || len(m.Items()) != 1 {
			t.Errorf("got %v and %d items", err, len(m.Items()))
		}
	})
}
