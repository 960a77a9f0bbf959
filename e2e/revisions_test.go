package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestEachCommitIsOneRevisionWithItsOwnCause(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t)
	first := app.Head()
	app.Up()
	others := app.PodIDs("web", "worker")
	causes := []string{"deploy " + first + ": First version"}

	const message = `fix "quotes" & $stuff`
	for i, deploy := range []struct {
		app   *harness.App
		args  []string
		cause string
	}{
		{app, nil, "Change 0"},
		{app.With("CAUSE=overruled"), []string{"-m", message}, message},
		{app.With("CAUSE=from the environment"), nil, "from the environment"},
	} {
		page := fmt.Sprint("page ", i)
		app.Edit("api", page)
		commit := app.Commit(fmt.Sprint("Change ", i))
		deploy.app.Up(deploy.args...)

		causes = append(causes, "deploy "+commit+": "+deploy.cause)
		harness.Equal(t, "causes", app.Causes("api"), causes)
		harness.Equal(t, "image", app.Image("api"), app.Name+"/api:"+commit)
		harness.Equal(t, "page", app.Page("api"), page)
	}

	harness.Equal(t, "the other services' pods", app.PodIDs("web", "worker"), others)
	harness.Equal(t, "web's causes", app.Causes("web"), causes[:1])
	harness.Equal(t, "web's tag", app.Tag("web"), first)
	harness.Equal(t, "git status", app.Git("status", "--porcelain"), "")
	harness.Equal(t, "pull policy", app.Pods("api")[0].Spec.Containers[0].ImagePullPolicy, "Never")
}

func TestUncommittedEditsGetTagsOfTheirOwn(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	head := app.Head()
	tags := map[string]bool{}
	deployDirty := func(path, page string) {
		t.Helper()
		app.Up()
		tag := app.Tag("api")
		harness.Matches(t, "tag", tag, head+"-dirty-[0-9a-f]{8}")
		harness.Equal(t, "an earlier edit had the tag "+tag, tags[tag], false)
		harness.Equal(t, "page", app.Get("api", path), page)
		tags[tag] = true
	}

	app.Edit("api", "one")
	deployDirty("/", "one")
	app.Edit("api", "two")
	deployDirty("/", "two")
	app.Git("checkout", "--", ".")
	app.Write("services/api/src/new.txt", "untracked")
	deployDirty("/new.txt", "untracked")

	before := app.State()
	app.Up("-m", "a repeat")
	harness.Equal(t, "state after a repeat", app.State(), before)

	commit := app.Commit("Add a file")
	app.Up()
	harness.Equal(t, "tag once committed", app.Tag("api"), commit)
	dirty := "deploy " + head + " (dirty): First version"
	harness.Equal(t, "causes", app.Causes("api"), []string{dirty, dirty, dirty, "deploy " + commit + ": Add a file"})
}

func TestTakingOverFromKubectlIsOneRevision(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	const manifest, dropped = "k8s/base/api.yaml", "env: [{name: DROPPED, value: soon}]"
	app.Replace(manifest, "replicas: 1", "replicas: 2")
	app.Container("api", dropped)
	app.Commit("Run two")
	app.With("CAUSE=by the old script").Baseline("import")
	earlier := app.Causes("api")
	restartedAt := app.Deployment("api").Spec.Template.Annotations["kubectl.kubernetes.io/restartedAt"]

	app.Replace(manifest, "  replicas: 2\n", "")
	app.Replace(manifest, dropped, "")
	commit := app.Commit("Move to shipit")
	app.Up()

	live := app.Deployment("api").Spec
	harness.Equal(t, "causes", app.Causes("api"), append(earlier, "deploy "+commit+": Move to shipit"))
	harness.Equal(t, "the script's last cause", earlier[len(earlier)-1], "by the old script")
	harness.Equal(t, "replicas", *live.Replicas, 2)
	harness.Equal(t, "pods", len(app.Pods("api")), 2)
	harness.Equal(t, "the dropped field", live.Template.Spec.Containers[0].Env, nil)
	harness.Equal(t, "restartedAt", live.Template.Annotations["kubectl.kubernetes.io/restartedAt"], restartedAt)
	harness.Equal(t, "tag", app.Tag("api"), commit)

	before := app.State()
	app.Up()
	harness.Equal(t, "state after a repeat", app.State(), before)
}

func TestChangedConfigMapRollsOnlyItsUsers(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t)
	// api reads the generated ConfigMap, whose name has a hash; web mounts a plain one; worker uses neither.
	const generated = "envFrom: [{configMapRef: {name: settings}}]"
	app.AddManifest("plain", "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {index.html: before}}\n")
	app.Replace("k8s/base/web.yaml", generated, "volumeMounts: [{name: page, mountPath: /www}]")
	app.PodSpec("web", "volumes: [{name: page, configMap: {name: plain}}]")
	app.Replace("k8s/base/worker.yaml", generated, "")
	first := "deploy " + app.Commit("Configure") + ": Configure"
	app.Up()

	untouched := app.PodIDs("web", "worker")
	app.Replace(harness.Kustomization, "GREETING=hello", "GREETING=bonjour")
	greet := "deploy " + app.Commit("Greet") + ": Greet"
	app.Up()
	harness.Equal(t, "api's greeting", app.Kubectl("exec", app.Pods("api")[0].Name, "--", "/bin/busybox", "sh", "-c", "echo $GREETING"), "bonjour")
	harness.Equal(t, "the pods of web and worker", app.PodIDs("web", "worker"), untouched)

	untouched = app.PodIDs("api", "worker")
	app.Replace("k8s/base/plain.yaml", "before", "after")
	reword := "deploy " + app.Commit("Reword") + ": Reword"
	app.Up()
	harness.Equal(t, "web's page", app.Page("web"), "after")
	harness.Equal(t, "the pods of api and worker", app.PodIDs("api", "worker"), untouched)

	harness.Equal(t, "api's causes", app.Causes("api"), []string{first, greet})
	harness.Equal(t, "web's causes", app.Causes("web"), []string{first, reword})
	harness.Equal(t, "worker's causes", app.Causes("worker"), []string{first})
}

func TestRevisionThatComesBackCarriesTheNewCause(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			app := harness.Sample(t, "api")
			const manifest = "k8s/base/api.yaml"
			workload := strings.ToLower(kind) + "/api"
			app.Replace(manifest, "kind: Deployment", "kind: "+kind)
			app.Replace(manifest, "  replicas: 1\n", "")
			app.Container("api", "env: [{name: COLOUR, value: red}]")
			deploy := func(subject string) (cause string) {
				t.Helper()
				commit := app.Commit(subject)
				app.Up()
				return "deploy " + commit + ": " + subject
			}

			red := deploy("Red")
			app.Replace(manifest, "value: red", "value: blue")
			blue := deploy("Blue")
			harness.Equal(t, "causes", app.Causes(workload), []string{red, blue})

			app.Replace(manifest, "value: blue", "value: red")
			again := deploy("Red again")
			harness.Equal(t, "causes once the template is back", app.Causes(workload), []string{blue, again})
			for _, pod := range app.Pods("api") {
				harness.Equal(t, "colour of "+pod.Name, pod.Spec.Containers[0].Env[0].Value, "red")
			}

			deploy("Nothing")
			harness.Equal(t, "causes after a commit that changes nothing", app.Causes(workload), []string{blue, again})
			harness.Equal(t, "page", app.Page("api"), "api v1")
			harness.Equal(t, "releases", len(app.History()), 3)
		})
	}
}
