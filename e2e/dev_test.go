package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const (
	apiDockerfile = "services/api/Dockerfile"
	apiSource     = "services/api/src/"
)

func startDev(t *testing.T, app *harness.App, args ...string) watching {
	w := watching{app.Start(append([]string{"dev"}, args...)...), t}
	w.Await(idleLine)
	return w
}

// syncedSample has a pod on each node, with no sh or tar on the path, a non-root user and a read-only root.
func syncedSample(t *testing.T, sync string) *harness.App {
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: "+sync+"\n")
	app.Write("accounts/passwd", "web:x:1000:1001::/:/none\n")
	app.Replace(apiDockerfile, "COPY services/api/src/", "COPY accounts/ /etc/\nCOPY --chown=web services/api/src/")
	onEveryNode(app)
	app.Container("api", "securityContext: {runAsUser: 1000, readOnlyRootFilesystem: true}")
	return app
}

func onEveryNode(app *harness.App) {
	app.Replace("k8s/base/api.yaml", "kind: Deployment", "kind: DaemonSet")
	app.Replace("k8s/base/api.yaml", "  replicas: 1\n", "")
}

// installApplets gives the image sh and tar.
func installApplets(app *harness.App) {
	app.Replace(apiDockerfile, "COPY services/api/deps/", `RUN ["/bin/busybox", "--install", "-s", "/bin"]`+"\nCOPY services/api/deps/")
}

// everyPod waits until a script prints the same in the pod on each node.
func everyPod(t *testing.T, app *harness.App, script, want string) {
	t.Helper()
	harness.Eventually(t, script+" to print "+want, func() bool {
		agree := 0
		for _, pod := range app.Pods("api") {
			const quietly = `kubectl -n "$0" exec "$1" -- /bin/busybox sh -c "$2" 2>/dev/null || true`
			if app.Exec("sh", "-c", quietly, app.Namespace, pod.Name, script) == want {
				agree++
			}
		}
		return agree == len(harness.Nodes)
	})
}

// connections has the watcher's sockets to the API server and the builder, and its children, which relay to the nodes.
func (w watching) connections(app *harness.App) string {
	const script = `ss -tnpH 'dport = 6443' | grep -c "pid=$0,"; ss -xpH | awk -v mine="pid=$0," 'index($0, mine) {print "socket", $6}' | sort; pgrep -P "$0" -x ssh`
	return app.Exec("sh", "-c", script, w.PID())
}

func markedPods(app *harness.App) int {
	marked := 0
	for _, pod := range app.Pods("api") {
		if pod.Labels["shipit-k8s.github.io/synced"] == "1" {
			marked++
		}
	}
	return marked
}

