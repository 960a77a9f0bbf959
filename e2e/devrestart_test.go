package e2e

import (
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const (
	programSource = "services/api/program"
	// The program reads its page only when it starts, and leaves the server to a child, as npm does.
	programText = `page=$(/bin/busybox cat /www/index.html)
echo "VERSION $page $GREETING $(/bin/busybox id -u) $PWD $*" >/tmp/index.html
trap 'echo terminated >/dev/termination-log; exit 7' TERM
trap 'echo hung up >/tmp/index.html' HUP
/bin/busybox httpd -f -p 8080 -h /tmp &
while :; do wait; done
`
)

// compiledSample has a pod on each node, with no sh on the path, a non-root user and a read-only root. A stage
// "compiles" its program, into a folder whose name changes with it. Its page needs no build.
func compiledSample(t *testing.T) *harness.App {
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: restart\n")
	app.Write(apiDockerfile, `FROM scratch AS build
COPY runtime/busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
COPY services/api/program /
RUN if grep SLOW program; then sleep 3600; fi; sh -n program && mkdir -p /out/$(head -1 program | tr -d '# ') && cp program /out/
FROM scratch
COPY runtime/ /bin/
COPY --from=build /out/ /app/
COPY services/api/src/ /www/
WORKDIR /app
EXPOSE 8080
ENTRYPOINT ["/bin/busybox", "sh", "program"]
CMD ["two words"]
`)
	compile(app, "one")
	onEveryNode(app)
	app.PodSpec("api", "volumes: [{name: tmp, emptyDir: {}}]")
	app.Container("api", "securityContext: {runAsUser: 1000, readOnlyRootFilesystem: true}", "volumeMounts: [{name: tmp, mountPath: /tmp}]",
		"livenessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 3, periodSeconds: 1, failureThreshold: 3}")
	app.Commit("Compile")
	return app
}

func compile(app *harness.App, version string) {
	app.Write(programSource, "# "+version+"\n"+strings.Replace(programText, "VERSION", version, 1))
}

func restarts(app *harness.App) (count int32) {
	for _, pod := range app.Pods("api") {
		count += pod.Status.ContainerStatuses[0].RestartCount
	}
	return count
}

func apiContainer(app *harness.App) corev1.Container {
	return app.DaemonSet("api").Spec.Template.Spec.Containers[0]
}

func TestDevRestartsAnyProgram(t *testing.T) {
	t.Parallel()
	app := compiledSample(t)
	w := startDev(t, app, "-v")
	builds := func() int { return strings.Count(w.Output(), "exporting to") }
	pods := app.PodIDs("api")
	const rest = " hello 1000 /app two words"
	app.AwaitPage("api", "one api v1"+rest)
	app.Must("status", "--exit-code").Prints("daemonset/api has the supervisor", "matches release 1").Omits("changed")

	t.Log("a save that needs no build")
	app.Edit("api", "copied")
	app.AwaitPage("api", "one copied"+rest)
	harness.Equal(t, "builds", builds(), 1)

	t.Log("a save that needs a build")
	compile(app, "two")
	app.AwaitPage("api", "two copied"+rest)
	everyPod(t, app, "echo /app/*", "/app/program /app/two")
	harness.Equal(t, "marked pods", markedPods(app), 2)

	t.Log("a build that fails, and one that a newer save outdates")
	app.Write(programSource, "if then\n")
	w.Await("syntax error")
	app.Write(programSource, "# SLOW\n")
	w.Await("| # SLOW")
	app.Edit("api", "meanwhile")
	compile(app, "three")
	app.AwaitPage("api", "three meanwhile"+rest)

	t.Log("a crash waits for the next save")
	app.Write(programSource, "# crash\n/bin/busybox httpd -p 8080; echo the configuration is wrong >&2; exit 3\n")
	w.Await("exit status 3")
	w.Await("the configuration is wrong")
	everyPod(t, app, "/bin/busybox ps | /bin/busybox grep -c 'h[t]tpd'", "0")
	harness.Eventually(t, "status to see the crash", func() bool {
		return strings.Contains(app.Must("status").Stdout, "the program of container app has ended")
	})
	app.Run("status", "--exit-code").Exits(3)
	compile(app, "four")
	app.AwaitPage("api", "four meanwhile"+rest)
	harness.Eventually(t, "status to see the restart", func() bool { return app.Run("status", "--exit-code").Code == 0 })
	harness.Equal(t, "pods", app.PodIDs("api"), pods)
	harness.Equal(t, "restarts", restarts(app), 0)
	harness.Equal(t, "releases", len(app.History()), 1)

	t.Log("signals and the exit status are the program's, and a new container gets all files")
	both := app.Pods("api")
	app.Kubectl("exec", both[0].Name, "--", "/bin/busybox", "kill", "-HUP", "1")
	harness.Eventually(t, "the program to get SIGHUP", func() bool { page, _ := harness.Fetch(both[0], "/"); return page == "hung up" })
	app.Exec("sh", "-c", `kubectl -n "$0" exec "$1" -- /bin/busybox kill 1 || true`, app.Namespace, both[0].Name)
	app.Kubectl("wait", "pod/"+both[0].Name, "--for", "jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=7", "--timeout", "2m")
	app.Kubectl("delete", "pod", both[1].Name)
	everyPod(t, app, "/bin/busybox cat /tmp/index.html; echo /app/*", "four meanwhile"+rest+"\n/app/four /app/program")

	t.Log("a changed Dockerfile is deployed")
	w.after(func() { app.Replace(apiDockerfile, "two words", "other words") })
	w.Await("not synced: " + apiDockerfile + ": it describes the build")
	app.AwaitPage("api", "four meanwhile hello 1000 /app other words")

	w.Interrupt()
	w.Wait().Exits(130).Prints("release 3 is live")
	harness.Equal(t, "command at the end", apiContainer(app).Command, nil)
	harness.Equal(t, "has a liveness probe at the end", apiContainer(app).LivenessProbe != nil, true)
	everyPod(t, app, "/bin/busybox ls -A / | /bin/busybox grep -c shipit", "0")
	app.Up().Prints("nothing changed")
}

func TestARunningBuildHoldsUpNoOtherSync(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Replace("deploy.yaml", "api/Dockerfile\n", "api/Dockerfile\n    sync: restart\n")
	app.Replace("deploy.yaml", "web/Dockerfile\n", "web/Dockerfile\n    sync: true\n")
	app.Append(apiDockerfile, `RUN ["/bin/busybox", "sh", "-c", "! /bin/busybox grep SLOW /www/index.html || /bin/busybox sleep 3600"]`)
	app.Configure("hooks: {prepare: [{run: 'true'}]}") // with one, only a scan starts a sync
	w := startDev(t, app, "-v")
	app.Edit("api", "SLOW")
	w.Await("| SLOW")
	app.Edit("web", "meanwhile")
	app.AwaitPage("web", "meanwhile")
	harness.Equal(t, "releases", len(app.History()), 1)

	t.Log("a deploy that fails at the other image stops the build, which then starts again")
	w.after(func() { app.Append("services/web/Dockerfile", "COPY absent /") })
	app.Edit("api", "built")
	w.Await("synced " + apiSource + "index.html")
	app.AwaitPage("api", "built")
}

func TestNothingOfARestartingDevOutlastsIt(t *testing.T) {
	t.Parallel()
	app := compiledSample(t)
	app.Container("api", `command: [/bin/busybox, sh, program, "$(GREETING)"]`, "args: [again]")
	app.Commit("Set a command")
	w := startDev(t, app)
	app.AwaitPage("api", "one api v1 hello 1000 /app hello again")

	t.Log("once dev is gone, a crashed program ends its container")
	app.Write(programSource, "# crash\nexit 3\n")
	harness.Eventually(t, "both programs to end", func() bool { return strings.Count(w.Output(), "ended: exit status 3") == 2 })
	w.Signal(syscall.SIGKILL)
	w.Wait()
	for _, pod := range app.Pods("api") {
		app.Kubectl("wait", "pod/"+pod.Name, "--for", "jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=3", "--timeout", "2m")
	}

	compile(app, "one")
	app.Up()
	command := []string{"/bin/busybox", "sh", "program", "$(GREETING)"}
	harness.Equal(t, "command", apiContainer(app).Command, command)
	harness.Equal(t, "image", apiContainer(app).Image, app.Name+"/api:"+app.Head())
	harness.Equal(t, "marked pods", markedPods(app), 0)

	t.Log("a rollback to dev's release runs no supervisor")
	app.Must("rollback", "1")
	harness.Equal(t, "command after the rollback", apiContainer(app).Command, command)
	harness.Equal(t, "has a liveness probe after the rollback", apiContainer(app).LivenessProbe != nil, true)
	app.AwaitPage("api", "one api v1 hello 1000 /app hello again")
}

func TestWatchCancelsAnOutdatedBuild(t *testing.T) {
	t.Parallel()
	app := compiledSample(t)
	app.Write(programSource, "# SLOW\n")
	w := watching{app.Start("up", "--watch", "-v"), t}
	w.Await("| # SLOW")
	compile(app, "two")
	w.Await(idleLine)
	app.AwaitPage("api", "two api v1 hello 1000 /app two words")
	harness.Equal(t, "releases", len(app.History()), 1)
	harness.Equal(t, "command", apiContainer(app).Command, nil)
	w.Interrupt()
	w.Wait().Says(programSource + ", which " + app.Name + "/api is built from, changed during the build: starting over")
}

func TestSoakASaveCancelsAnOutdatedPrepare(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Write("page.in", "one")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: restart\n    prepare: {inputs: [page.in], run: "+
		`'if grep SLOW page.in; then sleep 3600; fi; cp page.in `+apiSource+"index.html'}\n")
	w := startDev(t, app)
	app.Write("page.in", "SLOW")
	w.Await("| SLOW")
	app.Write("page.in", "two")
	app.AwaitPage("api", "two")
	harness.Equal(t, "releases", len(app.History()), 1)
}
