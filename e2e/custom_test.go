package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

type resourceReport struct {
	Workloads       []struct{ Name string }
	CustomResources []struct {
		Name, Readiness  string
		Healthy, Skipped bool
	}
}

// readinessIn is that of each custom resource in a command's JSON, and whether it is healthy.
func readinessIn(r harness.Result) map[string]string {
	var report resourceReport
	r.JSON(&report)
	found := map[string]string{}
	for _, c := range report.CustomResources {
		found[c.Name] = c.Readiness + map[bool]string{true: ", healthy"}[c.Healthy] + map[bool]string{true: ", skipped"}[c.Skipped]
	}
	for _, w := range report.Workloads {
		found[w.Name] = "workload"
	}
	return found
}

func TestCustomResourceFailsWithItsOwnMessage(t *testing.T) {
	t.Parallel()
	app := plainApp(t, databaseManifest("db", "small"))
	runDatabaseOperator(t, app)
	harness.Equal(t, "up", readinessIn(app.Up("-o", "json")), map[string]string{"db": "ready, healthy"})
	app.Must("status").Prints("release 1, healthy", "database/db")

	app.Write("k8s/all.yaml", databaseManifest("db", "huge"))
	app.Run("up", "--atomic").Exits(1).Says("database/db: Stalled is True: no disk is that large", "NoDisk: tried every node")
	harness.Equal(t, "after --atomic", readinessIn(app.Must("status", "-o", "json")), map[string]string{"db": "ready, healthy"})
	app.Run("up").Exits(1)
	harness.Equal(t, "a repeat", readinessIn(app.Run("up", "-o", "json").Exits(1)), map[string]string{"db": "not ready"})
	app.Must("rollback").Says("database/db", "ready")

	// The Ready=True of the earlier generation is all that it will ever say.
	app.Write("k8s/all.yaml", databaseManifest("db", "none"))
	app.Run("up", "--timeout", "4s").Exits(1).Says("has not reported on generation")
}

func TestCustomResourceThatBreaksLaterShowsInStatus(t *testing.T) {
	t.Parallel()
	app := plainApp(t, databaseManifest("db", "large"))
	runDatabaseOperator(t, app)
	app.Run("up", "--timeout", "4s").Exits(1).Says("not ready after 4s: Ready is False: looking for room")
	repeat := app.Start("up")
	repeat.Await("looking for room")
	makeRoom(app, "db")
	repeat.Wait().Exits(0)

	app.Kubectl("annotate", customName(app, "Database", "db"), "room-")
	app.Kubectl("wait", "--for=condition=Ready=False", "--timeout=2m", customName(app, "Database", "db"))
	app.Must("status").Prints("with 1 problem (database/db)", "looking for room").Omits("healthy")
	app.Must("doctor").Prints("warning", "database/db: Ready is False")
	app.Up().Says("warning: database/db is not ready", "did not change it")
}

func TestWatchLeavesTheWaitForAnOutdatedCustomResource(t *testing.T) {
	t.Parallel()
	app := plainApp(t, databaseManifest("db", "small"))
	runDatabaseOperator(t, app)
	watch := startWatch(t, app)
	app.Write("k8s/all.yaml", databaseManifest("db", "large"))
	watch.Await("looking for room")
	app.Write("k8s/all.yaml", databaseManifest("db", "small"))
	watch.Await("release 3 is live")
	watch.Interrupt()
	watch.Wait().Omits("not ready after")
}

func TestCustomResourcesWithNoStatusSaySo(t *testing.T) {
	t.Parallel()
	app := plainApp(t, databaseManifest("db", "none")+"---\n"+customResource("Job", "plain"))
	runDatabaseOperator(t, app)
	app.Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: jobs.{{app}}.example.com},
  spec: {group: {{app}}.example.com, scope: Namespaced, names: {kind: Job, plural: jobs},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	t.Cleanup(func() { app.Kubectl("delete", "crd/jobs."+app.Name+".example.com", "--wait=false") })
	app.Kubectl("wait", "--for=condition=Established", "--timeout=2m", "crd/jobs."+app.Name+".example.com")
	said := app.Up().Stderr
	harness.Matches(t, "the output", said, `(?s).*job/plain +reports no status.*database/db +reports no status.*`)
	harness.Equal(t, "rows of the kind with no status", strings.Count(said, "job/plain"), 1)
	app.Up().Prints("nothing changed").Omits("waiting")
}

