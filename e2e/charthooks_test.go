package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// withBox gives a chart's Deployment the mailbox, and these fields of a pod.
func (c hookedChart) withBox(name, container, spec string) string {
	mount := fmt.Sprintf("volumeMounts: [{name: box, mountPath: %s } ]", c.box.dir)
	spec = fmt.Sprintf("volumes: [{name: box, hostPath: {path: %s } } ], %s", c.box.dir, strings.ReplaceAll(spec, "MOUNT", mount))
	return strings.Replace(chartDeployment(name, "{{app}}/api", mount+", "+container, 1), "terminationGrace", spec+" terminationGrace", 1)
}

func TestSoakChartWhosePodsWaitForItsPostHook(t *testing.T) {
	labtest.Soak(t)
	c := newHookedChart(t)
	// As in Airflow's chart, one workload waits in an init container. The other crashes until the migration has run.
	schema := c.box.path("schema-{{ .Values.schema }}")
	waits := fmt.Sprintf(`initContainers: [{name: wait, image: {{app}}/api, MOUNT, command: [%s, sh, -c, "until [ -e %s ]; do %[1]s sleep 1; done"] } ],`, busybox, schema)
	crashes := fmt.Sprintf(`command: [%s, sh, -c, "[ -e %s ] && exec %[1]s httpd -f -p 8080"], readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}`, busybox, schema)
	migrate := chartObject("Job", "migrate", hookJob(c.podSpec("migrate", "echo >"+schema, "", ""), ""), "post-install,post-upgrade", "delete-policy: hook-succeeded")
	c.Write("k8s/helm/charts/shop/values.yaml", "schema: 1\n")
	c.template("all", c.withBox("web", "ports: [{containerPort: 8080}]", waits), migrate)
	c.Commit("First")
	c.Must("diff").Prints("if the rollout of deployment/web stalls, run the post-install hooks now")
	c.Up().Says("may be waiting for the post-install hooks")
	harness.Equal(t, "hooks of the install", c.ran(), "migrate")

	c.Write("k8s/helm/charts/shop/values.yaml", "schema: 2\n")
	c.template("all", c.withBox("web", crashes, ""), migrate)
	c.Run("up", "--atomic").Exits(1).Says("deploy without --atomic", "is live again")
	harness.Equal(t, "hooks of an upgrade that was rolled back", c.ran(), "")
	c.Up("--only", "web").Says("may be waiting for the post-upgrade hooks")
	harness.Equal(t, "hooks of the upgrade", c.ran(), "migrate")
	c.Up().Prints("nothing changed")

	// No migration would bring a missing image.
	c.template("all", strings.Replace(c.withBox("web", "imagePullPolicy: Never", ""), "{{app}}/api", "absent:1", 1), migrate)
	c.Run("up").Exits(1).Says("absent:1").Omits("may be waiting")

	// Nor would it speed up a pull, here from a registry that never answers.
	silent, err := net.Listen("tcp", ":0")
	harness.Check(t, err)
	defer func() { _ = silent.Close() }()
	slow := fmt.Sprintf("workstation:%d/slow:1", silent.Addr().(*net.TCPAddr).Port)
	c.template("all", strings.Replace(c.withBox("web", "imagePullPolicy: Always", ""), "{{app}}/api", slow, 1), migrate)
	pulling := c.Start("up", "--timeout", "10s")
	harness.Eventually(t, "the pull", func() bool { return strings.Contains(c.Kubectl("get", "events"), `Pulling image "`+slow) })
	time.Sleep(6 * time.Second) // a stall takes half of the timeout
	_ = silent.Close()
	pulling.Wait().Exits(1).Omits("may be waiting")
	c.Must("rollback")
	harness.Equal(t, "hooks of a failed upgrade and its rollback", c.ran(), "")
}

func TestDeleteHooksSpareTheDataThatStays(t *testing.T) {
	t.Parallel()
	c := newHookedChart(t)
	page := chartObject("ConfigMap", "page", "", "")
	c.template("all", page, chartObject("PersistentVolumeClaim", "data", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi } } }", ""),
		chartObject("Job", "wipe", hookJob(c.podSpec("wipe", "true", "", ""), ""), "pre-delete"),
		chartObject("Job", "sweep", hookJob(c.podSpec("sweep", "true", "", ""), ""), "post-delete"))
	c.Commit("First")
	c.Up()
	c.Must("down", "--yes").Prints("the pre-delete hook job/wipe did not run", "job/sweep", "persistentvolumeclaim/data", "down --volumes")
	harness.Equal(t, "hooks of a plain down", c.ran(), "")
	c.Up()
	c.Must("down", "--yes", "--volumes").Omits("did not run")
	harness.Equal(t, "hooks of down --volumes", c.ran(), "wipe sweep")

	c.Up()
	c.Write("k8s/helm/other.yaml", strings.ReplaceAll(chartDeployment("other", "{{app}}/api", "", 0), "{{ .Release.Name }}", "other"))
	c.Write("k8s/helm/kustomization.yaml", "namespace: {{app}}\nresources: [other.yaml]\n")
	c.Must("diff").Says("the delete hook job/wipe has left the manifests with its chart, and does not run")
	c.Up().Says("the delete hook job/wipe has left", "job/sweep", "pruned configmap/page")
	harness.Equal(t, "hooks of the pruning", c.ran(), "")
}

func TestHookPodWithASidecarAndAResizePolicy(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Container("api", "resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]")
	app.Container("api", `env: [{name: LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}]`)
	app.PodSpec("api", `initContainers: [{name: proxy, image: {{app}}/api, restartPolicy: Always, command: [/bin/busybox, httpd, -f, -p, "9000", -h, /www],`+
		` ports: [{name: proxy, containerPort: 9000}], startupProbe: {tcpSocket: {port: proxy}, periodSeconds: 1, failureThreshold: 30}}]`)
	app.Configure("hooks: {pre: [" + podHook("echo $LABEL gets $("+busybox+" wget -qO- http://127.0.0.1:9000)") + "]}")
	app.Up().Says("pre | api gets api v1")
}

func TestBuiltDatabasePrecedesTheHookThatReachesIt(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "db")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.AddManifest("service", harness.ServiceManifest("db"))
	app.Configure("hooks: {pre: [" + podHook(busybox+" timeout 3 "+busybox+" wget -qO- http://db:8080", "onFailure: retry", "timeout: 90s") + "]}")
	app.Must("diff").Prints("await deployment/db", "run the pre hooks")
	app.Up().Says("pre | db v1")
}
