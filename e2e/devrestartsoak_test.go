package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// restartingSample has services that serve what a stage has made of their page, as it was when they started.
func restartingSample(t *testing.T, services ...string) *harness.App {
	labtest.Soak(t)
	app := harness.Sample(t, services...)
	for _, service := range services {
		app.Replace("deploy.yaml", service+"/Dockerfile\n", service+"/Dockerfile\n    sync: restart\n")
		app.Write("services/"+service+"/Dockerfile", `FROM scratch AS build
COPY runtime/busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
COPY services/`+service+`/src/ /src/
RUN if grep SLOW src/index.html; then sleep 10; fi; ! grep BROKEN src/index.html && cp src/index.html /page
FROM scratch
COPY runtime/ /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
COPY --from=build /page /page
CMD ["sh", "-c", "mkdir -p /www; cp /page /www/index.html; exec httpd -f -p ${PORT:-8080} -h /www $OPTIONS"]
`)
	}
	app.Commit("Restart")
	return app
}

func commandOf(app *harness.App, service string) []string {
	return app.Deployment(service).Spec.Template.Spec.Containers[0].Command
}

func TestSoakRestartServesEachImageAndContainer(t *testing.T) {
	app := restartingSample(t, "api", "web")
	app.PodSpec("api", "shareProcessNamespace: true")
	app.Append("k8s/base/api.yaml", `        - {name: second, image: {{app}}/api, env: [{name: PORT, value: "8081"}]}`)
	app.Replace("deploy.yaml", "web/Dockerfile\n", "web/Dockerfile\n    prepare: {run: '! grep BROKEN README.md', inputs: README.md}\n")
	app.Configure("hooks: {pre: [{from: deployment/api, container: app, command: [sh, -c, 'echo hook saw $(cat /page)']}]}")
	w := startDev(t, app, "-v")
	w.Await("hook saw api v1")
	pods := app.PodIDs("api", "web")

	t.Log("one image fails to build")
	app.Edit("web", "BROKEN")
	app.Edit("api", "two")
	app.AwaitPage("api", "two")
	harness.Eventually(t, "the second container to answer anew", func() bool {
		page, _ := harness.FetchURL("http://" + app.Pods("api")[0].Status.PodIP + ":8081")
		return page == "two"
	})
	harness.Equal(t, "the failed image's page", app.Page("web"), "web v1")

	t.Log("a temporary file cancels a build, and is gone before the next scan")
	slowWeb, slowAPI := "SLOW web "+app.Name, "SLOW api "+app.Name // BuildKit has cached neither
	app.Edit("web", slowWeb)
	app.Edit("api", slowAPI)
	w.Await("| SLOW api")
	app.Write(apiSource+"temporary", "")
	app.Exec("sleep", "2")
	app.Remove(apiSource + "temporary")
	app.AwaitPage("web", slowWeb)
	app.AwaitPage("api", slowAPI)

	t.Log("a build waits for a prepare that has failed")
	app.Write("README.md", "BROKEN")
	w.Await("the pods keep what they have")
	app.Edit("web", "prepared")
	app.Edit("api", "three")
	app.AwaitPage("api", "three")
	harness.Equal(t, "the unprepared image's page", app.Page("web"), slowWeb)
	app.Write("README.md", "mended")
	app.AwaitPage("web", "prepared")
	harness.Equal(t, "pods", app.PodIDs("api", "web"), pods)
	harness.Equal(t, "restarts", restarts(app), 0)
}

func TestSoakRestartOnEachWayToAnImage(t *testing.T) {
	labtest.Soak(t)
	for name, configure := range map[string]func(*harness.App){
		"registry": func(app *harness.App) { app.Configure("registry: http://workstation:5000") },
		"command": func(app *harness.App) {
			byCommand(app, buildctlTo(`type=oci,dest="$SHIPIT_OUTPUT"`), "    inputs: [make-image, runtime, services/api]\n")
		},
	} {
		t.Run(name, func(t *testing.T) {
			app := restartingSample(t, "api")
			configure(app)
			w := startDev(t, app)
			pods := app.PodIDs("api")
			for _, page := range []string{"two", "api v1"} {
				app.Edit("api", page)
				app.AwaitPage("api", page)
			}
			harness.Equal(t, "pods", app.PodIDs("api"), pods)
			w.Interrupt()
			w.Wait().Exits(130).Prints("release 2 is live")
			harness.Equal(t, "command", commandOf(app, "api"), nil)
		})
	}
}

func TestSoakCommandsAfterARestartingDevIsKilled(t *testing.T) {
	app := restartingSample(t, "api", "web")
	dev := withEnvironments(t, app, "dev", "prod")[0]
	app.Commit("Add environments")
	app.Up("dev")
	web := dev.PodIDs("web")
	leave := func() {
		w := startDev(t, app, "dev", "--only", "api")
		app.Edit("api", "synced")
		dev.AwaitPage("api", "synced")
		w.Signal(syscall.SIGKILL)
		w.Wait()
		app.Edit("api", "api v1")
	}
	isClean := func(after string) {
		dev.AwaitPage("api", "api v1")
		harness.Equal(t, "command after "+after, commandOf(dev, "api"), nil)
		harness.Equal(t, "marked pods after "+after, markedPods(dev), 0)
		harness.Equal(t, "the other pods after "+after, dev.PodIDs("web"), web)
	}
	leave()
	app.Run("up", "prod", "--from", "dev").Exits(1).Says("shipit dev")
	app.Must("rollback", "-e", "dev")
	isClean("a rollback")

	leave()
	app.Container("api", "command: [absent]")
	app.Run("up", "dev", "--atomic").Exits(1)
	isClean("--atomic")
	app.Must("down", "dev", "--yes")
	harness.Equal(t, "exists", dev.Exists("deployment/api"), false)
}

func TestSoakADeployStartsAnEndedProgramAgain(t *testing.T) {
	app := restartingSample(t, "api", "web")
	app.Container("api", "readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 1}")
	w := startDev(t, app, "--timeout", "1m")
	pod := app.Pods("api")[0].Name
	app.Kubectl("exec", pod, "--", "killall", "httpd")
	w.Await("ended: signal")
	app.Kubectl("wait", "pod/"+pod, "--for", "condition=Ready=false")
	w.after(func() { app.Container("web", "env: [{name: EDITED, value: a}]") })
	w.Await("release 2 is live")

	t.Log("Ctrl-C during a deploy leaves no supervisor")
	app.Container("web", "readinessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 10}")
	app.Append(apiDockerfile, "ENV EDITED=a")
	app.Append("services/web/Dockerfile", "ENV EDITED=a")
	w.Await("deployment/web   revision 3")
	w.Interrupt()
	w.Wait().Exits(130)
	harness.Equal(t, "command", commandOf(app, "web"), nil)
}

func TestSoakAProgramThatCannotBeEndedIsDeployed(t *testing.T) {
	app := restartingSample(t, "api")
	app.Container("api", "env: [{name: OPTIONS, value: '-u 1000:1000'}]", "securityContext: {capabilities: {drop: [KILL]}}")
	w := startDev(t, app)
	w.after(func() { app.Edit("api", "two") })
	harness.Equal(t, "names the capability", strings.Contains(w.Output(), "needs the capability KILL"), true)
	app.AwaitPage("api", "two")
}