func TestPodAndHookWaitForWhatAnOperatorMakes(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	runDatabaseOperator(t, app)
	app.AddManifest("db", databaseManifest("db", "large"))
	app.Container("api", "env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db-login, key: password}}}]")
	app.Must("doctor").Omits("db-login")
	up := app.Start("up")
	up.Await(`secret "db-login" not found`)
	time.Sleep(7 * time.Second) // longer than a missing Secret is otherwise given
	makeRoom(app, "db")
	up.Wait().Exits(0)

	app.AddManifest("reports", strings.Replace(databaseManifest("reports", "huge"), "reports}", "reports, annotations: {shipit-k8s.github.io/apply: before-hooks}}", 1))
	app.Configure("hooks:\n  pre:\n    - {run: echo hook-$((1+1))}")
	app.Run("up").Exits(1).Says("database/reports", "no disk is that large", "pre hooks did not run").Omits("hook-2")
	app.Replace("k8s/base/reports.yaml", "huge", "small")
	app.Up().Says("hook-2")
}

func TestWaitAnnotation(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	runDatabaseOperator(t, app)
	const annotation = `annotations: {shipit-k8s.github.io/wait: "false"}`
	app.AddManifest("db", strings.Replace(databaseManifest("db", "huge"), "db}", "db, "+annotation+"}", 1))
	app.Replace(apiManifest, "  name: api\n", "  name: api\n  "+annotation+"\n")
	app.Container("api", "command: [/absent]")
	harness.Matches(t, "the output", app.Up().Omits("0/0").Stderr, `(?s).*deployment/api +not waited for.*database/db +not waited for.*`)
	app.Kubectl("wait", "--for=condition=Stalled", "--timeout=2m", customName(app, "Database", "db"))
	harness.Equal(t, "a repeat", readinessIn(app.Up("-o", "json")), map[string]string{"api": "workload", "db": "not ready, skipped"})
	app.Must("status").Prints("with 2 problems (deployment/api, database/db)")

	app.Replace(apiManifest, `"false"`, `"never"`)
	app.Run("up").Exits(1).Says(`deployment/api: the annotation shipit-k8s.github.io/wait cannot be "never"`)
}

func TestUserWhoMayNotWatchACustomResource(t *testing.T) {
	t.Parallel()
	app := plainApp(t, databaseManifest("db", "large"))
	runDatabaseOperator(t, app)
	app.Kubectl("create", "namespace", app.Namespace)
	user := userWith(t, app, `{apiGroups: [{{app}}.example.com], resources: [databases], verbs: [get, create, patch]}`)
	user.Run("doctor").Prints("instead of polling", "databases.{{app}}.example.com: list, watch")
	up := user.Start("up", "-o", "json")
	up.Await("looking for room")
	makeRoom(app, "db")
	harness.Equal(t, "up", readinessIn(up.Wait().Exits(0)), map[string]string{"db": "ready, healthy"})
}

func TestStatusAndDoctorCoverCronJobsClaimsAndReferences(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.DropManifest("api")
	app.AddManifest("nightly", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: "0 3 29 2 *", jobTemplate: {spec: {backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: {{app}}/api, command: [/bin/busybox, "false"]}]}}}}}}`)
	app.AddManifest("chart-test", `{apiVersion: v1, kind: Pod, metadata: {name: chart-test, annotations: {helm.sh/hook: test}},
  spec: {containers: [{name: app, image: {{app}}/api, envFrom: [{secretRef: {name: extra}}]}]}}`) // which is never created
	app.Up().Says("cronjob/nightly").Omits("0/0")
	app.Must("status").Prints("release 1, healthy", "not run yet").Omits("0/0")
	app.Kubectl("create", "job", "by-hand", "--from", "cronjob/nightly")
	app.Kubectl("wait", "--for=condition=Failed", "--timeout=2m", "job/by-hand")
	app.Must("status").Prints("with 1 problem (cronjob/nightly)", ", failed").Omits("healthy")

	app.AddManifest("data", `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {storageClassName: {{app}}, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`)
	app.Replace("k8s/base/nightly.yaml", "name: app,", `name: app, envFrom: [{secretRef: {name: token}}, {secretRef: {name: extra, optional: true}}],
    env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: FAREWELL}}}],`)
	app.Must("doctor").Prints("secret/token does not exist", "has no key FAREWELL", "job/by-hand").Omits("secret/extra")
	app.Up()
	app.Must("status").Prints("with 4 problems", "Pending: it has no volume", "does not exist (needed by cronjob/nightly)", "has no key FAREWELL")
	app.Kubectl("patch", "pvc/data", "-p", `{"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": "disk"}}`)
	app.Kubectl("wait", "--for=jsonpath={.status.phase}=Lost", "--timeout=2m", "pvc/data")
	app.Must("status").Prints("Lost: its volume disk is gone")
	app.Must("status", "--app", "nosuch", "-n", app.Namespace).Prints("not deployed").Omits("up -n")

	app.AddManifest("once", `{apiVersion: v1, kind: Pod, metadata: {name: once},
  spec: {containers: [{name: app, image: {{app}}/api, envFrom: [{secretRef: {name: token}}], livenessProbe: {tcpSocket: {port: 8080}}}]}}`)
	app.Run("doctor").Exits(1).Prints("secret/token does not exist", "pod/once")
	limitedUser(t, app).Run("doctor").Prints("jobs.batch: list")
}
