package fleet_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

func restConfig() (*rest.Config, error) {
	return clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
}

// clusterNode is one of the test cluster's, reached as an ordinary user.
func clusterNode(t *testing.T, name string) (target, *typedcore.CoreV1Client) {
	labtest.Require(t)
	cfg, err := restConfig()
	must(t, err)
	core := typedcore.NewForConfigOrDie(cfg)
	node, err := core.Nodes().Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return target{
		opts: fleet.Options{SSHUser: "deploy", REST: cfg, CacheDir: t.TempDir(), Owner: unique()},
		node: node, shared: true,
		ctr: func(args ...string) string {
			t.Helper()
			out, err := transport.Run(t.Context(), transport.SSH{Host: name, Share: string(node.UID)}, nil, append([]string{"ctr", "-n", "k8s.io"}, args...)...)
			must(t, err)
			return string(out)
		},
	}, core
}

// onBothNodes runs a parallel test once for each version of containerd.
func onBothNodes(t *testing.T, test func(t *testing.T, name string)) {
	t.Parallel()
	for _, name := range []string{"node1", "node2"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name)
		})
	}
}

func program(t *testing.T, name string) []byte {
	path, err := exec.LookPath(name)
	must(t, err)
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// shell is a layer with as much of a system as the helper image needs, buildctl aside.
func shell(t *testing.T, store nodetest.Store) nodetest.Layer {
	links := map[string]string{}
	for _, name := range []string{"sh", "timeout", "head", "df", "id", "grep", "sleep"} {
		links["bin/"+name] = "busybox"
	}
	return store.Files(t, map[string][]byte{"bin/busybox": program(t, "busybox"), "unique": []byte(unique())}, links)
}

// TestViaPod also shows that the kubelet runs what is imported, since the helper's image is.
func TestViaPod(t *testing.T) {
	onBothNodes(t, func(t *testing.T, name string) {
		tg, core := clusterNode(t, name)
		ctx, store, overSSH := t.Context(), nodetest.NewStore(t), tg.reach(t)
		ref, base := "helper/"+unique(), shell(t, store)
		ship(t, overSSH, ref+":base", store.Image(t, base).Descriptor, store)
		tg.ctr("content", "rm", base.Digest.String()) // as discard_unpacked_layers does
		image := store.Image(t, base, store.Files(t, map[string][]byte{"bin/buildctl": program(t, "buildctl")}, nil))
		ship(t, overSSH, ref+":1", image.Descriptor, store)
		helpersGone := func() bool {
			pods, err := core.Pods(transport.HelperNamespace).List(ctx, metav1.ListOptions{})
			must(t, err)
			return !slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return strings.HasPrefix(p.Spec.Containers[0].Image, ref) })
		}

		pod := tg
		pod.opts.Via, pod.opts.HelperImage, pod.opts.Owner = "pod", ref+":1", unique()
		if name == "node1" {
			t.Run("suite", func(t *testing.T) { suite(t, pod, "helper pod, buildctl") })
		} else {
			j := pod.job(store, store.Image(t, store.Random(t, 4<<20)))
			j.HangAt = 1 << 20
			j.killMidway(t)
			nodetest.Eventually(t, "the killed run's helper has gone", helpersGone)
		}

		t.Run("an image in use waits for the next time", func(t *testing.T) {
			n := pod.reach(t)
			_, err := n.Retain(ctx, nil)
			must(t, err)
			if report := n.Check(ctx); report.TotalBytes == 0 || report.ReserveBytes != 0 {
				t.Errorf("want the disk's size, and this kubelet's lack of a threshold; got %+v", report)
			}
			_, err = overSSH.Retain(ctx, nil)
			must(t, err)
			wantImage(t, overSSH, ref+":base", "")
			wantImage(t, overSSH, ref+":1", image.Config.Digest)
		})
		nodetest.Eventually(t, "the helper has gone", helpersGone)
		if row := tg.ctr("images", "ls", "name==docker.io/"+ref+":1"); strings.Contains(row, "pinned") {
			t.Errorf("an image with no owner is still pinned:\n%s", row)
		}
		if os.Getenv("SHIPIT_SOAK") == "" {
			return // the kubelet may take a minute to remove the container
		}
		nodetest.Eventually(t, "the image has gone", func() bool {
			_, err := overSSH.Retain(ctx, nil)
			must(t, err)
			found, err := overSSH.Lookup(ctx, ref+":1")
			return err == nil && found.ID == ""
		})
	})
}

func TestExited(t *testing.T) {
	onBothNodes(t, func(t *testing.T, name string) {
		tg, core := clusterNode(t, name)
		ctx, store, ref, n := t.Context(), nodetest.NewStore(t), "exited/"+unique()+":1", tg.reach(t)
		ship(t, n, ref, store.Image(t, shell(t, store)).Descriptor, store)
		pod, err := core.Pods("default").Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "exited-"},
			Spec: corev1.PodSpec{NodeName: name, RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(0)),
				Containers: []corev1.Container{
					{Name: "ends", Image: ref, Command: []string{"sleep", "0"}},
					{Name: "stays", Image: ref, Command: []string{"sleep", "600"}},
				}},
		}, metav1.CreateOptions{})
		must(t, err)
		defer func() {
			must(t, core.Pods("default").Delete(ctx, pod.Name, metav1.DeleteOptions{}))
			_, err := n.Retain(ctx, nil)
			must(t, err)
		}()
		var statuses []corev1.ContainerStatus
		nodetest.Eventually(t, "one container has ended and one runs", func() bool {
			now, err := core.Pods("default").Get(ctx, pod.Name, metav1.GetOptions{})
			must(t, err)
			statuses = now.Status.ContainerStatuses
			return len(statuses) == 2 && statuses[0].State.Terminated != nil && statuses[1].State.Running != nil
		})
		for _, c := range statuses {
			if exited, err := n.Exited(ctx, strings.TrimPrefix(c.ContainerID, "containerd://")); err != nil || exited != (c.Name == "ends") {
				t.Errorf("%s: Exited = %t, %v", c.Name, exited, err)
			}
		}
		if exited, err := n.Exited(ctx, unique()); exited || err == nil {
			t.Errorf("an unknown container: Exited = %t, %v", exited, err)
		}
	})
}

