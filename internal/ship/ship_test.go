package ship

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// These tests are for the race detector, and run in a synctest bubble, which fails if a goroutine
// is left behind. e2e tests the real builder and destinations.

const commit = "1ded273"

var amd64 = ocispec.Platform{OS: "linux", Architecture: "amd64"}

func imageOf(name, content string) release.Image {
	return release.Image{Name: name, Inputs: digest.FromString(content), Variants: map[string]release.Variant{"linux/amd64": {ID: digest.FromString(content)}}}
}

// fake is a source whose builds take a second, and a destination.
type fake struct {
	buildErr   map[string]error
	connectErr error
	// lost counts, for each image, the uploads that find its content gone.
	lost map[string]int
	// taken tags are known to be; raced ones turn out to be when they are set.
	taken, raced []string

	mu      sync.Mutex
	events  []string
	pending atomic.Int32
}

func (f *fake) note(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, fmt.Sprintf(format, args...))
}

func (f *fake) eventsOf(name string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(f.events), func(e string) bool { return !strings.Contains(e, name) }), ", ")
}

func (f *fake) Hash(_ context.Context, name string, _ []ocispec.Platform) (digest.Digest, error) {
	return imageOf(name, name).Inputs, nil
}

func (f *fake) Matches(_ context.Context, name string, _ []ocispec.Platform, recorded digest.Digest) (bool, error) {
	return imageOf(name, name).Inputs == recorded, nil
}

func (f *fake) Provenance(_ context.Context, _ string, _ []ocispec.Platform, state git.State) (project.Provenance, error) {
	return project.Provenance{Commit: state.Commit}, nil
}

func (f *fake) Build(ctx context.Context, r Request, onLayer func(ocispec.Descriptor)) (release.Image, error) {
	name := r.Name
	f.note("build %s", name)
	onLayer(ocispec.Descriptor{})
	if f.buildErr[name] != nil {
		return release.Image{}, f.buildErr[name]
	}
	select {
	case <-time.After(time.Second):
		return imageOf(name, name), nil
	case <-ctx.Done():
		return release.Image{}, ctx.Err()
	}
}

func (f *fake) Repair(_ context.Context, name string, _ []ocispec.Platform) error {
	f.note("repair %s", name)
	return nil
}

func (f *fake) Connected(context.Context) error { return f.connectErr }

// Prepare and UploadLayer end only when they are cancelled, and then take a moment.
func (f *fake) Prepare(ctx context.Context, r Request) {
	f.UploadLayer(ctx, r, ocispec.Descriptor{})
}

func (f *fake) UploadLayer(ctx context.Context, _ Request, _ ocispec.Descriptor) {
	f.pending.Add(1)
	defer f.pending.Add(-1)
	<-ctx.Done()
	time.Sleep(time.Millisecond)
}

func (f *fake) Upload(_ context.Context, r Request, _ release.Image) error {
	f.note("upload %s", r.Name)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lost[r.Name] > 0 {
		f.lost[r.Name]--
		return ErrUnavailable
	}
	return nil
}

func (f *fake) Named(image release.Image, tag string) release.Image {
	return LocalStore{}.Named(image, tag)
}

func (f *fake) Taken(_ context.Context, _ Request, image release.Image) (bool, error) {
	return slices.Contains(f.taken, image.Ref), nil
}

func (f *fake) Tag(_ context.Context, _ Request, image release.Image) error {
	if slices.Contains(f.raced, image.Ref) {
		return fleet.ErrTagTaken
	}
	f.note("tag %s", image.Ref)
	return nil
}

func (f *fake) request(name string) Request {
	return Request{Name: name, To: f, Targets: Targets{Platforms: []ocispec.Platform{amd64}}}
}

func (f *fake) running(name, content string) Request {
	r := f.request(name)
	r.Running = f.Named(imageOf(name, content), "0000000")
	return r
}

func (f *fake) ship(t *testing.T, s Shipper, requests ...Request) ([]Result, error) {
	t.Helper()
	s.Report, s.Source, s.State = progress.Discard{}, f, git.State{Commit: commit + strings.Repeat("0", 33)}
	results, err := s.Ship(t.Context(), requests)
	if n := f.pending.Load(); n != 0 {
		t.Errorf("%d uploads outlived Ship", n)
	}
	return results, err
}

func TestEachImageGetsTheLeastWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{lost: map[string]int{"gone": 1, "corrupt": 1}, taken: []string{"taken:" + commit}, raced: []string{"raced:" + commit}}
		var snapshots atomic.Int32
		old := f.Named(imageOf("restored", "old"), "1111111")
		restored := f.running("restored", "new")
		restored.Restore = &old
		results, err := f.ship(t, Shipper{DuringBuild: func() { time.Sleep(time.Minute); snapshots.Add(1) }},
			f.running("same", "same"), f.running("edited", "before"), f.running("gone", "gone"),
			f.request("corrupt"), f.request("taken"), f.request("raced"), restored)
		if err != nil || snapshots.Load() != 1 {
			t.Fatalf("%d snapshots, %v", snapshots.Load(), err)
		}
		suffix := func(name string) string { return commit + "-" + digest.FromString(name).Encoded()[:8] }
		for i, want := range []string{
			"upload same, tag same:0000000",
			"build edited, upload edited, tag edited:" + commit,
			"upload gone, build gone, upload gone, tag gone:0000000",
			"build corrupt, upload corrupt, repair corrupt, build corrupt, upload corrupt, tag corrupt:" + commit,
			"build taken, upload taken, tag taken:" + suffix("taken"),
			"build raced, upload raced, tag raced:" + suffix("raced"),
			"upload restored, tag restored:1111111",
		} {
			r := results[i]
			if got := f.eventsOf(r.Image.Name); got != want || !strings.HasSuffix(want, r.Image.Ref) || r.Built != strings.Contains(want, "build") {
				t.Errorf("got %q and %s (built: %t), want %q", got, r.Image.Ref, r.Built, want)
			}
		}
	})
}

func TestAFailureEndsTheOtherBuildsAndTagsNothing(t *testing.T) {
	failure := errors.New("failure")
	for name, test := range map[string]struct {
		f       *fake
		shipper Shipper
		took    time.Duration
	}{
		"build":          {&fake{buildErr: map[string]error{"b": failure}}, Shipper{}, 0},
		"connection":     {&fake{connectErr: failure}, Shipper{}, 0},
		"source changed": {&fake{}, Shipper{BeforeTag: func() error { return failure }}, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, began := test.f, time.Now()
				if _, err := f.ship(t, test.shipper, f.request("a"), f.request("b"), f.request("c")); !errors.Is(err, failure) {
					t.Errorf("got %v", err)
				}
				if took := time.Since(began).Truncate(time.Second); took != test.took || f.eventsOf("tag") != "" {
					t.Errorf("after %s of the bubble's clock: %v", took, f.events)
				}
			})
		})
	}
}

func TestRestoreRefusesLostContentAndATakenTag(t *testing.T) {
	f := &fake{lost: map[string]int{"lost": 1}, taken: []string{"taken:1111111"}}
	for name, want := range map[string]string{"lost": "lost:1111111 is missing from a node", "taken": "a node has taken:1111111 for other content"} {
		r := f.request(name)
		r.Restore = new(f.Named(imageOf(name, name), "1111111"))
		if _, err := f.ship(t, Shipper{}, r); err == nil || !strings.Contains(err.Error(), want) || f.eventsOf("build")+f.eventsOf("tag") != "" {
			t.Errorf("%s: got %v after %v", name, err, f.events)
		}
	}
}

func TestMemoKeepsAnErrorButNotACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m memo[string, int]
		var calls atomic.Int32
		failure := errors.New("failure")
		ctx, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		callers.Go(func() {
			if _, err := m.get(ctx, "key", func() (int, error) { <-ctx.Done(); return 0, ctx.Err() }); !errors.Is(err, context.Canceled) {
				t.Errorf("the cancelled caller got %v", err)
			}
		})
		synctest.Wait()
		for range 4 {
			callers.Go(func() {
				if _, err := m.get(t.Context(), "key", func() (int, error) { calls.Add(1); return 0, failure }); !errors.Is(err, failure) {
					t.Errorf("a waiting caller got %v", err)
				}
			})
		}
		synctest.Wait()
		cancel()
		callers.Wait()
		if calls.Load() != 1 || len(m.computed()) != 0 {
			t.Errorf("computed %d times: %v", calls.Load(), m.computed())
		}
	})
}
