package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// hookedChart is an app whose manifests are the chart "shop", under kustomize's helmCharts.
type hookedChart struct {
	*harness.App
	box mailbox
}

func newHookedChart(t *testing.T) hookedChart {
	c := hookedChart{harness.Sample(t, "api"), newMailbox(t)}
	c.Write("k8s/helm/charts/shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n")
	c.Write("k8s/helm/charts/shop/values.yaml", "{}\n")
	c.Write("k8s/helm/kustomization.yaml", "namespace: {{app}}\nhelmCharts:\n  - {name: shop, releaseName: shop, namespace: {{app}}}\n")
	c.Replace("deploy.yaml", "k8s/overlays/home", "k8s/helm")
	return c
}

func (c hookedChart) template(name string, objects ...string) {
	c.Write("k8s/helm/charts/shop/templates/"+name+".yaml", strings.Join(objects, "\n---\n")+"\n")
}

// chartObject is an object of the release. With events, it is a hook; annotations are "weight: 1" or "delete-policy: hook-failed".
func chartObject(kind, name, body, events string, annotations ...string) string {
	version := map[string]string{"Job": "batch/v1", "Deployment": "apps/v1", "Role": "rbac.authorization.k8s.io/v1", "RoleBinding": "rbac.authorization.k8s.io/v1"}[kind]
	if version == "" {
		version = "v1"
	}
	text := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata:\n  name: %s\n  labels: {app.kubernetes.io/instance: '{{ .Release.Name }}'}\n", version, kind, name)
	if events != "" {
		text += "  annotations:\n    helm.sh/hook: " + events + "\n"
	}
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, ": ")
		text += fmt.Sprintf("    helm.sh/hook-%s: %q\n", key, value)
	}
	return text + body
}

// podSpec runs a script after it has added a word to the mailbox's log.
func (c hookedChart) podSpec(word, script, container, spec string) string {
	script = fmt.Sprintf("echo %s >>%s; %s", word, c.box.path("log"), script)
	return fmt.Sprintf(`{restartPolicy: Never, terminationGracePeriodSeconds: 1, volumes: [{name: box, hostPath: {path: %s } } ],
    containers: [{name: c, image: {{app}}/api, command: [%s, sh, -c, %q], volumeMounts: [{name: box, mountPath: %[1]s}], %[4]s } ], %[5]s }`,
		c.box.dir, busybox, script, container, spec)
}

func hookJob(podSpec, fields string) string {
	return "spec: {backoffLimit: 0, template: {metadata: {labels: {app: api } }, spec: " + podSpec + " }, " + fields + " }"
}

func chartDeployment(name, image, container string, replicas int) string {
	return chartObject("Deployment", name, fmt.Sprintf(`spec: {replicas: %d, selector: {matchLabels: {app: %s } }, template: {metadata: {labels: {app: %[2]s } },
  spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: %q, %s } ] } } }`, replicas, name, image, container), "")
}

// ran is the words that hooks have logged since it was last called.
func (c hookedChart) ran() string {
	defer c.box.put("log")
	return c.box.words("log")
}

