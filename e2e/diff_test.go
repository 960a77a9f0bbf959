package e2e

import (
	"regexp"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

type objectChange struct {
	Kind, Name, Action string
	Rolls              []string
}

// outcome is what the JSON of diff and of up have in common, and diff's bytes.
type outcome struct {
	Release int
	Cause   string
	Images  []struct{ Ref, Digest string }
	Changes []objectChange
	Bytes   map[string]int64
}

// diffThenUp checks that diff writes nothing, and that up then does what it said.
func diffThenUp(t *testing.T, app *harness.App) (previewed outcome) {
	t.Helper()
	versions := func() string {
		return app.Kubectl("get", "deployments,configmaps,secrets,services,leases", "-o",
			"jsonpath={range .items[*]}{.metadata.name} {.metadata.generation} {.metadata.labels} {.data} {.metadata.managedFields[*].manager}{end}")
	}
	before, existed := versions(), app.Exists("namespace/"+app.Namespace)
	held := [][]string{app.NodeImages("node1"), app.NodeImages("node2")}
	app.Run("diff", "--exit-code", "-o", "json").Exits(3).JSON(&previewed)
	harness.Equal(t, "objects after diff", versions(), before)
	harness.Equal(t, "the namespace exists after diff", app.Exists("namespace/"+app.Namespace), existed)
	harness.Equal(t, "the nodes' images after diff", [][]string{app.NodeImages("node1"), app.NodeImages("node2")}, held)

	var done outcome
	app.Up("-o", "json").JSON(&done)
	done.Bytes = previewed.Bytes
	harness.Equal(t, "what up did", done, previewed)
	app.Must("diff", "--exit-code").Prints("nothing would change")
	return previewed
}

// columnOf is where the action starts in an object's row of the table.
func columnOf(t *testing.T, output, object, action string) int {
	t.Helper()
	row := regexp.MustCompile(`(?m)^(  ` + object + ` +)` + action + `\b`).FindStringSubmatch(output)
	if row == nil {
		t.Fatalf("no row says that %s is %s", object, action)
	}
	return len(row[1])
}

func TestDiffShowsWhatUpThenDoes(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Write(".env", "TOKEN=first-secret\n")
	app.Configure("secrets:\n  token: {envFile: .env}")
	app.Container("web", "env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: token, key: TOKEN}}}]")
	app.AddManifest("spare", "apiVersion: v1\nkind: Service\nmetadata: {name: spare}\nspec: {ports: [{port: 80}]}\n")
	first := diffThenUp(t, app)
	if first.Bytes["node1"] == 0 || first.Bytes["node2"] == 0 {
		t.Errorf("a first deploy sends %v", first.Bytes)
	}

	app.Edit("api", "two")
	app.Container("api", "workingDir: /www")
	app.Write(".env", "TOKEN=second-secret\n")
	app.DropManifest("spare")
	shown := app.Must("diff").Prints("+        workingDir: /www", "secret/token", "rolls: image, manifest", "rolls: configuration", "service/spare", "prune", "node1", "release 2").
		Omits("first-secret", "second-secret", "Zmlyc3Qtc2VjcmV0", "c2Vjb25kLXNlY3JldA", "\x1b")
	harness.Equal(t, "the column of pruned", columnOf(t, shown.Stdout, "service/spare", "pruned"), columnOf(t, shown.Stdout, "deployment/api", "configured"))
	app.OnTerminal().Must("diff").Prints("\x1b[32m+", "\x1b[31m-")
	if second := diffThenUp(t, app); second.Bytes["node1"] == 0 || second.Bytes["node1"] > 300_000 {
		t.Errorf("a one-line edit sends %v", second.Bytes)
	}
	harness.Equal(t, "the pruned Service exists", app.Exists("service/spare"), false)
}

func TestSoakDiffOverObjectsOfKubectl(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Container("api", "workingDir: /www")
	app.Commit("Work in /www")
	app.Baseline("import")
	app.Replace("k8s/base/api.yaml", "          workingDir: /www\n", "")
	app.Must("diff").Prints("-        workingDir: /www")
	diffThenUp(t, app)
	harness.Equal(t, "the dropped field", app.Deployment("api").Spec.Template.Spec.Containers[0].WorkingDir, "")
}
