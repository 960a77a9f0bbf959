package e2e

import (
	"regexp"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// libraryLine matches the formats of klog, logrus, gRPC and the standard logger.
var libraryLine = regexp.MustCompile(`(?m)^([IWEF]\d{4} \d\d:|time="|\d{4}/\d\d/\d\d |(INFO|WARN|ERRO)|Warning: |# Warning)`)

var colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)

func TestOutput(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Append("services/api/Dockerfile", `RUN ["/bin/busybox", "echo", "compiled", "1"]`)
	app.Append(harness.Kustomization, "commonLabels: {deprecated: field}")
	app.AddManifest("ways-in", `apiVersion: v1
kind: Service
metadata: {name: api}
spec: {type: NodePort, selector: {app: api}, ports: [{port: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: api, annotations: {kubernetes.io/ingress.class: deprecated}}
spec:
  rules: [{host: shop.example}]
`)
	piped := app.Up().Says("{{app}} → ", "{{app}}/api", "node1", "deployment/api", "1/1 ready").Omits("\x1b", "\r", "compiled 1")
	port := app.Kubectl("get", "service/api", "-o", "jsonpath={.spec.ports[0].nodePort}")
	piped.Prints("release 1 is live", "http://shop.example", ":"+port+" (service/api)")
	harness.Equal(t, "a library's line", libraryLine.FindString(piped.Stderr), "")

	var built struct {
		Images []struct{ Name, Digest string }
	}
	app.Edit("api", "two")
	app.Append("services/api/Dockerfile", `RUN ["/bin/busybox", "sh", "-c", "echo compiled $((6*7))"]`)
	verbose := app.Must("build", "-v", "-o", "json").Says("compiled 42")
	verbose.JSON(&built)
	harness.Matches(t, "what build made", built.Images[0].Name+" "+built.Images[0].Digest, app.Name+"/api sha256:[0-9a-f]{64}")
	harness.Equal(t, "a library's line under -v", libraryLine.FindString(verbose.Stderr), "")
	harness.Equal(t, "page after build", app.Page("api"), "api v1")

	live := app.OnTerminal().With("NO_COLOR=1").Up().Prints("release 2 is live", "\x1b[K")
	harness.Equal(t, "colour under NO_COLOR", colour.FindString(live.Stdout), "")
	harness.Equal(t, "colour on a terminal", colour.MatchString(app.OnTerminal().With("NO_COLOR=").Up().Stdout), true)
}

// The timeout is far longer than the tests wait, so each failure must be recognised.
func TestFailuresExplainThemselves(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		field string
		says  []string
	}{
		"crash":      {`command: [/bin/busybox, sh, -c, "echo no database >&2; exit 7"]`, []string{"code 7", "no database", "shipit logs"}},
		"key":        {"env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: ABSENT}}}]", []string{"ABSENT", "optional"}},
		"scheduling": {"resources: {requests: {cpu: '999'}}", []string{"Insufficient cpu", "requests"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := harness.Sample(t, "api")
			app.Container("api", c.field)
			app.Configure("hooks: {pre: ['true']}") // it may add the key, so the deploy is not refused ahead of the build
			app.Run("up", "--timeout", "1h").Exits(1).Says("deployment/api", "release 1 failed").Says(c.says...)
		})
	}
}
