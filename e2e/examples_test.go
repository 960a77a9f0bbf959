package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// exampleCopy is a repository with these files and folders of the project, less what git ignores.
func exampleCopy(t *testing.T, namespace string, paths ...string) *harness.App {
	t.Helper()
	app := harness.Empty(t)
	app.Exec("sh", append([]string{"-c", `tar -C "$0" -c --exclude bin --exclude .env "$@" | tar -x --no-same-owner`, harness.Path(".")}, paths...)...)
	app.Namespace = namespace
	// The examples have fixed namespaces, and an earlier run's may still be terminating.
	app.Kubectl("delete", "namespace", namespace, "--ignore-not-found")
	app.Commit("First version")
	return app
}

func TestShopExample(t *testing.T) {
	t.Parallel()
	app := exampleCopy(t, "shop", "deploy.yaml", "examples/shop")
	app.Up()
	harness.Matches(t, "page", app.Page("web"), `(?s).*<h1>Corner Shop</h1>.*until six.*<li>Cheese.*`)
	harness.Equal(t, "stock", app.Get("api", "/api/stock"), `{"Apples":10,"Bread":10,"Cheese":10}`)
	harness.Equal(t, "git status", app.Git("status", "--porcelain"), "")
	others := app.PodIDs("api", "worker")

	// From another folder, so that only a reproducible build keeps the other services' images.
	app = app.Elsewhere()
	app.Git("clean", "-fdxq")
	app.Replace("examples/shop/services/web/page.html", "until six", "until midnight")
	commit := app.Commit("Stay open")
	app.Up()
	harness.Matches(t, "page", app.Page("web"), `(?s).*until midnight.*`)
	harness.Equal(t, "web's later causes", app.Causes("web")[1:], []string{"deploy " + commit + ": Stay open"})
	harness.Equal(t, "the other services' pods", app.PodIDs("api", "worker"), others)
}

func TestShopExampleForDevelopment(t *testing.T) {
	t.Parallel()
	app := exampleCopy(t, "shop-dev", "examples/shop").In("examples/shop")
	app.Up("dev")
	harness.Matches(t, "page", app.Page("web"), `(?s).*<h1>Corner Shop \(dev\)</h1>.*`)
}

func TestNotesExample(t *testing.T) {
	t.Parallel()
	app := exampleCopy(t, "notes-dev", "examples/notes").In("examples/notes")
	app.Kubectl("delete", "persistentvolume", "notes-dev", "--ignore-not-found")
	harness.Lab(t, "on", "node1", "rm", "-rf", "/var/lib/notes-dev")
	post := func(token, note string) int {
		t.Helper()
		request, err := http.NewRequest(http.MethodPost, "http://"+app.Pods("notes")[0].Status.PodIP+":8080/", strings.NewReader(note))
		harness.Check(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := harness.HTTP.Do(request)
		harness.Check(t, err)
		_ = response.Body.Close()
		return response.StatusCode
	}

	app.Exec("cp", ".env.example", ".env")
	app.Up("dev").Says("migration 1").Omits("change-me")
	harness.Equal(t, "status with the token", post("change-me", "Buy bread"), http.StatusOK)

	app.Write(".env", "NOTES_TOKEN=rotated-token\n")
	app.Up("dev").Omits("migration 1", "rotated-token")
	harness.Equal(t, "status with the old token", post("change-me", "Buy nothing"), http.StatusUnauthorized)
	harness.Equal(t, "status with the new token", post("rotated-token", "Buy cheese"), http.StatusOK)
	harness.Equal(t, "notes", app.Page("notes"), "- Welcome to notes.\n- Buy bread\n- Buy cheese")
}
