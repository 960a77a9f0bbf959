package chart

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/replay"
)

// home is a chart on disk, and a cluster in memory to which it is deployed.
type home struct {
	*testing.T
	dir        string
	live       manifest.Set
	state      State
	memory     replay.Memory
	now        time.Time
	regenerate []string
	pending    PendingSecret
	apis       []string
	// helmRevision is set once Helm has installed the release.
	helmRevision int
}

func newHome(t *testing.T) *home {
	h := &home{T: t, dir: t.TempDir(), live: manifest.Set{}, now: time.Now()}
	h.write("Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}")
	return h
}

func (h *home) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *home) write(name, content string) {
	path := filepath.Join(h.dir, name)
	h.check(os.MkdirAll(filepath.Dir(path), 0o700))
	h.check(os.WriteFile(path, []byte(content), 0o600))
}

func (h *home) APIs(context.Context) (APIs, error) {
	return APIs{Version: version.Info{GitVersion: "v1.34.0"}, Names: h.apis}, nil
}

func (h *home) Get(_ context.Context, ref manifest.Ref) (*manifest.Object, error) {
	return h.live[ref.Key].DeepCopy(), nil
}

func (h *home) ClusterScoped(context.Context, schema.GroupVersionKind) bool { return false }

func (h *home) HelmRevision(context.Context, string, string) (int, error) { return h.helmRevision, nil }

func (h *home) open() *Release {
	release, err := Open(h.Context(), Request{Release: "db", Namespace: "home", Source: Source{Path: h.dir}}, Options{})
	h.check(err)
	return release
}

func (h *home) render() (Rendered, error) {
	deployed := map[manifest.Key]bool{}
	for _, key := range h.state.Objects {
		deployed[key] = true
	}
	return h.open().Render(h.Context(), Deployment{
		Cluster: h, Earlier: h.state, Memory: h.memory, Deployed: deployed, Now: h.now, Regenerate: h.regenerate, Pending: h.pending,
		Locate: func(out replay.Output) (map[string]replay.Location, error) {
			locations := map[string]replay.Location{}
			for _, object := range out.Objects {
				locations[object.ID] = replay.Location{Ref: manifest.RefOf(applied(object.Object))}
			}
			return locations, nil
		},
	})
}

func applied(object *manifest.Object) *manifest.Object {
	object = object.DeepCopy()
	object.SetNamespace(cmp.Or(object.GetNamespace(), "home"))
	if manifest.KeyOf(object).Is(manifest.Secret) {
		manifest.FoldStringData(object)
	}
	return object
}

func (h *home) apply(out replay.Output) {
	h.live = manifest.Set{}
	for _, object := range out.Objects {
		h.live[manifest.KeyOf(applied(object.Object))] = applied(object.Object)
	}
}

// deploy is a deploy that changes something in the app. What it stores goes through JSON.
func (h *home) deploy() Rendered {
	h.Helper()
	rendered, err := h.render()
	h.check(cmp.Or(err, rendered.Blocked))
	h.apply(rendered.Changed.Output)
	text, err := json.Marshal([]any{rendered.Changed.State, h.memory.With(rendered.Changed.Memory)})
	h.check(err)
	h.state, h.memory = State{}, replay.Memory{}
	h.check(json.Unmarshal(text, &[]any{&h.state, &h.memory}))
	return rendered
}

// repeats fails unless a deploy with nothing changed has the last one's output.
func (h *home) repeats() {
	h.Helper()
	rendered, err := h.render()
	h.check(err)
	if rendered.Repeat.Text != h.state.Output {
		h.Fatalf("a repeat gives\n%s\nafter\n%s", rendered.Repeat.Text, h.state.Output)
	}
}

func (h *home) installWithHelm() {
	h.renderPlainly()
	h.helmRevision = 1
}

func (h *home) down() {
	h.memory = h.memory.Refreshed(h.live)
	h.live, h.state, h.helmRevision = manifest.Set{}, State{}, 0
}

func (h *home) objects() []*manifest.Object {
	var objects []*manifest.Object
	for _, key := range slices.SortedFunc(maps.Keys(h.live), manifest.Compare) {
		objects = append(objects, h.live[key])
	}
	return objects
}

func (h *home) yaml() (text string) {
	for _, object := range h.objects() {
		text += "---\n" + manifest.YAML(object)
	}
	return text
}

func (h *home) secret(name string) map[string]string {
	return manifest.Data(h.live[manifest.SecretRef("home", name).Key])
}

func (h *home) setSecret(name, key, value string) {
	data := h.secret(name)
	data[key] = value
	h.live[manifest.SecretRef("home", name).Key].Object["data"] = manifest.NewSecret("home", name, data).Object["data"]
}