func TestHelmHooksRunByEventWeightAndPolicy(t *testing.T) {
	t.Parallel()
	c := newHookedChart(t)
	const both, tidy = "pre-install,pre-upgrade", "delete-policy: before-hook-creation,hook-succeeded"
	// The shape of the certgen hooks of ingress-nginx and kube-prometheus-stack: all of weight 0, and a Job that deletes itself.
	const everyEvent = both + ",post-install,post-upgrade,pre-delete"
	c.template("certgen",
		chartObject("Job", "admission-create", hookJob(c.podSpec("create", "echo made a certificate", "", "serviceAccountName: admission"), "ttlSecondsAfterFinished: 0"), both, tidy),
		chartObject("ServiceAccount", "admission", "", everyEvent, tidy),
		chartObject("Role", "admission", "rules: [{apiGroups: [''], resources: [secrets], verbs: [get, create]}]", everyEvent, tidy),
		chartObject("RoleBinding", "admission", "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: admission}\nsubjects: [{kind: ServiceAccount, name: admission}]", everyEvent, tidy))
	c.template("hooks",
		chartObject("Secret", "once", "stringData: {TOKEN: first-token}", "pre-install", "weight: -10"),
		chartObject("Pod", "seed", "spec: "+c.podSpec("seed", "echo token $TOKEN", "envFrom: [{secretRef: {name: once } } ]", ""), "pre-install", "weight: -9"),
		chartObject("PersistentVolumeClaim", "backup", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi } } }", both, tidy),
		chartObject("Job", "check", hookJob(c.podSpec("check", "echo upgraded", "", ""), ""), "post-upgrade", "weight: 1"),
		chartObject("Job", "drain", hookJob(c.podSpec("drain", "echo draining; [ ! -e "+c.box.path("busy")+" ]", "", "serviceAccountName: admission"), ""), "pre-delete", "weight: 1"),
		chartObject("Pod", "sweep", "spec: "+c.podSpec("sweep", "true", "envFrom: [{secretRef: {name: once } } ]", ""), "post-delete"),
		chartObject("Job", "undo", hookJob(c.podSpec("undo", "true", "", ""), ""), "pre-rollback,post-rollback"))
	c.template("app", chartObject("ConfigMap", "page", "data: {text: one}", ""))
	c.Commit("First")

	c.Must("render").Prints("# Helm hook, created by down", "# Helm hook, never created")
	c.Up().Says("seed | token ***", "running the pre-install hook job/admission-create", "admission-create | made a certificate")
	harness.Equal(t, "hooks of the install", c.ran(), "seed create")
	objects := func() string {
		return strings.Join(strings.Fields(c.Kubectl("get", "jobs,pods,serviceaccounts,roles,rolebindings,secrets,pvc", "-o", "name",
			"-l", "shipit-k8s.github.io/app,!shipit-k8s.github.io/role")), " ")
	}
	harness.Equal(t, "what stays", objects(), "pod/seed secret/once persistentvolumeclaim/backup")
	claim := c.Kubectl("get", "pvc/backup", "-o", "jsonpath={.metadata.uid}")
	c.Up().Prints("nothing changed").Omits(" hook ")
	c.Must("diff").Prints("nothing would change")
	c.Must("status").Omits("admission", "drain", "missing")

	c.Replace("k8s/helm/charts/shop/templates/hooks.yaml", "echo upgraded", "echo checked")
	c.Replace("k8s/helm/charts/shop/templates/hooks.yaml", "first-token", "second-token")
	c.Commit("Change only hooks")
	c.Must("diff").Prints("pre-upgrade hook", "post-upgrade hook", "echo checked").Omits("second-token", "job/drain")
	c.Up().Says("check | checked")
	harness.Equal(t, "hooks of the upgrade", c.ran(), "create check")
	harness.Equal(t, "the install's Secret", string(c.Secret("once").Data["TOKEN"]), "first-token")
	harness.Equal(t, "the claim", c.Kubectl("get", "pvc/backup", "-o", "jsonpath={.metadata.uid}"), claim)
	c.Must("rollback")
	harness.Equal(t, "hooks of the rollback", c.ran(), "")

	bare := withKubeconfigOnly(t, c.App)
	c.box.put("busy")
	asked := bare.OnTerminal().Start("down", "--volumes", "--app", c.Name, "-n", c.Name)
	asked.Await("Helm hooks?")
	asked.Type("y\r")
	asked.Wait().Exits(1).Prints("the post-delete hook pod/sweep", "draining", "job/drain failed", "nothing was removed", "--no-hooks")
	expectExisting(t, c.App, true, "configmap/page")
	c.box.take("busy")
	bare.Must("down", "--yes", "--volumes", "--app", c.Name, "-n", c.Name)
	harness.Equal(t, "hooks of down", c.ran(), "drain drain sweep")
	harness.Equal(t, "what stays after down", objects(), "")
}

