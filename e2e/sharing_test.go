package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// takePageFromVariable makes $PAGE the page of a sample's api, so that one commit can stand for different content.
func takePageFromVariable(app *harness.App) {
	app.Append("services/api/Dockerfile", "ARG PAGE\nCOPY <<END /www/index.html\n$PAGE\nEND")
	app.Replace("deploy.yaml", "    dockerfile:", "    args: {PAGE: '${PAGE:-api v1}'}\n    dockerfile:")
}

func TestSoakOwnersAndMachinesShareImageNames(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	takePageFromVariable(app)
	app.Replace("k8s/overlays/home/kustomization.yaml", "namespace: {{app}}\n", "")
	dev, other := harness.Empty(t), harness.Empty(t)
	app.Configure("namespace: {{app}}\nkeep: 1\nenvironments: {dev: {namespace: " + dev.Namespace + "}}")
	app.Write("other.yaml", "name: other\nnamespace: "+other.Namespace+"\noverlay: k8s/overlays/home\n"+
		"images: {{{app}}/api: {dockerfile: services/api/Dockerfile, args: {PAGE: '${PAGE}'}}}\n")
	commit := app.Commit("Share the image")
	laptop := app.Elsewhere().With("PAGE=the laptop's")

	// Two environments have the same content, and a second app has other content, all at once.
	for _, p := range []*harness.Process{app.Start("up"), app.Start("up", "dev"), laptop.Start("up", "-f", "other.yaml")} {
		p.Wait().Exits(0)
	}
	harness.Equal(t, "pages", []string{app.Page("api"), dev.Page("api"), other.Page("api")}, []string{"api v1", "api v1", "the laptop's"})
	for _, owner := range []*harness.App{app, dev, other} {
		harness.Matches(t, "tag", owner.Tag("api"), commit+"(-[0-9a-f]{8})?")
	}
	if other.Tag("api") == app.Tag("api") || other.Tag("api") == dev.Tag("api") {
		t.Errorf("%s stands for two contents", other.Tag("api"))
	}

	// A second machine deploys its content for the same commit, and the first content is no longer kept.
	first := app.Tag("api")
	convergesOn(t, laptop, "the laptop's")
	if app.Tag("api") == first {
		t.Errorf("the tag %s was moved", first)
	}
	laptop.Must("down", "--yes", "-f", "other.yaml")
	for _, node := range harness.Nodes {
		for _, image := range []string{app.Image("api"), dev.Image("api")} {
			if !slices.Contains(app.NodeImages(node), image) {
				t.Errorf("%s has lost %s, which another owner runs", node, image)
			}
		}
	}
	app.NoLeftovers()
}

// limitedUser is the app as run by someone with no rights but the Role in the manual.
func limitedUser(t *testing.T, app *harness.App) *harness.App {
	t.Helper()
	page, err := os.ReadFile(harness.Path("docs/permissions.md"))
	harness.Check(t, err)
	_, role, _ := strings.Cut(string(page), "```yaml\n")
	role, _, _ = strings.Cut(role, "```")
	app.Apply(role)
	app.Kubectl("create", "serviceaccount", "deployer")
	app.Kubectl("create", "rolebinding", "shipit", "--role", "shipit", "--serviceaccount", app.Namespace+":deployer")
	user := withOwnKubeconfig(t, app)
	user.Kubectl("config", "set-credentials", "admin", "--token", app.Kubectl("create", "token", "deployer"))
	return user
}

func TestUserLimitedToOneNamespace(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Graceful("api")
	app.Kubectl("create", "namespace", app.Namespace)
	user := limitedUser(t, app)

	user.Run("up").Exits(1).Says("may not list", "nodes:")
	app.Configure("nodes: {node1: {}, node2: {}}")
	convergesOn(t, user, "api v1").Omits("warning")
	app.KeepRequesting("api")

	app.Container("api", "command: [/absent]")
	user.Run("up").Exits(1).Says("/absent", "events:").Omits("forbidden")
	user.Must("rollback").Omits("warning")
	runsPage(t, app, "api v1")
	for _, command := range []string{"status", "history", "logs", "doctor"} {
		user.Must(command).Omits("forbidden")
	}

	app.Replace("k8s/overlays/home/kustomization.yaml", "namespace: {{app}}", "namespace: {{app}}-not-mine")
	user.Run("up").Exits(1).Says("{{app}}-not-mine", "forbidden")
}
