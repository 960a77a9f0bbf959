package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

type checkup struct {
	OK     bool
	Checks []struct{ Check, Node, Status, Detail, Mend string }
}

// finding is the status, detail and mend of the first such check, on one line each.
func (c checkup) finding(node, check string) string {
	for _, f := range c.Checks {
		if f.Node == node && f.Check == check {
			return f.Status + "\n" + f.Detail + "\n" + f.Mend
		}
	}
	return "absent"
}

func TestDoctorGoesOnAfterFailures(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Must("doctor").Prints("node1", "node2", "BuildKit", "containerd", "linux/", " free of ", "pinning", "ready for")
	harness.Equal(t, "doctor made the namespace", app.Exists("namespace/"+app.Namespace), false)

	app.Configure("builder: unix://" + app.Path("absent.sock") + "\nnodes:\n  node1: {socket: /run/absent.sock}\nsecrets:\n  token: {envFile: .env, keys: [ABSENT_KEY]}")
	var found checkup
	app.Run("doctor", "-o", "json").Exits(1).JSON(&found)
	harness.Equal(t, "ok", found.OK, false)
	harness.Matches(t, "secrets", found.finding("", "secrets"), `(?s)failed\n.*ABSENT_KEY.*\n.+`)
	harness.Matches(t, "builder", found.finding("", "builder"), `(?s)failed\n.*absent.sock.*\n.+`)
	harness.Matches(t, "node1", found.finding("node1", "way in"), `(?s)failed\n.*nodes.node1.socket.*`)
	harness.Matches(t, "node2", found.finding("node2", "runtime"), `ok\ncontainerd 1\.6.*\n`)
}

// The rights that doctor asks for are granted as it words them, and must then be enough.
func TestSoakDoctorAsksForTheRightsThatUpNeeds(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Kubectl("create", "namespace", app.Namespace)
	app.Kubectl("create", "serviceaccount", "deployer")
	app.Configure("nodes:\n  node1: {ssh: node1}\n  node2: {ssh: node2}\nhooks:\n  pre:\n    - {from: deployment/api, command: [/bin/busybox, 'true']}")
	kubeconfig := app.Cache + "/kubeconfig"
	app.Exec("sh", "-c", `kubectl config view --raw --minify >"$0"`, kubeconfig)
	limited := app.With("KUBECONFIG=" + kubeconfig)
	limited.Kubectl("config", "set-credentials", "deployer", "--token", app.Kubectl("create", "token", "deployer"))
	limited.Exec("kubectl", "config", "set-context", "--current", "--user", "deployer")

	var found checkup
	limited.Run("doctor", "-o", "json").Exits(1).JSON(&found)
	role := "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: deployer}\nrules:\n"
	for line := range strings.Lines(found.finding("", "permissions")) {
		if rule, ok := strings.CutPrefix(line, "  "); ok {
			name, verbs, _ := strings.Cut(strings.TrimSpace(rule), ": ")
			resource, group, _ := strings.Cut(name, ".")
			role += "  - {apiGroups: ['" + group + "'], resources: [" + resource + "], verbs: [" + verbs + "]}\n"
		}
	}
	app.Apply(role)
	app.Kubectl("create", "rolebinding", "deployer", "--role", "deployer", "--serviceaccount", app.Namespace+":deployer")
	harness.Eventually(t, "the role to count", func() bool { return limited.Run("doctor").Code == 0 })
	limited.Must("doctor").Prints("warning", "pods/log: get")
	limited.Up()
	harness.Equal(t, "page", app.Page("api"), "api v1")
}

func TestDoctorInstallsNoBuilder(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Configure("builder: cluster\nhelperImage: workstation:5000/{{app}}/absent\nregistry: http://workstation:5000/{{app}}")
	app.Run("doctor").Prints("workstation:5000/{{app}} answers", "it pulls from the registry")
	if images := app.Kubectl("get", "deployments", "-A", "-o", "jsonpath={..image}"); strings.Contains(images, app.Name) {
		t.Errorf("doctor started a builder: %s", images)
	}
}

func TestDoctorWithNoCluster(t *testing.T) {
	t.Parallel()
	app := offlineProject(t)
	app.Run("doctor").Exits(1).Prints("k8s: 2 objects", "no cluster is configured", "fix: set KUBECONFIG", "skipped", "absent.sock", "2 checks failed")
}
