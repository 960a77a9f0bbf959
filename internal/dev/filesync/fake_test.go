package filesync

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/listwatch"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

var must = buildtest.Must

// tree has the content of each file by its path, and aFolder for each folder.
type tree map[string]string

const aFolder = "(folder)"

// fakeCluster has pods of one container, which is named as its pod is.
type fakeCluster struct {
	t       *testing.T
	image   tree
	changed listwatch.Notifier

	mu       sync.Mutex
	running  map[string]*corev1.Pod
	files    map[string]tree
	marked   map[string]bool
	failures int // of the next writes
}

func (f *fakeCluster) startPod(name string) {
	f.setPod(name, corev1.ContainerStatus{Name: "app", ContainerID: "containerd://" + name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}})
}

func (f *fakeCluster) setPod(name string, status corev1.ContainerStatus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.files[name], f.running[name] = maps.Clone(f.image), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "web"}, OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "web:1"}}},
		Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}},
	}
	f.changed.Notify()
}

func (f *fakeCluster) deletePod(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.running, name)
	delete(f.files, name)
	f.changed.Notify()
}

func (f *fakeCluster) follow(ctx context.Context, changed func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.changed:
			changed()
		}
	}
}

func (f *fakeCluster) pods(string) []*corev1.Pod {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.running))
}

func (*fakeCluster) connect(context.Context, *container)           {}
func (*fakeCluster) run(context.Context, *container, string) error { return nil }
func (*fakeCluster) open()                                         {}
func (*fakeCluster) close()                                        {}

func (*fakeCluster) logTail(context.Context, *container) string { return "" }

func (*fakeCluster) attach(context.Context, *container, io.Reader, io.Writer) error {
	return errors.New("the fake has no supervisor")
}

func (f *fakeCluster) mark(_ context.Context, pod *corev1.Pod) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.marked[pod.Name] = true
	return nil
}

func (f *fakeCluster) ended(_ context.Context, c *container) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.running[c.id] == nil
}

func (f *fakeCluster) write(_ context.Context, c *container, writes []write) error {
	data, err := layer(writes)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.marked[c.pod.Name] {
		f.t.Errorf("pod %s is written to before it is marked", c.pod.Name)
	}
	f.failures--
	if err != nil || f.failures >= 0 || f.running[c.id] == nil {
		return errors.Join(err, errors.New("the write failed"))
	}
	return f.files[c.id].apply(data)
}

// apply follows containerd, which makes the missing folders of any entry.
func (t tree) apply(layer []byte) error {
	for archive := tar.NewReader(bytes.NewReader(layer)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Join("/", header.Name)
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			t[dir] = aFolder
		}
		switch base, deleted := strings.CutPrefix(path.Base(name), whiteout); {
		case deleted:
			gone := path.Join(path.Dir(name), base)
			maps.DeleteFunc(t, func(name, _ string) bool { return name == gone || strings.HasPrefix(name, gone+"/") })
		case header.Typeflag == tar.TypeDir:
			t[name] = aFolder
		case header.Typeflag == tar.TypeLink:
			t[name] = t["/"+header.Linkname]
		default:
			data, _ := io.ReadAll(archive)
			t[name] = string(data)
		}
	}
}

// rig is a Syncer for an image that has src at /app, on a base with some files of its own.
type rig struct {
	*fakeCluster
	*Syncer
	dir      string
	base     tree
	store    *build.Store
	scanned  *build.Inputs
	replaced atomic.Bool
}

const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {spec: {containers: [{name: app, image: "web:1", volumeMounts: [{name: v, mountPath: /app/mounted/data}]}]}}}}`

func newRig(t *testing.T, base tree, files buildtest.Files) *rig {
	all := buildtest.Files{"Dockerfile": "FROM base\nCOPY src /app"}
	maps.Copy(all, files)
	dir, err := filepath.EvalSymlinks(buildtest.Folder(t, all))
	must(t, err)
	r := &rig{dir: dir, base: base, fakeCluster: &fakeCluster{
		t: t, changed: listwatch.NewNotifier(), running: map[string]*corev1.Pod{}, files: map[string]tree{}, marked: map[string]bool{},
	}}
	r.store, err = build.OpenStore(t.TempDir())
	must(t, err)
	t.Cleanup(func() { _ = r.store.Close() })
	r.scanned, r.image = r.inputs(), r.built()
	var workload manifest.Object
	must(t, yaml.Unmarshal([]byte(deployment), &workload))
	i := newImage(Image{Built: release.Image{Name: "web", Ref: "web:1"}, Inputs: r.scanned}, []*manifest.Object{&workload}, "")
	i.list = func(context.Context) ([]stack, error) { return []stack{stackOf(t, base, r.image)}, nil }
	allowed := func(context.Context) error {
		if r.replaced.Load() {
			return ErrReleaseReplaced
		}
		return nil
	}
	r.Syncer = start(t.Context(), r.fakeCluster, []*image{i}, caller{allowed, func(Report) {}, func(Exit) {}, func(string) {}, filepath.Base})
	t.Cleanup(func() { r.Close() })
	return r
}

func stackOf(t *testing.T, layers ...tree) (s stack) {
	store := newBlobs(t)
	for _, layer := range layers {
		var entries []string
		for name, content := range layer {
			entries = append(entries, strings.Replace(name+"="+content, "="+aFolder, "/", 1))
		}
		index, err := layerReader{store, map[digest.Digest]*layerIndex{}}.index(context.Background(), store.layer(entries...))
		must(t, err)
		s = append(s, index)
	}
	return s
}

func (r *rig) inputs() *build.Inputs {
	in, err := r.store.Inputs(r.t.Context(), build.Spec{Name: "web", Context: r.dir}, build.InputOptions{})
	must(r.t, err)
	return in
}

// built is what an image of the working tree would have.
func (r *rig) built() tree {
	built := tree{}
	maps.Copy(built, r.base)
	must(r.t, fs.WalkDir(os.DirFS(r.path("")), ".", func(name string, entry fs.DirEntry, err error) error {
		content := []byte(aFolder)
		if err == nil && !entry.IsDir() {
			content, err = os.ReadFile(r.path(name))
		}
		built[path.Join("/app", name)] = string(content)
		return err
	}))
	return built
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, "src", name) }

func (r *rig) save(name, content string) {
	must(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	must(r.t, os.WriteFile(r.path(name), []byte(content), 0o644))
}

// scan does what the watcher does.
func (r *rig) scan() error {
	now := r.inputs()
	changed := now.Changed(r.scanned)
	r.scanned = now
	if len(changed) == 0 {
		return nil
	}
	_, err := r.Sync(r.t.Context(), map[string]Change{"web": {changed, now}})
	return err
}

// await waits until every pod has what a new image would.
func (r *rig) await() {
	r.t.Helper()
	want := r.built()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		var wrong tree
		r.fakeCluster.mu.Lock()
		for _, got := range r.files {
			if !maps.Equal(got, want) {
				wrong = maps.Clone(got)
			}
		}
		r.fakeCluster.mu.Unlock()
		if wrong == nil {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("a pod has\n%v, and the working tree\n%v", wrong, want)
		}
	}
}