func TestDevSyncsIntoAnyContainer(t *testing.T) {
	t.Parallel()
	app := syncedSample(t, "true")
	app.Write(apiSource+"old.txt", "old")
	app.Write(apiSource+"lib/deep/file", "file")
	app.Commit("Sync")
	w := startDev(t, app)
	pods := app.PodIDs("api")

	app.Edit("api", "synced")
	w.Await("synced " + apiSource + "index.html to 2 containers")
	everyPod(t, app, "cat /www/index.html; stat -c %u:%g:%a /www/index.html", "synced\n1000:1001:644")
	harness.Equal(t, "marked pods", markedPods(app), 2)
	app.Must("status").Prints("synced: pod/api-").Omits("the cluster is as")

	t.Log("a new folder, a rename and a mode")
	app.Write(apiSource+"new/deep/run.sh", "echo")
	harness.Check(t, os.Chmod(app.Path(apiSource+"new/deep/run.sh"), 0o750))
	harness.Check(t, os.Rename(app.Path(apiSource+"old.txt"), app.Path(apiSource+"renamed.txt")))
	everyPod(t, app, "cd /www; echo *; stat -c %u:%a new/deep new/deep/run.sh; ls -A / | grep -c shipit", "index.html lib new renamed.txt\n1000:755\n1000:750\n0")

	t.Log("a branch of 1,000 files")
	app.Commit("More")
	app.Git("switch", "-qc", "many")
	for i := range 1000 {
		app.Write(fmt.Sprintf("%smany/%d/%d.txt", apiSource, i%10, i), "x")
	}
	app.Commit("Many")
	everyPod(t, app, "find /www/many -type f -size +0 | wc -l", "1000")
	app.Git("switch", "-q", "main")
	everyPod(t, app, "cd /www; echo *", "index.html lib new renamed.txt")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)

	t.Log("a folder of the image is renamed")
	harness.Check(t, os.Rename(app.Path(apiSource+"lib"), app.Path(apiSource+"lib2")))
	everyPod(t, app, "cd /www; echo lib*/*/*", "lib2/deep/file")

	t.Log("a container that restarts, and a new pod")
	both := app.Pods("api")
	app.Exec("sh", "-c", `kubectl -n "$0" exec "$1" -- /bin/busybox kill 1 || true`, app.Namespace, both[0].Name)
	app.Kubectl("wait", "pod/"+both[0].Name, "--for", "jsonpath={.status.containerStatuses[0].restartCount}=1", "--timeout", "2m")
	app.Kubectl("delete", "pod", both[1].Name)
	everyPod(t, app, "cd /www; cat index.html; echo *", "synced\nindex.html lib2 new renamed.txt")
	harness.Equal(t, "releases while syncing", len(app.History()), 1)

	w.Interrupt()
	w.Wait().Exits(130).Says("deploying the working tree").Prints("release 2 is live").Omits("not synced")
	everyPod(t, app, "cat /www/index.html", "synced")
	harness.Equal(t, "marked pods at the end", markedPods(app), 0)
	app.Must("status").Prints("the cluster is as release 2 left it", "matches release 2")
}

func TestDevWithHooksAndASecondInterrupt(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
	app.Write("page.in", "one")
	app.Write(apiSource+"migrations/1", "1")
	app.Write(".gitignore", "closed\n")
	app.Configure(`hooks:
  prepare:
    - run: echo preparing; while test -e closed; do sleep 0.1; done; tr a-z A-Z <page.in >` + apiSource + `index.html
  pre:
    - {run: echo migrating, when: [` + apiSource + `migrations]}`)
	plain := app.Read("deploy.yaml")
	app.Configure("protect: true")
	app.Run("dev").Exits(1).Says("has `protect`").Omits("preparing")
	app.Write("deploy.yaml", plain)

	w := startDev(t, app)
	w.after(func() { app.Write(apiSource+"migrations/1", "2") })
	w.Await("not synced: a hook runs when")
	pods := app.PodIDs("api")
	app.Write("page.in", "two")
	app.AwaitPage("api", "TWO")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)

	app.Write("closed", "")
	w.Signal(syscall.SIGINT)
	w.Await("Ctrl-C skips this")
	w.Interrupt()
	w.Wait().Exits(130)
	harness.Equal(t, "releases", len(app.History()), 2)
	app.Must("status").Prints("synced: pod/api-")
}

func TestUpReplacesSyncedPodsAfterAKill(t *testing.T) {
	t.Parallel()
	app := syncedSample(t, "true")
	w := startDev(t, app)
	app.Edit("api", "synced")
	everyPod(t, app, "cat /www/index.html", "synced")
	w.Signal(syscall.SIGKILL)
	w.Wait()
	app.Edit("api", "api v1")
	app.Up().Says("which has synced files")
	harness.Equal(t, "marked pods", markedPods(app), 0)
	everyPod(t, app, "cat /www/index.html", "api v1")
	app.Up().Prints("nothing changed").Omits("synced files")
}

