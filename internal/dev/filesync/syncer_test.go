package filesync

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

func TestPodsMatchTheTreeWhileBothChange(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, nil, buildtest.Files{"src/keep": "0", "src/a/0": "0", "src/a/x/1": "0", "src/b/0": "0"})
		r.startPod("stays")
		for round := range 15 {
			var pods sync.WaitGroup
			pods.Go(func() {
				r.startPod(fmt.Sprint(round))
				r.deletePod(fmt.Sprint(round - 2))
			})
			for range 3 {
				folder := []string{"a", "a/x", "b", "new", "new/deep"}[random.IntN(5)]
				name := fmt.Sprint(folder, "/", random.IntN(2))
				switch random.IntN(4) {
				case 0:
					must(t, os.RemoveAll(r.path(folder)))
				case 1:
					must(t, os.RemoveAll(r.path(name)))
				default:
					r.save(name, fmt.Sprint(random.IntN(3)))
				}
			}
			r.save("keep", fmt.Sprint("round ", round))
			r.Hint(r.path("keep"))
			must(t, r.scan())
			pods.Wait()
			r.await()
		}
		if !r.Close() {
			t.Error("Close says that nothing was written")
		}
	}
}

func TestAFolderStaysIfItHoldsMoreThanWasCopied(t *testing.T) {
	t.Parallel()
	base := tree{"/app": aFolder, "/app/shared": aFolder, "/app/shared/base": "1", "/app/empty": aFolder, "/app/later": aFolder, "/app/later/base": "1"}
	r := newRig(t, base, buildtest.Files{"src/keep": "1", "src/shared/own": "1", "src/shared/sub/own": "1", "src/empty/own": "1", "src/mounted/own": "1"})
	r.startPod("one")
	r.save("later/own", "1")
	must(t, r.scan())
	for _, folder := range []string{"shared", "empty", "later", "mounted"} {
		must(t, os.RemoveAll(r.path(folder)))
	}
	must(t, r.scan())
	r.startPod("two")
	r.base = tree{"/app/mounted": aFolder}
	for name, content := range base {
		r.base[name] = content
	}
	r.await()
}

func TestNoFolderIsDeletedBehindALink(t *testing.T) {
	paths := stackOf(t, tree{"/lib": "no folder", "/usr/lib/python/os.py": ""})
	if paths.onlyCopied("/lib/python", false, nil) || !paths.onlyCopied("/usr/lib/new/deep", false, nil) {
		t.Error("/lib/python must stay, and /usr/lib/new/deep go")
	}
}

func TestASaveThatIsUndoneWithNoEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, buildtest.Files{"src/__init__.py": ""})
	r.startPod("one")
	r.save("__init__.py", "oops")
	r.Hint(r.path("__init__.py"))
	r.await()
	r.save("__init__.py", "")
	must(t, r.scan())
	r.readAgain(t.Context())
	r.await()
}

func TestWhatTakesADeploy(t *testing.T) {
	t.Parallel()
	files := buildtest.Files{"Dockerfile": "FROM base\nCOPY defaults /app\nCOPY src /app", "defaults/both": "0", "src/both": "1", "src/page": "1"}
	for reason, change := range map[string]func(*rig){
		"pod one: the write failed": func(r *rig) { r.failures = 1000 },
		"pod two has crashed":       func(r *rig) { r.setPod("two", corev1.ContainerStatus{Name: "app", RestartCount: 2}) },
		"changed from elsewhere":    func(r *rig) { r.replaced.Store(true) },
		"an earlier COPY may have":  func(r *rig) { must(t, os.Remove(r.path("both"))) },
		"data is a volume":          func(r *rig) { r.save("mounted/data/seed", "1") },
	} {
		r := newRig(t, nil, files)
		change(r)
		r.startPod("one")
		r.save("page", "2")
		buildtest.WantError(t, r.scan(), reason)
	}
}

func TestASaveThatNoPodWouldGetTakesADeploy(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, buildtest.Files{"src/page": "1"})
	r.save("page", "2")
	buildtest.WantError(t, r.scan(), "no pod runs web:1")

	r.startPod("undone")
	r.fakeCluster.mu.Lock()
	undone := r.fakeCluster.running["undone"].DeepCopy()
	undone.Spec.Containers[0].Image = "web:0"
	r.fakeCluster.running["undone"] = undone
	r.fakeCluster.mu.Unlock()
	r.save("page", "3")
	buildtest.WantError(t, r.scan(), "deployment/web no longer runs web:1")
}

func TestThePodsOfAnotherDeployGetNoFiles(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, buildtest.Files{"src/page": "1"})
	r.startPod("ours")
	r.save("page", "2")
	must(t, r.scan())
	r.replaced.Store(true)
	r.startPod("theirs")
	r.catchUp(t.Context())
	r.Close()
	if got := r.files["theirs"]["/app/page"]; got != "1" || r.marked["theirs"] {
		t.Errorf("the new pod has %q, and is marked: %t", got, r.marked["theirs"])
	}
}
