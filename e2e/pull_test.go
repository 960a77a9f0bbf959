package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// thirdParty is the publisher of an image that serves a page, as a sample's api does.
type thirdParty struct{ *harness.App }

// publish gives the tag latest to a new image in the lab's registry, and returns the repository.
func (p thirdParty) publish(page string) string {
	p.Edit("api", page)
	p.Write("Dockerfile", p.Read(apiDockerfile))
	return pushImage(p.App, ".", "db")
}

// pullsAPI has a sample pull the image of its api.
func pullsAPI(app *harness.App, repository, settings string) {
	app.Replace(apiYAML, "{{app}}/api", repository)
	app.Replace("deploy.yaml", "{{app}}/api:\n    dockerfile: services/api/Dockerfile", repository+": {"+settings+"}")
}

// copiesOf lists a node's names for the images of a repository. Those that are pinned say so.
func copiesOf(t *testing.T, node, repository string) (names []string) {
	for line := range strings.Lines(harness.Ctr(t, node, "images", "list")) {
		if name, _, _ := strings.Cut(line, " "); strings.HasPrefix(name, repository+":") {
			if strings.Contains(line, "io.cri-containerd.pinned=pinned") {
				name += " pinned"
			}
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func TestPulledImageIsRolledBackAfterItsTagHasMoved(t *testing.T) {
	t.Parallel()
	app, upstream := harness.Sample(t, "api"), thirdParty{harness.Sample(t, "api")}
	repository := upstream.publish("one")
	app.PodSpec("api", "nodeName: node1")
	pullsAPI(app, repository, "pull: true")
	app.Run("up").Exits(1).Says("plainHTTP: true")
	app.Replace("deploy.yaml", "pull: true", "pull: true, plainHTTP: true")
	commit := app.Commit("Pull it")
	// Something else on the node uses the same image, under its own tag.
	harness.Ctr(t, "node1", "images", "pull", "--plain-http", repository+":latest")
	t.Cleanup(func() { harness.Ctr(t, "node1", "images", "remove", repository+":latest") })

	app.Up("--write").Says("pulled")
	first := app.Image("api")
	harness.Matches(t, "image", first, repository+":latest-[0-9a-f]{8}")
	harness.Equal(t, "pull policy", pullPolicy(app, "api"), "Never")
	harness.Equal(t, "copies", copiesOf(t, "node1", repository), []string{repository + ":latest", first + " pinned"})
	harness.Equal(t, "what --write has changed", app.Git("status", "--short"), "")

	upstream.publish("two")
	app.Elsewhere().Up().Prints("nothing changed")
	app.Must("diff", "--rebuild").Prints("newer " + repository + ":latest")
	app.Up("--rebuild")
	harness.Equal(t, "page", app.Page("api"), "two")
	harness.Equal(t, "causes", app.Causes("api"), []string{
		"deploy " + commit + ": Pull it", "deploy " + commit + ": newer " + repository + ":latest",
	})

	// Only the registry has the first image now, under no tag.
	harness.Ctr(t, "node1", "images", "remove", "--sync", first)
	app.Elsewhere().Must("rollback")
	harness.Equal(t, "image and page", []string{app.Image("api"), app.Page("api")}, []string{first, "one"})
	app.Up().Prints("nothing changed")

	app.Must("down", "--yes")
	harness.Equal(t, "copies after down", copiesOf(t, "node1", repository), []string{repository + ":latest"})
}

func TestSoakPulledImageOutlivesItsRegistry(t *testing.T) {
	labtest.Soak(t)
	app, upstream := harness.Sample(t, "api"), thirdParty{harness.Sample(t, "api")}
	// The nodes cannot reach a registry on the workstation's loopback, and this one can be closed.
	proxy := httptest.NewServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "workstation:5000"}))
	defer proxy.Close()
	repository := strings.Replace(upstream.publish("one"), "workstation:5000", proxy.Listener.Addr().String(), 1)
	pullsAPI(app, repository, "pull: true")
	views := withEnvironments(t, app, "dev", "prod: registry: http://workstation:5000/"+app.Name, "shared: mirror: true")
	dev := views[0]
	app.Commit("Pull it")
	app.Up("dev")
	first := dev.Image("api")
	upstream.publish("two")
	app.Up("dev", "--rebuild", "--only", "api")
	harness.Equal(t, "page", dev.Page("api"), "two")

	proxy.Close()
	app = app.Elsewhere()
	app.Must("doctor", "dev").Prints("pulling " + repository)
	app.Run("up", "dev", "--rebuild").Exits(1).Says("pulling " + repository)
	app.Must("rollback", "-e", "dev")
	harness.Equal(t, "page after the rollback", dev.Page("api"), "one")
	for i, environment := range []string{"prod", "shared"} {
		app.Up(environment, "--from", "dev")
		harness.Equal(t, "page in "+environment, views[i+1].Page("api"), "one")
		app.Up(environment).Prints("nothing changed")
	}
	harness.Ctr(t, "node2", "images", "remove", first)
	app.Must("fill", "-e", "dev")
	harness.Equal(t, "node2 has it again", slices.Contains(copiesOf(t, "node2", repository), first+" pinned"), true)

	// A promotion must not give prod another version of a third party's image than its manifests name.
	app.Replace(apiYAML, repository, repository+":15")
	app.Run("up", "prod", "--from", "dev").Exits(1).Says(repository+":15 is not promoted", "pulling "+repository+":15")
}

