package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestBrokenInputLeavesTheRunningAppAlone(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Up()
	running := app.State()

	for _, broken := range []struct {
		name   string
		damage func()
		code   int
		says   []string
	}{
		{
			name:   "a step that fails",
			damage: func() { app.Append("services/web/Dockerfile", `RUN ["/bin/busybox", "cat", "/absent"]`) },
			code:   1, says: []string{"{{app}}/web", "RUN", "can't open '/absent'"},
		},
		{
			name:   "a Dockerfile that does not parse",
			damage: func() { app.Append("services/web/Dockerfile", "COPPY a b") },
			code:   1, says: []string{"{{app}}/web", "COPPY"},
		},
		{
			name:   "an overlay that names a missing file",
			damage: func() { app.Append(harness.Kustomization, "  - absent.yaml") },
			code:   1, says: []string{"absent.yaml"},
		},
		{
			name:   "a manifest that the server refuses",
			damage: func() { app.Container("web", "ports: [{containerPort: 700000}]") },
			code:   1, says: []string{"web", "containerPort"},
		},
		{
			name:   "a manifest with a misspelt field",
			damage: func() { app.Container("web", "comand: [sh]") },
			code:   1, says: []string{"web", "comand"},
		},
		{
			name:   "an unknown key in deploy.yaml",
			damage: func() { app.Replace("deploy.yaml", "overlay:", "overlai:") },
			code:   2, says: []string{"deploy.yaml:2", "overlai", "overlay"},
		},
		{
			name:   "an unknown context",
			damage: func() { app.Configure("kubeContext: elsewhere") },
			code:   1, says: []string{"elsewhere", "lab"},
		},
		{
			name:   "a node that refuses ssh",
			damage: func() { app.Configure("nodes: {node2: {ssh: nobody-here@node2}}") },
			code:   1, says: []string{"node2", "Permission denied"},
		},
	} {
		t.Log("with", broken.name)
		// Sound changes come along, and must be held back too.
		app.Edit("api", broken.name)
		app.Replace(harness.Kustomization, "GREETING=hello", "GREETING=bonjour")
		broken.damage()

		app.Run("up").Exits(broken.code).Says(broken.says...).Omits("goroutine ")
		harness.Equal(t, "state after "+broken.name, app.State(), running)
		app.Git("checkout", "--", ".")
	}
	harness.Equal(t, "page", app.Page("api"), "api v1")
}