func TestHelmMigrationCannotHurtWhatRuns(t *testing.T) {
	t.Parallel()
	c := newHookedChart(t)
	const reads = "envFrom: [{configMapRef: {name: settings } } ]"
	script := fmt.Sprintf("echo sees $COLOUR $(/bin/busybox cat /www/index.html); %s; [ $COLOUR = red ]", c.box.waitWhile("hold", busybox+" sleep"))
	c.template("all", chartDeployment("api", "{{app}}/api", reads, 1),
		chartObject("Service", "api", "spec: {clusterIP: None, selector: {app: api } }", ""),
		chartObject("ConfigMap", "settings", "data: {COLOUR: red}", "pre-install,pre-upgrade", "weight: -1"),
		chartObject("Job", "migrate", hookJob(c.podSpec("migrate", script, reads, ""), ""), "pre-install,pre-upgrade", "delete-policy: hook-failed"))
	c.Commit("Red")

	c.box.put("hold")
	up := c.Start("up")
	up.Await("migrate | sees red api v1")
	up.Signal(syscall.SIGKILL)
	up.Wait()
	expectExisting(t, c.App, false, "deployment/api")
	up = c.Start("up")
	up.Await("a hook of an earlier deploy")
	c.box.take("hold")
	up.Wait().Exits(0).Says("not run again")
	harness.Equal(t, "runs", c.ran(), "migrate")

	pod := func() string {
		return c.Kubectl("get", "pods", "-l", "pod-template-hash", "-o", "jsonpath={.items[*].metadata.name}")
	}
	before := pod()
	c.box.put("hold")
	c.Edit("api", "two")
	c.Replace("k8s/helm/charts/shop/templates/all.yaml", "COLOUR: red", "COLOUR: blue")
	c.Commit("Blue")
	up = c.Start("up")
	up.Await("migrate | sees blue two")
	harness.Equal(t, "the Service's ready pods", c.Kubectl("get", "endpointslices", "-o", "jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].targetRef.name}"), before)
	c.box.take("hold")
	up.Wait().Exits(1).Says("the pre-upgrade hook job/migrate failed", "exit status 1", "failed before it changed anything")
	harness.Equal(t, "pods", pod(), before)
	harness.Equal(t, "the ConfigMap", c.ConfigMap("settings").Data["COLOUR"], "red")
	expectExisting(t, c.App, false, "job/migrate", "configmap/shipit-hook.settings")
	c.Must("show", "3").Prints("last lines of the pre-upgrade hook job/migrate\n  sees blue two")
	c.Must("rollback", "2", "--dry-run").Prints("the pre-upgrade hook job/migrate ran in release 3, and failed")
}

func TestSoakHelmCreateChartRunsNoTest(t *testing.T) {
	labtest.Soak(t)
	c := newHookedChart(t)
	c.Remove("k8s/helm/charts/shop")
	c.Exec("helm", "create", "k8s/helm/charts/shop")
	c.Replace("k8s/helm/kustomization.yaml", "releaseName: shop", "releaseName: shop, valuesInline: {replicaCount: 0, image: {repository: {{app}}/api}}")
	c.template("odd", chartObject("ConfigMap", "dropped", "", "crd-install"), chartObject("ConfigMap", "heavy", "", "post-install", "weight: ten", "delete-policy: hook-success"),
		chartObject("Job", "drain", hookJob(c.podSpec("drain", "false", "", ""), ""), "pre-delete"))
	c.Write("k8s/helm/typo.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: typo, annotations: {helm.sh/hook: pre-instal}}}")
	c.Append("k8s/helm/kustomization.yaml", "resources: [typo.yaml]")
	c.template("bad", chartObject("Job", "bad", "spec: {template: {spec: {containers: [] } } }", "post-install"))
	c.Commit("First")
	c.Run("up").Exits(1).Says("the cluster refuses job/bad")
	c.Remove("k8s/helm/charts/shop/templates/bad.yaml")
	c.Up().Says(`configmap/typo: helm.sh/hook has the unknown hook "pre-instal"`, `configmap/heavy: helm.sh/hook-weight is "ten"`, `"hook-success"`,
		`the chart shop has an object with the unknown hook "crd-install"`).Omits("test-connection")
	harness.Equal(t, "pods", c.Kubectl("get", "pods,jobs", "-o", "name"), "")
	expectExisting(t, c.App, true, "deployment/shop", "configmap/heavy")
	expectExisting(t, c.App, false, "configmap/typo")
	c.Up().Prints("nothing changed")

	c.Replace("k8s/helm/charts/shop/templates/odd.yaml", "name: heavy", "name: light")
	c.Up().Says("pruned configmap/heavy")
	c.Must("down", "--yes", "--no-hooks")
	harness.Equal(t, "hooks", c.ran(), "")
}

