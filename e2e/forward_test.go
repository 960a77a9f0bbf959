package e2e

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

var forwardedURL = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

// keepFetching returns the pages that it got, without repeats. It fails the test at any error.
func keepFetching(t *testing.T, url string) (stop func() []string) {
	var pages []string
	var fetching sync.WaitGroup
	done := make(chan struct{})
	fetching.Go(func() {
		for {
			if page, err := harness.FetchSlowly(url); err != nil {
				t.Errorf("fetching %s: %v", url, err)
			} else if len(pages) == 0 || pages[len(pages)-1] != page {
				pages = append(pages, page)
			}
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceValue(func() []string { close(done); fetching.Wait(); return pages })
	t.Cleanup(func() { stop() })
	return stop
}

func awaitURL(t *testing.T, url, want string) {
	t.Helper()
	harness.Eventually(t, url+" to serve "+want, func() bool {
		page, _ := harness.FetchSlowly(url)
		return strings.HasPrefix(page, want)
	})
}

func TestForward(t *testing.T) {
	t.Parallel()
	busy, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", "127.0.0.1:0")
	harness.Check(t, err)
	defer func() { _ = busy.Close() }()
	port := busy.Addr().(*net.TCPAddr).Port

	app := harness.Sample(t, "api")
	app.Graceful("api")
	app.Container("api", "ports: [{name: page, containerPort: 8080}]")
	app.AddManifest("service", fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: api},
  ports: [{name: http, port: %d, targetPort: page}, {name: dns, port: 53, protocol: UDP}]}}`, port))
	app.Run("forward").Exits(1).Says("not deployed")
	app.Up()
	app.Run("forward", "api", fmt.Sprint(port, ":http")).Exits(1).Says(fmt.Sprint("local port ", port, ", for service/api, is in use"))
	app.Run("forward", "svc/api", "81").Exits(2).Says("has no port 81", "(http)")
	app.Run("forward", "nosuch").Exits(2).Says("service/api", "deployment/api")
	app.Run("forward", "api", "1:2:3").Exits(2).Says("is not a port")

	plain := app.Read("deploy.yaml")
	app.Configure(`ports: {api: "${NO_SUCH_PORT}"}`)
	app.Run("forward").Exits(2).Says("NO_SUCH_PORT is not set")
	app.Write("deploy.yaml", plain)

	forwarder := app.Start("forward")
	forwarder.Await("forwarding")
	forwarder.Await("→") // the addresses come through another pipe
	harness.Equal(t, "forwarded ports", strings.Count(forwarder.Output(), "→"), 1)
	url := forwardedURL.FindString(forwarder.Output())
	harness.Equal(t, "the busy port is taken", strings.HasSuffix(url, fmt.Sprint(":", port)), false)
	awaitURL(t, url, "api v1")

	stop := keepFetching(t, url)
	app.Edit("api", "two")
	app.Up()
	t.Log("with no pod, a request waits")
	app.Kubectl("scale", "deployment/api", "--replicas", "0")
	app.Kubectl("wait", "pods", "-l", "app=api", "--for", "delete", "--timeout", "2m")
	app.Kubectl("scale", "deployment/api", "--replicas", "1")
	awaitURL(t, url, "two")
	harness.Equal(t, "pages", stop(), []string{"api v1", "two"})
	forwarder.Interrupt()
	forwarder.Wait().Exits(130).Omits("warning", "error")
}

func TestExecAndTasksInPods(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Write(".env", "TOKEN=the-token\n")
	app.Configure(`secrets: {token: {envFile: .env}}
tasks:
  say: {from: deploy/api, command: [/bin/busybox, sh, -c, 'cat /www/index.html; echo $TOKEN $SHIPIT_APP; exit $1', sh]}
  count: {from: deployment/api, command: [/bin/busybox, wc, -c]}
  wait: {from: deployment/api, command: [/bin/busybox, sh, -c, 'echo waiting; sleep 600']}`)
	app.Container("api", "envFrom: [{secretRef: {name: token}}]")
	app.Replace("k8s/base/api.yaml", "          envFrom: [{configMapRef: {name: settings}}]\n", "")
	app.Run("run", "say", "0").Exits(1).Says("not deployed")
	app.Up()
	app.Edit("api", "not deployed")

	app.Run("exec", "api", "--", "/bin/busybox", "sh", "-c", "echo out; echo err >&2; exit 7").Exits(7).Prints("out").Says("err")
	app.Run("exec", "api").Exits(1).Says("if the image has no sh")
	app.Run("exec", "api", "-c", "other").Exits(2).Says("it has: app")
	app.Run("exec", "--", "ls").Exits(2).Says("needs a workload")
	piped := app.Through("sh", "-c", `head -c 3000000 /dev/zero | "$@"`, "sh")
	piped.Must("exec", "deploy/api", "--", "/bin/busybox", "wc", "-c").Prints("3000000")

	shell := app.OnTerminal().Start("exec", "api", "--", "/bin/busybox", "sh")
	shell.Await("# ")
	shell.Type("size() { until stty size | grep \"$1\"; do sleep 0.1; done; }; size '24 80'; echo $((6*7))nd; size '31 97'; exit 3\n")
	shell.Await("42nd")
	app.Exec("sh", "-c", `stty -F "/proc/$(pgrep -P "$0")/fd/0" rows 31 cols 97`, shell.PID())
	shell.Wait().Exits(3)

	app.Must("run").Prints("(from deployment/api)")
	app.Run("run", "say", "5").Exits(5).Prints("api v1", app.Name).Omits("the-token")
	piped.Must("run", "count").Prints("3000000")
	waiting := app.Start("run", "wait")
	waiting.Await("waiting")
	waiting.Interrupt()
	waiting.Wait().Exits(130)
	harness.Eventually(t, "the tasks' pods to go", func() bool {
		return app.Kubectl("get", "pods", "-l", "shipit-k8s.github.io/role=task", "-o", "name") == ""
	})
}
