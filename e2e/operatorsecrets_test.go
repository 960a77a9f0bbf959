package e2e

import (
	"encoding/base64"
	"fmt"
	"syscall"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// sealedApp has a resource of the kind Sealed, for which the test plays the operator, and an api that
// serves the password of the Secret that it started with.
type sealedApp struct{ *harness.App }

func newSealedApp(t *testing.T) sealedApp {
	app := sealedApp{harness.Sample(t, "api", "web")}
	crd := "crd/sealeds." + app.Name + ".example.com"
	app.Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: sealeds.{{app}}.example.com},
  spec: {group: {{app}}.example.com, scope: Namespaced, names: {kind: Sealed, plural: sealeds}, versions: [{name: v1, served: true, storage: true,
    subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	t.Cleanup(func() { app.Kubectl("delete", crd, "--wait=false") })
	app.Kubectl("wait", "--for=condition=Established", "--timeout=2m", crd)
	app.AddManifest("sealed", "{apiVersion: {{app}}.example.com/v1, kind: Sealed, metadata: {name: db}, spec: {sealed: first, note: a}}\n")
	app.Container("api", "env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}]")
	startWith(app.App, "api", "echo $PASSWORD >/www/index.html")
	return app
}

func (a sealedApp) resource() string { return customName(a.App, "Sealed", "db") }

// unseal waits for a generation of the resource, writes its Secret, and then reports that.
func (a sealedApp) unseal(t *testing.T, generation int, password string) {
	t.Helper()
	harness.Eventually(t, "the new spec", func() bool {
		return a.Exists(a.resource()) && liveField(a.App, a.resource(), "{.metadata.generation}") == fmt.Sprint(generation)
	})
	a.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, data: {password: %s}, metadata: {name: login, namespace: {{app}},
  ownerReferences: [{apiVersion: {{app}}.example.com/v1, kind: Sealed, name: db, uid: %s}]}}`,
		base64.StdEncoding.EncodeToString([]byte(password)), liveField(a.App, a.resource(), "{.metadata.uid}")))
	a.Kubectl("patch", a.resource(), "--subresource=status", "--type=merge", "-p",
		fmt.Sprintf(`{"status": {"observedGeneration": %d, "conditions": [{"type": "Ready", "status": "True"}]}}`, generation))
}

func TestReadersRollOnceAnOperatorHasWrittenTheirSecret(t *testing.T) {
	t.Parallel()
	app := newSealedApp(t)
	generation := 0
	deploy := func(password string, args ...string) {
		t.Helper()
		running := app.Start(args...)
		generation++
		if generation > 1 {
			running.Await(fmt.Sprint("has not reported on generation ", generation))
		}
		app.unseal(t, generation, password)
		running.Wait().Exits(0)
	}
	serves := func(password string, revisions int) {
		t.Helper()
		harness.Equal(t, "password", app.Page("api"), password)
		harness.Equal(t, "revision", app.Deployment("api").Annotations["deployment.kubernetes.io/revision"], fmt.Sprint(revisions))
	}
	deploy("first", "up")
	serves("first", 1)

	app.Replace("k8s/base/sealed.yaml", "first", "second")
	deploy("second", "up")
	serves("second", 2)
	app.Up().Prints("nothing changed")
	app.Must("status").Prints("the cluster is as")

	deploy("first", "rollback")
	serves("first", 3)

	// A new image and new data make one revision together.
	app.Edit("api", "two")
	deploy("second", "up")
	serves("second", 4)

	// A new spec with the same data rolls nothing.
	app.Replace("k8s/base/sealed.yaml", "note: a", "note: b")
	deploy("second", "up")
	serves("second", 4)

	// The operator writes the Secret after the deploy was killed.
	app.Replace("k8s/base/sealed.yaml", "second", "third")
	killed := app.Start("up")
	killed.Await("has not reported on generation 6")
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	app.unseal(t, 6, "third")
	app.Up()
	serves("third", 5)
	harness.Equal(t, "revisions of a workload that does not read it", len(app.Causes("web")), 1)
}

func TestSoakReadersRollForAnOperatorWhoseStatusLooksCurrent(t *testing.T) {
	labtest.Soak(t)
	app := newSealedApp(t)
	first := app.Start("up")
	app.unseal(t, 1, "first")
	first.Wait().Exits(0)

	// An annotation asks for a new sync, and makes no new generation.
	app.Replace("k8s/base/sealed.yaml", "{name: db}", "{name: db, annotations: {force-sync: now}}")
	running := app.Start("up")
	running.Await("waiting for the operator of")
	app.unseal(t, 1, "second")
	running.Wait().Exits(0)
	harness.Equal(t, "password", app.Page("api"), "second")

	// --only leaves the resource out, so it waits for no operator.
	app.Replace("k8s/base/sealed.yaml", "first", "third")
	app.Edit("api", "two")
	app.Must("up", "--only", "api").Omits("waiting for the operator")
	harness.Equal(t, "password", app.Page("api"), "second")
	running = app.Start("up")
	running.Await("has not reported on generation 2")
	app.unseal(t, 2, "third")
	running.Wait().Exits(0)
	harness.Equal(t, "password", app.Page("api"), "third")
}

func TestSoakAnOperatorThatShowsNoGenerationIsAwaitedOrRefused(t *testing.T) {
	labtest.Soak(t)
	app := newSealedApp(t)
	first := app.Start("up")
	app.unseal(t, 1, "first")
	first.Wait().Exits(0)
	report := func(status string) {
		app.Kubectl("patch", app.resource(), "--subresource=status", "--type=merge", "-p", `{"status": `+status+`}`)
	}
	report(`{"observedGeneration": null}`)
	pods := app.PodIDs("api")

	// The operator is down. A rollback needs nothing from it, since the Secret still has that release's data.
	app.Replace("k8s/base/sealed.yaml", "first", "second")
	app.Run("up", "--atomic", "--timeout", "5s").Exits(1).Says("nothing shows that its operator", "release 1 is live again")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)

	app.Run("up", "--timeout", "5s").Exits(1).Says("nothing shows that its operator", "secret/login", "wait: status")
	running := app.Start("up") // the resource is as wanted by now, which is no evidence either
	running.Await("waiting for the operator of")
	app.Kubectl("patch", "secret/login", "-p", `{"stringData": {"password": "second"}}`)
	running.Wait().Exits(0)
	harness.Equal(t, "password", app.Page("api"), "second")

	// For a change that leaves the data as it is, a new status will do, and so will the user's word.
	pods = app.PodIDs("api")
	app.Replace("k8s/base/sealed.yaml", "note: a", "note: b")
	running = app.Start("up")
	running.Await("waiting for the operator of")
	report(`{"refreshTime": "now"}`)
	running.Wait().Exits(0)
	app.Replace("k8s/base/sealed.yaml", "note: b", "note: c")
	app.Replace("k8s/base/sealed.yaml", "{name: db}", "{name: db, annotations: {shipit-k8s.github.io/wait: status}}")
	app.Up().Omits("waiting for the operator of")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)
}