func TestInstallHooksRunForANewReleaseOnly(t *testing.T) {
	t.Parallel()
	c := newHookedChart(t)
	c.template("all", chartDeployment("{{ .Release.Name }}", "{{app}}/api", "", 0),
		chartObject("ConfigMap", "{{ .Release.Name }}-installed", "", "pre-install"), chartObject("ConfigMap", "{{ .Release.Name }}-upgraded", "", "post-upgrade"))
	c.Kubectl("create", "namespace", c.Name)
	c.Exec("helm", "install", "shop", "k8s/helm/charts/shop", "-n", c.Name, "--no-hooks")
	c.Commit("Take over")
	c.Up().Says("post-upgrade hook configmap/shop-upgraded").Omits("pre-install")

	c.Append("k8s/helm/kustomization.yaml", "  - {name: shop, releaseName: blog, namespace: {{app}}}")
	c.Configure(`hooks: {post: [{run: 'test -z "$BREAK"'}]}`)
	c.With("BREAK=1").Run("up").Exits(1).Says("pre-install hook configmap/blog-installed")
	c.Up().Says("pre-install hook configmap/blog-installed", "post-upgrade hook configmap/shop-upgraded").Omits("blog-upgraded", "shop-installed")
}

func TestSoakHooksUnderCharts(t *testing.T) {
	labtest.Soak(t)
	c := newHookedChart(t)
	c.Replace("deploy.yaml", "overlay: k8s/helm", "namespace: {{app}}\ncharts:\n  shop: {chart: ./k8s/helm/charts/shop}")
	// The shape of cert-manager's startupapicheck: rights of a lower weight, and a container that is restarted until it passes.
	const tidy = "delete-policy: before-hook-creation,hook-succeeded"
	script := fmt.Sprintf("[ -e %s ] || { echo >%[1]s; echo not yet; exit 1; }; echo API is ready", c.box.path("tried"))
	check := hookJob(strings.Replace(c.podSpec("check", script, "", "serviceAccountName: startup"), "Never", "OnFailure", 1), "")
	generated := chartObject("Pod", "x", "spec: "+c.podSpec("generated", "true", "", ""), "post-upgrade")
	c.template("all", chartObject("ConfigMap", "page", "data: {text: one}", ""),
		chartObject("ServiceAccount", "startup", "", "post-install", "weight: -5", tidy),
		chartObject("Job", "startup", strings.Replace(check, "backoffLimit: 0", "backoffLimit: 4", 1), "post-install", "weight: 1", tidy),
		chartObject("Secret", "password", "stringData: {PASSWORD: '{{ randAlphaNum 16 }}' }", "pre-install,pre-upgrade"),
		strings.Replace(generated, "name: x", "generateName: generated-", 1),
		chartObject("ConfigMap", "test-{{ randAlphaNum 5 | lower }}", "", "test"))
	c.Commit("First")
	c.Up().Says("startup | not yet", "startup | API is ready")
	harness.Equal(t, "hooks of the install", c.ran(), "check check")
	password := c.Secret("password").Data
	c.Up().Prints("nothing changed")

	// Nothing in this chart says which release it is.
	c.Write("bare/Chart.yaml", "apiVersion: v2\nname: bare\nversion: 1.0.0\n")
	c.Write("bare/templates/hook.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: first, annotations: {helm.sh/hook: pre-install } } }")
	c.Replace("deploy.yaml", "charts:\n", "charts:\n  other: {chart: ./bare}\n")
	c.Up().Says("pre-install hook configmap/first", "post-upgrade hook pod/generated-hook")
	harness.Equal(t, "hooks of the upgrade", c.ran(), "generated")
	harness.Equal(t, "the password", c.Secret("password").Data, password)
	c.Up().Prints("nothing changed")
	c.Must("down", "--yes")
	expectExisting(t, c.App, false, "pod/generated-hook", "configmap/first", "secret/password")
}

