package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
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
	harness.Eventually(t, "the stock, which web gets from api's Service", func() bool {
		stock, _ := harness.FetchURL("http://" + app.ServiceAddress("web") + "/api/stock")
		return stock == `{"Apples":10,"Bread":10,"Cheese":10}`
	})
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

func TestSoakShopExampleForDevelopment(t *testing.T) {
	labtest.Soak(t)
	app := exampleCopy(t, "shop-dev", "examples/shop").In("examples/shop")
	app.Up("dev")
	harness.Matches(t, "page", app.Page("web"), `(?s).*<h1>Corner Shop \(dev\)</h1>.*`)
}

// notesExample has the example at the top of its repository, so that `COPY . .` copies .git too.
func notesExample(t *testing.T) *harness.App {
	t.Helper()
	app := harness.Empty(t)
	app.Exec("cp", "-R", harness.Path("examples/notes")+"/.", ".")
	app.Namespace = "notes-dev"
	app.Kubectl("delete", "namespace", app.Namespace, "--ignore-not-found")
	app.Kubectl("delete", "persistentvolume", "notes-dev", "--ignore-not-found")
	harness.Lab(t, "on", "node1", "rm", "-rf", "/var/lib/notes-dev")

	harness.Lab(t, "push-images")
	app.Append("k8s/overlays/dev/kustomization.yaml", "images: [{name: postgres, newName: workstation:5000/postgres}]")
	app.Commit("First version")
	app.Name = "notes"
	app, _ = withDataFolder(t, app)
	return app.With("NOTES_BASE=workstation:5000/flask:12", "NOTES_TOKEN=first-token", "POSTGRES_PASSWORD=db-password")
}

func TestSoakNotesExample(t *testing.T) {
	labtest.Soak(t)
	app := notesExample(t)
	// The Service follows a rollout a moment later.
	serves := func(lines ...string) {
		t.Helper()
		address, want := app.ServiceAddress("notes"), strings.Join(lines, "\n- ")
		harness.Eventually(t, "the page "+want, func() bool {
			page, err := harness.FetchURL("http://" + address)
			return err == nil && page == want
		})
	}
	post := func(token string, form url.Values) int {
		t.Helper()
		address := "http://" + app.Pods("notes")[0].Status.PodIP + ":8080"
		request, err := http.NewRequest(http.MethodPost, address, strings.NewReader(form.Encode()))
		harness.Check(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response, err := harness.HTTP.Transport.RoundTrip(request)
		harness.Check(t, err)
		_ = response.Body.Close()
		return response.StatusCode
	}

	app.Up("dev").Says("migration 1", "migration 2").Omits("first-token", "db-password", "warning")
	harness.Equal(t, "adding a note", post("first-token", url.Values{"text": {"Buy bread"}}), http.StatusCreated)
	harness.Equal(t, "adding an expired note", post("first-token", url.Values{"text": {"Old"}, "days": {"0"}}), http.StatusCreated)
	serves("Notes", "Buy bread", "Old")
	database := app.PodIDs("db")

	app.Kubectl("create", "job", "expire-now", "--from", "cronjob/expire")
	app.Kubectl("wait", "job/expire-now", "--for", "condition=Complete", "--timeout", "2m")
	harness.Equal(t, "the job's log", app.Kubectl("logs", "job/expire-now"), "expired notes: 1")
	serves("Notes", "Buy bread")

	t.Log("a commit with a migration, and a new token")
	app.Replace("app.py", `TITLE = "Notes"`, `TITLE = "Committed"`)
	app.Replace("migrate.py", "\n]\n", "\n    \"CREATE INDEX ON notes (expires)\",\n]\n")
	app.Commit("Index the expiry")
	app = app.With("NOTES_TOKEN=second-token")
	app.Up("dev").Says("migration 3").Omits("migration 1", "second-token")
	serves("Committed", "Buy bread")
	harness.Equal(t, "the old token", post("first-token", url.Values{"text": {"No"}}), http.StatusUnauthorized)
	harness.Equal(t, "the new token", post("second-token", url.Values{"text": {"Buy cheese"}}), http.StatusCreated)

	t.Log("an edit that is not committed")
	app.Replace("app.py", "Committed", "Dirty")
	app.Up("dev")
	serves("Dirty", "Buy bread", "Buy cheese")
	app.Up("dev").Prints("nothing changed")
	healthy := app.Image("notes")

	t.Log("an edit that crashes")
	app.Replace("app.py", "import db\n", "import db, absent\n")
	app.Run("up", "dev").Exits(1).Says("No module named 'absent'")
	serves("Dirty", "Buy bread", "Buy cheese")
	app.Must("rollback", "-e", "dev")
	harness.Equal(t, "image after the rollback", app.Image("notes"), healthy)
	serves("Dirty", "Buy bread", "Buy cheese")

	t.Log("a migration that destroys a column")
	query := func(sql string) string {
		return app.Kubectl("exec", "db-0", "--", "psql", "-U", "postgres", "-Atc", sql)
	}
	const digest = "SELECT count(*), md5(string_agg(notes::text, ',' ORDER BY id)) FROM notes"
	query("INSERT INTO notes (text) SELECT 'Note ' || md5(n::text) FROM generate_series(1, 10000) n")
	rows := query(digest)
	harness.Matches(t, "the rows", rows, `10002\|\w{32}`)
	app.Git("checkout", "app.py")
	app.Replace("migrate.py", "\n]\n", "\n    \"ALTER TABLE notes DROP text; CREATE TABLE tags (note int REFERENCES notes)\",\n]\n")
	app.Up("dev").Says("backed up db", "migration 4")
	harness.Equal(t, "the column", query("SELECT * FROM information_schema.columns WHERE column_name = 'text'"), "")
	app.Must("rollback", "-e", "dev", "--restore", "--yes")
	harness.Equal(t, "the rows after rollback --restore", query(digest), rows)
	harness.Equal(t, "the later table", query("SELECT to_regclass('tags')"), "")
	harness.Equal(t, "image after rollback --restore", app.Image("notes"), healthy)
	query("DELETE FROM notes WHERE text LIKE 'Note %'")
	serves("Dirty", "Buy bread", "Buy cheese")
	app.Git("checkout", "migrate.py")
	harness.Equal(t, "the database's pod", app.PodIDs("db"), database)

	app.Must("down", "dev", "--yes")
	harness.Equal(t, "workloads after down", app.Kubectl("get", "deployments,statefulsets,cronjobs,services", "-o", "name"), "")
	for _, node := range harness.Nodes {
		harness.Equal(t, "images on "+node+" after down", app.NodeImages(node), nil)
	}
	app.Up("dev").Omits("migration 1")
	serves("Committed", "Buy bread", "Buy cheese")

	t.Log("a save under dev")
	w := startDev(t, app, "dev")
	address, pods := forwardedURL.FindString(w.Output()), app.PodIDs("notes")
	stop := keepFetching(t, address)
	app.Replace("app.py", "Committed", "Synced")
	awaitURL(t, address, "Synced\n- Buy bread")
	stop()
	harness.Equal(t, "pods after the save", app.PodIDs("notes"), pods)
}