func TestWayIsRemembered(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"node1", "node2"} {
		tg, _ := clusterNode(t, name)
		var written []string
		for range 2 {
			tg.reach(t)
			written = append(written, nodetest.Output(t, exec.Command("grep", "-rh", "found", tg.opts.CacheDir)))
		}
		if written[0] != written[1] {
			t.Errorf("%s was searched again:\n%s%s", name, written[0], written[1])
		}
	}
}

func TestViaPodWithoutItsImage(t *testing.T) {
	t.Parallel()
	tg, _ := clusterNode(t, "node1")
	tg.opts.Via, tg.opts.HelperImage = "pod", "workstation:5000/absent/"+unique()
	_, err := tg.tryReach(t)
	wantError(t, err, "node1: starting a helper pod", tg.opts.HelperImage, "set helperImage")
}

// The second containerd has the same version, serves CRI, and sits where it is looked for first.
// Others who reach the node meanwhile would find it too, hence the name.
func TestDisruptSecondContainerd(t *testing.T) {
	labtest.Disruptive(t)
	tg, core := clusterNode(t, "node2")
	ctx, store, ref := t.Context(), nodetest.NewStore(t), "second/"+unique()+":1"
	n := tg.reach(t)
	ship(t, n, ref, store.Image(t, shell(t, store)).Descriptor, store)
	pod, err := core.Pods("default").Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "second-containerd-"},
		Spec: corev1.PodSpec{NodeName: "node2", TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []corev1.Container{{Name: "main", Image: ref, Command: []string{"sleep", "600"}}}},
	}, metav1.CreateOptions{})
	must(t, err)
	defer func() {
		must(t, core.Pods("default").Delete(ctx, pod.Name, metav1.DeleteOptions{}))
		_, err := n.Retain(ctx, nil)
		must(t, err)
	}()
	nodetest.Eventually(t, "the pod runs", func() bool {
		now, err := core.Pods("default").Get(ctx, pod.Name, metav1.GetOptions{})
		return err == nil && now.Status.Phase == corev1.PodRunning
	})
	second, err := transport.SSH{Host: "node2"}.Start(ctx, []string{"sh", "-c", `mkdir -p /run/k3s/containerd; cd /run/k3s; ` +
		`containerd --root $PWD/root --state $PWD/state --address $PWD/containerd/containerd.sock >log 2>&1 & ` +
		`until grep -qs booted log; do sleep 0.05; done; echo; cat; kill $!; wait; cd /; rm -r /run/k3s`})
	must(t, err)
	defer func() {
		_ = second.CloseWrite()
		_, _ = second.Read(make([]byte, 1))
		_ = second.Close()
	}()
	_, err = second.Read(make([]byte, 1))
	must(t, err)
	for _, cfg := range []*rest.Config{tg.opts.REST, nil} { // with the API server's help, and without
		tg.opts.REST, tg.opts.CacheDir = cfg, ""
		if got := tg.reach(t).Check(ctx).Socket; got != nodetest.Socket {
			t.Errorf("chose %s", got)
		}
	}
}

func TestEndedPodHoldsAnImageUntilItsOwnerLeaves(t *testing.T) {
	onBothNodes(t, func(t *testing.T, name string) {
		tg, core := clusterNode(t, name)
		ctx, store, app, n := t.Context(), nodetest.NewStore(t), "ended/"+unique(), tg.reach(t)
		spec := corev1.PodSpec{NodeName: name, RestartPolicy: corev1.RestartPolicyNever}
		for _, tag := range []string{"old", "new"} {
			ship(t, n, app+":"+tag, store.Image(t, shell(t, store)).Descriptor, store)
			spec.Containers = append(spec.Containers, corev1.Container{Name: tag, Image: app + ":" + tag, Command: []string{"sleep", "0"}})
		}
		pod, err := core.Pods("default").Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "ended-"}, Spec: spec}, metav1.CreateOptions{})
		must(t, err)
		defer func() { must(t, core.Pods("default").Delete(ctx, pod.Name, metav1.DeleteOptions{})) }()
		nodetest.Eventually(t, "the pod has ended", func() bool {
			now, err := core.Pods("default").Get(ctx, pod.Name, metav1.GetOptions{})
			must(t, err)
			return now.Status.Phase == corev1.PodSucceeded
		})
		removes := func(keep []string, image string) bool {
			removed, err := n.Retain(ctx, keep)
			must(t, err)
			return slices.Contains(removed, image)
		}
		if removes([]string{app + ":new"}, app+":old") {
			t.Error("an owner that stays removed the image of a container")
		}
		if !removes(nil, app+":new") {
			t.Error("an owner that leaves left its image")
		}
	})
}