func TestHelmHookGetsItsDatabaseFirst(t *testing.T) {
	t.Parallel()
	c := newHookedChart(t)
	// The lab can pull nothing, so another app lends an image that this one does not build.
	lender := harness.Sample(t, "db")
	lender.Replace("k8s/base/db.yaml", "replicas: 1", "replicas: 0")
	lender.Up()
	service := func(name string) string {
		return chartObject("Service", name, "spec: {clusterIP: None, selector: {app: "+name+" } }", "")
	}
	// As in ingress-nginx, the hook names the Service of a workload that needs the Secret which it makes.
	script := "echo postgres://db/shop --host=controller; " + c.box.waitWhile("hold", busybox+" sleep")
	c.template("all", chartDeployment("db", lender.Image("db"), "imagePullPolicy: Never", 1), service("db"),
		chartDeployment("controller", lender.Image("db"), "envFrom: [{secretRef: {name: tls } } ]", 0), service("controller"),
		chartObject("Job", "migrate", hookJob(c.podSpec("migrate", script, "", ""), ""), "pre-install"))
	c.Commit("First")
	c.box.put("hold")
	up := c.Start("up")
	up.Await("migrate | postgres")
	harness.Equal(t, "ready databases", c.Deployment("db").Status.ReadyReplicas, 1)
	expectExisting(t, c.App, false, "deployment/controller")
	c.box.take("hold")
	up.Wait().Exits(0)
	expectExisting(t, c.App, true, "deployment/controller")
}

func TestHelmHookThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	c := newHookedChart(t)
	c.template("all", chartObject("Job", "migrate", hookJob(c.podSpec("migrate", "true", "", "serviceAccountName: absent"), ""), "pre-install"))
	c.Commit("First")
	c.Run("up").Exits(1).Says("job/migrate failed: its pod cannot start", `"absent" not found`)
	c.Must("down", "--yes")
	expectExisting(t, c.App, false, "job/migrate")
}

func TestDiffHidesDecryptedValuesInHelmHooks(t *testing.T) {
	t.Parallel()
	app := chartApp(t, chartObject("ConfigMap", "setup", "data: {dsn: 'db://{{ .Values.password }}' }", "pre-install"))
	key, owner, _ := withKey(t, app)
	app.Write("secret.yaml", key.Encrypt("yaml", "password: correct-horse\n"))
	app.Append("deploy.yaml", "    values: [secret.yaml]")
	owner.Must("diff").Prints("pre-install hook", "db://***").Omits("correct-horse")
}

func TestUpgradeOfAnAppWithHelmHooks(t *testing.T) {
	t.Parallel()
	c := newHookedChart(t)
	upgradeWithHelmHooks(t, c, c.Released(harness.ReleasedCommits(t)[0]))
}

// upgradeWithHelmHooks starts with a binary that applied hooks as ordinary objects.
func upgradeWithHelmHooks(t *testing.T, c hookedChart, old *harness.App) {
	t.Helper()
	c.template("all", chartDeployment("api", "{{app}}/api", "envFrom: [{secretRef: {name: once } } ]", 0),
		chartObject("Secret", "once", "stringData: {TOKEN: first-token}", "pre-install"),
		chartObject("Job", "drain", hookJob(c.podSpec("drain", "true", "", ""), ""), "pre-delete"),
		chartObject("ConfigMap", "fixture", "", "test"))
	c.Commit("First")
	old.Up()
	harness.Equal(t, "what the old binary ran", c.ran(), "drain")
	c.Up().Prints("nothing changed")
	c.Edit("api", "two")
	c.Up().Says("pruned configmap/fixture").Omits("pre-install")
	c.Kubectl("delete", "job/drain")
	c.Must("rollback", "1")
	expectExisting(t, c.App, true, "secret/once")
	expectExisting(t, c.App, false, "job/drain")
	c.Must("down", "--yes")
	harness.Equal(t, "what has run since", c.ran(), "drain")
	expectExisting(t, c.App, false, "job/drain", "secret/once")
}