func TestSyncStaysInTheContainerAndWritesWholeFiles(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
	app.Write(apiSource+"out/keep", "keep")
	const size = 4 << 20
	app.Write(apiSource+"big", strings.Repeat("0", size))
	w := startDev(t, app)
	inPod := func(script string) string {
		return app.Must("exec", "api", "--", "/bin/busybox", "sh", "-c", script).Stdout
	}

	inPod("rm -r /www/out; mkdir /" + app.Name + "; ln -s ../../../../../../../../" + app.Name + " /www/out")
	app.Write(apiSource+"out/keep", "changed")
	w.Await("synced " + apiSource + "out/keep")
	harness.Equal(t, "the file behind the link", inPod("cat /"+app.Name+"/keep"), "changed")
	harness.Equal(t, "on the node", harness.Lab(t, "on", app.Pods("api")[0].Spec.NodeName, "find", "/", "-maxdepth", "1", "-name", app.Name), "")

	reader := app.Start("exec", "api", "--", "/bin/busybox", "sh", "-c", "echo reading; until [ -e /www/end ]; do stat -c %s /www/big; done 2>/dev/null | sort -u")
	reader.Await("reading")
	for i := 1; i <= 5; i++ {
		app.Write("draft", strings.Repeat(fmt.Sprint(i), size))
		harness.Check(t, os.Rename(app.Path("draft"), app.Path(apiSource+"big")))
		harness.Eventually(t, "the sync", func() bool { return strings.Count(w.Output(), "synced "+apiSource+"big") == i })
	}
	app.Write(apiSource+"end", "end")
	harness.Equal(t, "sizes that were seen", reader.Wait().Stdout, fmt.Sprintf("reading\n%d\n", size))
}

func TestDevDeploysWhatItCannotSync(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
	app.Replace(apiDockerfile, "COPY services/api/src/", `RUN ["/bin/busybox", "cp", "/deps/name", "/installed"]`+"\nCOPY services/api/src/")
	app.PodSpec("api", "volumes: [{name: data, emptyDir: {}}]")
	app.Container("api", "volumeMounts: [{name: data, mountPath: /www/data}]")
	w := startDev(t, app)
	before := w.connections(app)
	for _, edit := range []struct{ file, line, reason string }{
		{"services/api/deps/name", "more", "a RUN step depends on it"},
		{apiSource + "data/seed", "seed", "/www/data is a volume"},
		{apiDockerfile, "ENV A=1", "it describes the build"},
	} {
		w.after(func() {
			app.Exec("sh", "-c", `mkdir -p "$(dirname "$0")"; echo "$1" >>"$0"`, edit.file, edit.line)
		})
		w.Await(edit.reason)
	}
	harness.Equal(t, "connections", w.connections(app), before)
	harness.Equal(t, "marked pods", markedPods(app), 0)
	w.Interrupt()
	w.Wait().Exits(130).Omits("deploying the working tree")
}

func TestSoakDevSyncsThroughTarWithARegistry(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: {run: echo reloading $(cat /www/index.html); ! grep -q refused /www/index.html}\n")
	app.Configure("registry: http://workstation:5000")
	installApplets(app)
	app.Write(apiSource+"old/it's old.txt", "old")
	w := startDev(t, app)
	pods := app.PodIDs("api")
	app.Edit("api", "by tar")
	w.Await("| reloading by tar")
	harness.Check(t, os.RemoveAll(app.Path(apiSource+"old")))
	w.Await("synced " + apiSource + "old/it's old.txt")
	harness.Eventually(t, "the folder to go", func() bool { return app.Must("exec", "api", "--", "ls", "-A", "/www").Stdout == "index.html\n" })
	harness.Equal(t, "pods", app.PodIDs("api"), pods)

	w.after(func() { app.Edit("api", "refused") })
	w.Await("failed: exit status 1")
	harness.Equal(t, "marked pods after the command failed", markedPods(app), 0)

	app.Must("exec", "api", "--", "rm", "/bin/tar", "/bin/sh")
	w.after(func() { app.Edit("api", "by a deploy") })
	w.Await("sh and tar failed")
	harness.Equal(t, "page", app.Page("api"), "by a deploy")
}
