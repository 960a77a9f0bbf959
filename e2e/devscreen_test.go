package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// awaitFooter waits until the last footer on a terminal has a text.
func (w watching) awaitFooter(text string) {
	w.t.Helper()
	harness.Eventually(w.t, "the footer to have "+text, func() bool {
		output := w.Output()
		footer := output[max(0, strings.LastIndex(output, "─")):]
		return strings.Contains(footer, text) && strings.HasSuffix(footer, "Ctrl-C stop\r\n")
	})
}

func TestDevOnATerminal(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	sayPage(app, "web", "")
	// The program logs each request with its user agent.
	app.Write(apiSource+"cgi-bin/log", "#!/bin/busybox sh\n"+`echo "GET $REQUEST_URI $HTTP_USER_AGENT" >/proc/1/fd/1; echo; echo ok`)
	app.Exec("chmod", "+x", apiSource+"cgi-bin/log")
	app.Container("api", "readinessProbe: {httpGet: {path: /cgi-bin/log, port: 8080}, periodSeconds: 1}")
	app.Run("dev", "--logs", "api,wep").Exits(2).Says(`no workload "wep"`, "deployment/api, deployment/web").Omits("building")
	app.Run("dev", "--logs", "api,none").Exits(2).Says("either workloads or none")

	w := startDev(t, app.OnTerminal().With("NO_COLOR=1"), "--logs", "deploy/api")
	w.Await("further successful probes are hidden")
	w.awaitFooter("web 1/1 ready")
	pods := app.PodIDs("web")
	w.after(func() { w.Type("r") })
	harness.Equal(t, "the same pods after r", slices.Equal(app.PodIDs("web"), pods), false)
	w.awaitFooter("api 1/1 ready   web 1/1 ready")
	w.after(func() { w.Type("d") })
	w.Await("deploying again")
	w.awaitFooter("pause logs")
	w.Type("p")
	w.awaitFooter("paused")
	app.Must("exec", "api", "--", "/bin/busybox", "wget", "-qO-", "http://127.0.0.1:8080/cgi-bin/log?mine")

	w.after(func() {
		app.Append(apiDockerfile, `RUN ["/bin/busybox", "sh", "-c", "echo ./main.go:$((6*2)):2: undefined: x; /bin/busybox seq 101 120; exit 1"]`)
	})
	w.awaitFooter("./main.go:12:2: undefined: x")
	harness.Equal(t, "a request is shown during the pause", strings.Contains(w.Output(), "?mine"), false)
	w.Type("p")
	w.Await("GET /cgi-bin/log?mine Wget")
	w.Type("e")
	harness.Eventually(t, "the whole error", func() bool { return strings.Count(w.Output(), "| 120") == 2 })

	w.Type("\x03")
	output := w.Wait().Exits(130).Omits("serving web", "another client").Stdout
	harness.Equal(t, "at most one probe of each pod is shown", strings.Count(output, "kube-probe/1.") <= 2, true)
}
