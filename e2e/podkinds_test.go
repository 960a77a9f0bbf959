package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const (
	apiManifest = "k8s/base/api.yaml"
	// plainConfig keeps its name when its data changes, unlike a generated ConfigMap.
	plainConfig = "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {MODE: one}}"
)

func modeOf(app *harness.App, pod string) string {
	return app.Kubectl("exec", pod, "--", "/bin/busybox", "sh", "-c", "echo $MODE")
}

func TestSoakReplicaSetRollsOnePodAtATime(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Replace(apiManifest, "kind: Deployment", "kind: ReplicaSet")
	app.Replace(apiManifest, "replicas: 1", "replicas: 2")
	app.Up().Says("replicaset/api", "2/2 ready")
	app.Edit("api", "two")
	app.Up().Says("replacing pod")
	harness.Equal(t, "page", app.Page("api"), "two")
	working := app.PodIDs("api")
	app.Up().Prints("nothing changed")

	app.Container("api", "command: [/absent]")
	app.Run("up").Exits(1).Says("replicaset/api", "cannot start")
	survivors := slices.DeleteFunc(app.PodIDs("api"), func(id string) bool { return !slices.Contains(working, id) })
	harness.Equal(t, "working pods left", len(survivors), 1)
	app.Run("status").Prints("replicaset/api", "cannot start")

	app.Must("rollback")
	harness.Equal(t, "page", app.Page("api"), "two")
	harness.Equal(t, "the working pod was left alone", slices.Contains(app.PodIDs("api"), survivors[0]), true)
}

func TestBrokenReplicaSetDoesNotPruneTheWorkingOne(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiManifest, "kind: Deployment", "kind: ReplicaSet")
	app.Up()
	app.Write(apiManifest, strings.NewReplacer("name: api", "name: next", "app: api", "app: next").Replace(app.Read(apiManifest)))
	app.Container("api", "command: [/absent]")
	app.Run("up").Exits(1).Says("replicaset/next", "cannot start")
	harness.Equal(t, "page", app.Page("api"), "api v1")
}

func TestSoakReplicationControllerFollowsItsConfiguration(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Replace(apiManifest, "apps/v1\nkind: Deployment", "v1\nkind: ReplicationController")
	app.Replace(apiManifest, "matchLabels: {app: api}", "app: api")
	app.Replace(apiManifest, "name: settings", "name: plain")
	app.AddManifest("plain", plainConfig)
	app.Up()
	app.Replace("k8s/base/plain.yaml", "one", "two")
	app.Up().Says("replicationcontroller/api")
	harness.Equal(t, "mode", modeOf(app, app.Pods("api")[0].Name), "two")

	// A pod from a template that was edited by hand is outdated too.
	app.Kubectl("set", "image", "rc/api", "app=absent:1")
	app.Kubectl("delete", "pod", "-l", "app=api")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "api v1")
}

func barePod(app *harness.App, spec, container string) {
	app.Write(apiManifest, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: api, labels: {app: api}}, spec: {%s terminationGracePeriodSeconds: 2,
  containers: [{%s name: app, image: {{app}}/api, envFrom: [{configMapRef: {name: plain}}]}]}}`, spec, container))
}

func TestSoakBarePodIsReplaced(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.AddManifest("plain", plainConfig)
	barePod(app, "restartPolicy: Never,", "")
	app.Up().Says("still running")
	app.Edit("api", "two")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "two")

	app.Replace("k8s/base/plain.yaml", "one", "two")
	app.Up()
	harness.Equal(t, "mode", modeOf(app, "api"), "two")
	barePod(app, "", "env: [{name: MODE, value: three}],")
	app.Up()
	harness.Equal(t, "mode", modeOf(app, "api"), "three")

	pod := app.PodIDs("api")
	app.Up().Prints("nothing changed")
	app.Replace(apiManifest, "{app: api}", "{app: api, tier: back}")
	app.Up()
	barePod(app, "", "ports: [{containerPort: 99999}],")
	app.Run("up").Exits(1).Says("pod/api", "99999")
	harness.Equal(t, "the pod after a new label and a refusal", app.PodIDs("api"), pod)
}

func TestSoakBarePodThatEnds(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.AddManifest("plain", plainConfig)
	app.Configure("settle: 10m") // it ends with the pod, and makes the outcome independent of the machine's speed
	barePod(app, "restartPolicy: Never,", `command: [/bin/busybox, sh, -c, "/bin/busybox cat /www/index.html; /bin/busybox grep -q ok /www/index.html"],`)
	app.Run("up").Exits(1).Says("pod/api", "exit code 1", "api v1")
	failed := app.PodIDs("api")
	app.Run("up").Exits(1).Says("exit code 1")
	harness.Equal(t, "the failed pod ran again", slices.Equal(app.PodIDs("api"), failed), false)

	for _, page := range []string{"ok", "ok again"} {
		app.Edit("api", page)
		app.Up().Says("completed")
		harness.Equal(t, "log", app.Kubectl("logs", "api"), page)
	}
	app.Up().Prints("nothing changed")
}

func TestWorkloadsThatDoNotRollSaySo(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Replace("k8s/base/web.yaml", "kind: Deployment", "kind: StatefulSet")
	app.Replace("k8s/base/web.yaml", "  replicas: 1\n", "  replicas: 1\n  podManagementPolicy: Parallel\n  updateStrategy: {type: OnDelete}\n")
	app.Container("api", "readinessProbe: {periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 5, httpGet: {port: 8080, path: /index.html}}")
	app.AddManifest("nightly", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: "0 3 29 2 *", jobTemplate: {spec: {backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: {{app}}/api, command: [/bin/busybox, "false"]}]}}}}}}`)
	app.AddManifest("spare",
		"{apiVersion: apps/v1, kind: Deployment, metadata: {name: spare}, spec: {replicas: 0, "+apiPods("spare", "")+"}}\n")
	app.Up().Says("cronjob/nightly", "does not roll", "scaled to 0")
	app.Replace(apiManifest, "  replicas: 1\n", "  replicas: 1\n  paused: true\n")
	app.Edit("api", "two")
	app.Edit("web", "two")
	app.Up().Says("paused: it does not roll", "OnDelete: 1 pod keeps the old template")
	app.Up().Omits("does not roll", "OnDelete", "scaled to 0")

	app.Kubectl("create", "job", "by-hand", "--from", "cronjob/nightly")
	app.Kubectl("exec", "deployment/api", "--", "/bin/busybox", "rm", "/www/index.html")
	harness.Eventually(t, "status to show the failed run and the paused Deployment's pod", func() bool {
		status := app.Quietly().Run("status").Stdout
		return strings.Contains(status, "its last run, job/by-hand: it failed") && strings.Contains(status, "Readiness probe failed")
	})

	// A new pod of an OnDelete workload has the new template, and counts.
	app.Replace("k8s/base/web.yaml", "replicas: 1", "replicas: 2")
	app.Container("web", "command: [/absent]")
	app.Run("up").Exits(1).Says("statefulset/web", "cannot start")
}
