package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// The first day of an existing project, with no kubectl.
func TestFromInitToRollback(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Remove("deploy.yaml")
	app.Must("init").Prints("wrote deploy.yaml", "guessed", "shipit up")
	app.Up().Prints("release 1 is live")
	harness.Equal(t, "pages", app.Page("api")+", "+app.Page("web"), "api v1, web v1")

	app.Edit("api", "two")
	app.Must("diff").Prints("deployment/api", "rolls: image").Omits("deployment/web")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "two")
	app.Must("rollback")
	harness.Equal(t, "page after the rollback", app.Page("api"), "api v1")
}

func TestInitNeverOverwrites(t *testing.T) {
	t.Parallel()
	app := offlineProject(t)
	own := app.Read("deploy.yaml")
	app.Run("init").Exits(1).Says("deploy.yaml already exists")
	app.Exec("mv", "deploy.yaml", "deploy.yml")
	app.Run("init").Exits(1).Says("deploy.yml already exists")
	harness.Equal(t, "the user's file", app.Read("deploy.yml"), own)

	var written struct {
		File, Content string
		Guesses       []string
	}
	app.Must("init", "-f", "other.yaml", "-o", "json").JSON(&written)
	harness.Equal(t, "content", app.Read(written.File), written.Content)
	harness.Equal(t, "it says what it guessed", len(written.Guesses) > 0, true)
	app.Must("render", "-f", "other.yaml").Prints("image: shop/api:nogit")

	empty := harness.Folder(t)
	empty.Run("init").Exits(1)
	harness.Equal(t, "files after a failure", empty.Exec("ls", "-A"), "")
}

func TestInitWritesManifestsForADockerfile(t *testing.T) {
	t.Parallel()
	app := harness.Folder(t).With("KUBECONFIG=" + os.DevNull)
	app.Write("api/Dockerfile", "FROM scratch\nCOPY page /\nEXPOSE 8080\n")
	app.Write("api/page", "one")
	app.Must("init").Prints("wrote deploy.yaml", "wrote k8s/kustomization.yaml")
	app.Must("render").Prints("kind: Service", "port: 8080", "/api:nogit")
}

func TestInitRendersAChart(t *testing.T) {
	t.Parallel()
	app := harness.Empty(t) // for its helm
	app.Write("api/Dockerfile", "FROM scratch\nCOPY page /\n")
	app.Write("api/page", "one")
	app.Write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}\n")
	app.Write("chart/templates/pod.yaml", `apiVersion: v1
kind: Pod
metadata: {name: api}
spec:
  containers:
    - {name: api, image: "{{ .Chart.Name }}/api"}
    - {name: mail, image: "{{ .Chart.Name }}/mail"}
`)
	app.Must("init").Prints("WARNING: shop/mail looks like this project's own image")
	app.Must("render").Prints("image: shop/api:nogit")
}

func TestOverlaysMayRepeatANamespace(t *testing.T) {
	t.Parallel()
	const namespace = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: shop\n"
	app := harness.Folder(t).With("KUBECONFIG=" + os.DevNull)
	app.Write("deploy.yaml", "name: shop\noverlay: [one, two]\n")
	for _, name := range []string{"one/a.yaml", "one/b.yaml", "two/c.yaml"} {
		app.Write(name, namespace)
	}
	harness.Equal(t, "Namespaces", strings.Count(app.Must("render").Stdout, "kind: Namespace"), 1)
	app.Append("two/c.yaml", "  labels: {a: b}")
	app.Run("render").Exits(1).Says("namespace/shop is defined by both the overlay one and the overlay two, in different ways")
	app.Append("one/b.yaml", "  labels: {a: b}")
	app.Run("render").Exits(1).Says("a.yaml and b.yaml define namespace/shop in different ways")
}

func TestSoakInitsPrepareHookMakesTheBuildWork(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Remove("deploy.yaml")
	app.Write("pom.xml", "<project/>\n")
	app.Write("mvnw", "mkdir -p target; echo \"made by $1\" >target/page\n")
	app.Write("Makefile", "jar:\n\t./mvnw package\n")
	app.Append("services/api/Dockerfile", "COPY target/page /www/index.html")
	app.Must("init").Prints("a command from Makefile")
	harness.Equal(t, "what init has made", app.Exec("find", ".", "-name", "target"), "")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "made by package")
}