func TestSoakPrivateImageIsPulledWithTheUsersLoginAndUndoneByAtomic(t *testing.T) {
	labtest.Soak(t)
	app, upstream := harness.Sample(t, "api"), thirdParty{harness.Sample(t, "api")}
	registry := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "workstation:5000"})
	private := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "cook" || password != "salt" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	}))
	defer private.Close()
	host, docker := private.Listener.Addr().String(), harness.Folder(t)
	app = app.With("DOCKER_CONFIG=" + docker.Dir)
	pullsAPI(app, strings.Replace(upstream.publish("one"), "workstation:5000", host, 1), "pull: true")
	app.Commit("Pull it")
	app.Run("up").Exits(1).Says("docker login " + host)
	login := base64.StdEncoding.EncodeToString([]byte("cook:salt"))
	docker.Write("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, login))
	app.Up()
	first := app.Image("api")

	upstream.Append(apiDockerfile, `ENTRYPOINT ["/bin/busybox", "false"]`)
	upstream.publish("broken")
	app.Run("up", "--rebuild", "--atomic").Exits(1).Says("release 1 is live again")
	harness.Equal(t, "image and page", []string{app.Image("api"), app.Page("api")}, []string{first, "one"})
	app.Up().Prints("nothing changed")
}

func TestPulledDatabaseStartsAheadOfTheHook(t *testing.T) {
	t.Parallel()
	app, upstream := harness.Sample(t, "api", "web"), thirdParty{harness.Sample(t, "api")}
	pullsAPI(app, upstream.publish("database"), "pull: true, plainHTTP: true")
	app.Configure(`hooks: {pre: ["kubectl rollout status --watch=false deployment/api | grep successfully"]}`)
	app.Commit("Pull the database")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "database")
}

func TestTwoVersionsOfAPulledImage(t *testing.T) {
	t.Parallel()
	app, upstream := harness.Sample(t, "api", "web"), thirdParty{harness.Sample(t, "api")}
	repository := upstream.publish("one")
	pullsAPI(app, repository, "pull: true, plainHTTP: true")
	app.Replace("deploy.yaml", "{{app}}/web:\n    dockerfile: services/web/Dockerfile", "")
	app.Replace("k8s/base/web.yaml", "{{app}}/web", repository)
	app.Up()
	first := app.Image("api")

	// The version that runs keeps its content when a second one joins it, although its tag has moved.
	upstream.publish("two")
	second := pushImage(upstream.App, ".", "db:16")
	app.Replace("k8s/base/web.yaml", repository, second)
	app.Up("--only", "web")
	pages := func() []string { return []string{app.Page("api"), app.Page("web")} }
	harness.Equal(t, "pages", pages(), []string{"one", "two"})
	harness.Equal(t, "image of api", app.Image("api"), first)
	app.Elsewhere().Up().Prints("nothing changed")

	app.Replace(apiYAML, repository, second)
	app.Up("--only", "db")
	harness.Equal(t, "pages after the upgrade", pages(), []string{"two", "two"})
	app.Up().Prints("nothing changed")
	app.Must("rollback")
	harness.Equal(t, "pages after the rollback", pages(), []string{"one", "two"})
}

func TestDownRemovesAPulledImageWhoseContentAnotherAppRuns(t *testing.T) {
	t.Parallel()
	app, other, upstream := harness.Sample(t, "api"), harness.Sample(t, "api"), thirdParty{harness.Sample(t, "api")}
	repository := upstream.publish("one")
	for _, each := range []*harness.App{app, other} {
		each.PodSpec("api", "nodeName: node2")
		pullsAPI(each, repository, "pull: true, plainHTTP: true")
	}
	other.Replace("deploy.yaml", repository+": {pull: true, plainHTTP: true}", "{}") // its kubelet pulls
	t.Cleanup(func() { harness.Ctr(t, "node2", "images", "remove", repository+":latest") })
	other.Up()
	app.Up()
	pod, imported := other.PodIDs("api"), app.Image("api")

	// A pod that is not the app's would need the name to start again.
	other.Kubectl("run", "guest", "--image", imported, "--overrides", `{"spec": {"nodeName": "node2", "terminationGracePeriodSeconds": 0}}`)
	other.Kubectl("wait", "--for", "condition=Ready", "pod/guest")
	app.Must("down", "--yes")
	harness.Equal(t, "copies", copiesOf(t, "node2", repository), []string{repository + ":latest", imported})

	other.Kubectl("delete", "pod/guest")
	app.Must("down", "--yes")
	harness.Equal(t, "copies once no pod names it", copiesOf(t, "node2", repository), []string{repository + ":latest"})
	harness.Equal(t, "the other app's pod", other.PodIDs("api"), pod)
	harness.Equal(t, "its page", other.Page("api"), "one")
}
