package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
)

// scenario is a deploy, and the plan that it gets. The scenarios are those of the manual and of the end-to-end tests.
type scenario struct {
	// live is what the last healthy release deployed, and wanted is the manifests.
	live, wanted []string
	// aborted was created by a later deploy, whose pre hook failed. foreign belongs to no app.
	aborted, foreign []string
	// broken names the object that the current release changed, and with which it failed.
	broken string
	pre    *config.Hook
	atomic bool
	// only names the objects that --only takes.
	only []string
	// refused has the dry run's refusal of an object, by its name.
	refused map[string]string
	want    string
}

const (
	rbacV1      = "rbac.authorization.k8s.io/v1"
	admissionV1 = "admissionregistration.k8s.io/v1"
	builtDB     = "shop/db:1"
)

var (
	fromAPI   = &config.Hook{From: "deploy/api"}
	localHook = &config.Hook{Run: "kubectl exec db-0 -- true"}
)

func list(texts ...string) []string { return texts }

func annotated(text, timing string) string {
	return strings.Replace(text, "metadata: {", "metadata: {annotations: {"+manifest.ApplyAnnotation+": "+timing+"}, ", 1)
}

func stopped(workload string) string {
	return strings.Replace(workload, "spec: {", "spec: {replicas: 0, ", 1)
}

func (s scenario) facts() Facts {
	facts := Facts{Live: manifest.Set{}, RunHelmHooks: true, Hooks: HookSchedule{}, Atomic: s.atomic}
	for _, ref := range []string{builtImage, builtDB} {
		image := release.Image{Name: ref, Ref: ref}
		image.Target.Digest = digest.FromString(ref)
		facts.Images = append(facts.Images, image)
	}
	if s.pre != nil {
		facts.Hooks = HookSchedule{{Hook: *s.pre, Phase: Pre}}
	}
	for _, text := range s.wanted {
		facts.Manifests = append(facts.Manifests, object(text))
	}
	if s.only != nil {
		facts.Taken = map[manifest.Key]bool{}
		for key := range manifest.SetOf(facts.Manifests) {
			facts.Taken[key] = slices.Contains(s.only, key.String())
		}
	}
	var entries []release.Entry
	deploy := func(texts []string, record release.Record) {
		for _, text := range texts {
			o := object(text)
			owner.Mark(o)
			facts.Live[manifest.KeyOf(o)] = o
			entries = append(entries, release.Entry{Ref: manifest.RefOf(o)})
			record.Changes = append(record.Changes, release.Change{Key: manifest.KeyOf(o), Action: string(Create)})
		}
		record.Number, record.Objects = facts.History.Next(), slices.Clone(entries)
		facts.History = append(facts.History, &record)
	}
	if len(s.live) > 0 {
		deploy(s.live, release.Record{Applied: true, Status: release.Healthy, Images: facts.Images[1:]})
	}
	for _, entry := range entries {
		if entry.String() == s.broken {
			changes := []release.Change{{Key: entry.Key, Action: string(Configure)}}
			deploy(nil, release.Record{Applied: true, Status: release.Failed, Changes: changes})
		}
	}
	if len(s.aborted) > 0 {
		deploy(s.aborted, release.Record{Status: release.Failed})
	}
	return facts
}

// plan stands in for the dry run: an object is unchanged if it has the same text as a live one.
func (s scenario) plan(t *testing.T) Plan {
	t.Helper()
	p := checked(t, s.facts())
	foreign := manifest.Set{}
	for _, text := range s.foreign {
		foreign[manifest.KeyOf(object(text))] = object(text)
	}
	p = p.WithNearby(Nearby{Objects: foreign})
	live := slices.Concat(s.live, s.aborted)
	for i, c := range p.Changes {
		text := s.wanted[slices.IndexFunc(s.wanted, func(text string) bool { return manifest.KeyOf(object(text)) == c.Key })]
		restamped := manifest.TemplateAnnotation(c.Wanted, manifest.ConfigAnnotation) != ""
		if !restamped && (slices.Contains(live, text) || slices.Contains(live, ready(text))) {
			p.Changes[i].Action, p.Changes[i].After, p.Changes[i].Rolls = Keep, c.Live, nil
		}
	}
	for i, c := range p.Changes {
		obstacle := p.Clash(c)
		if refusal := s.refused[c.String()]; refusal != "" {
			if obstacle = p.ObstacleTo(c, refusal); obstacle == nil {
				t.Fatalf("%s stays refused", c.Key)
			}
		}
		p.Changes[i].Obstacle = obstacle
	}
	return p
}

// outline is what `diff` prints, but for the steps that follow from the others.
func outline(p Plan) string {
	steps := slices.DeleteFunc(p.Steps(), func(step Step) bool {
		switch step.(type) {
		case MarkApplied, AwaitApp, PruneLeftovers:
			return true
		}
		return false
	})
	return strings.NewReplacer(",", "", "run the ", "").Replace(strings.Join(Describe(steps), " | "))
}

func runScenarios(t *testing.T, scenarios map[string]scenario) {
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			if got := outline(s.plan(t)); got != s.want {
				t.Errorf("%s\n got %s\nwant %s", name, got, s.want)
			}
		})
	}
}

func TestPlansWithPreHooks(t *testing.T) {
	api := func(container string) string { return pods("api", "api", builtImage, container, "") }
	oldAPI := pods("api", "api", "shop/api:0", "envFrom: [{secretRef: {name: extra, optional: true}}]", "")
	running := list(ready(oldAPI), serviceTo("api", "api", ""))
	with := func(container string, more ...string) []string {
		return append(list(api(container), running[1]), more...)
	}
	const (
		usesDB = `args: ["db:5432"]`
		claim  = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
		tuned  = "envFrom: [{configMapRef: {name: tuning}}]"
		port   = "ports: [{containerPort: 80, hostPort: 80}]"
		repels = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: api}}}]}}"
	)
	db, dbService := pods("db", "db", "postgres", "", ""), serviceTo("db", "db", "")
	brokenDB, tunedDB := pods("db", "db", "postgres", "command: [typo]", ""), pods("db", "db", "postgres", tuned, "")
	tuning := func(data string) string { return named("v1", "ConfigMap", "tuning", "data: {"+data+"}") }
	secret := func(name string) string { return "envFrom: [{secretRef: {name: " + name + "}}]" }
	custom := func(kind, name string) string { return named("example.com/v1", kind, name, "") }
	budget := named("policy/v1", "PodDisruptionBudget", "b", "")
	policies := list(named("v1", "LimitRange", "l", ""), named("v1", "ResourceQuota", "q", ""), custom("Gadget", "g"), routeTo("api"), budget,
		named("batch/v1", "Job", "j", ""), named("batch/v1", "CronJob", "c", ""), named("networking.k8s.io/v1", "NetworkPolicy", "net", "spec: {podSelector: {}}"))
	slice := func(service string) string {
		return named("discovery.k8s.io/v1", "EndpointSlice", service+", labels: {kubernetes.io/service-name: "+service+"}", "")
	}
	defaultClass := named("storage.k8s.io/v1", "StorageClass", "c, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}", "")
	wiki := func(version string) string { return pods("wiki", "wiki", "wiki:"+version, "", "") }
	runScenarios(t, map[string]scenario{
		"a new image":              {live: running, wanted: with(""), pre: fromAPI, want: "pre hooks | apply deployment/api"},
		"policies, first deploy":   {wanted: with("", policies...), pre: fromAPI, want: "apply service/api limitrange/l resourcequota/q gadget/g job/j networkpolicy/net | await gadget/g job/j | pre hooks | apply deployment/api httproute/front poddisruptionbudget/b cronjob/c"},
		"policies, later deploy":   {live: running, wanted: with("", policies...), pre: fromAPI, want: "pre hooks | apply deployment/api limitrange/l resourcequota/q gadget/g poddisruptionbudget/b job/j cronjob/c networkpolicy/net | await deployment/api | apply httproute/front"},
		"an annotated policy":      {live: running, wanted: with("", annotated(budget, "before-hooks")), pre: fromAPI, want: "apply poddisruptionbudget/b | pre hooks | apply deployment/api"},
		"a new database":           {live: running, wanted: with("", db, dbService), pre: localHook, want: "apply deployment/db service/db | await deployment/db | pre hooks | apply deployment/api"},
		"an annotated database":    {live: running, wanted: with(usesDB, annotated(db, "with-workloads"), dbService), pre: fromAPI, want: "apply service/db | pre hooks | apply deployment/api deployment/db"},
		"a built database":         {wanted: with(usesDB, pods("db", "db", builtDB, "", ""), dbService), pre: fromAPI, want: "apply service/api deployment/db service/db | await deployment/db | pre hooks | apply deployment/api"},
		"a built database is down": {live: list(pods("db", "db", builtDB, "command: [typo]", ""), dbService), wanted: with(usesDB, pods("db", "db", builtDB, "", ""), dbService), pre: fromAPI, want: "apply service/api deployment/db | await deployment/db | pre hooks | apply deployment/api"},
		"a built database with a foreign Secret": {
			foreign: list(named("v1", "Secret", "login", "")), wanted: with(usesDB, pods("db", "db", builtDB, secret("login"), ""), dbService),
			pre: fromAPI, want: "apply service/api deployment/db service/db | await deployment/db | pre hooks | apply deployment/api",
		},
		"a built client of the database": {
			wanted: with(`args: ["db:5432", "http://worker"]`, db, dbService, pods("worker", "worker", builtDB, usesDB, ""), serviceTo("worker", "worker", "")),
			pre:    fromAPI, want: "apply service/api deployment/db service/db service/worker | await deployment/db | pre hooks | apply deployment/api deployment/worker",
		},
		"the app's own address": {wanted: with(`args: ["http://api"]`), pre: fromAPI, want: "apply service/api | pre hooks | apply deployment/api"},
		"new accounts and settings": {
			live: running, pre: localHook, want: "apply serviceaccount/a role/r rolebinding/b secret/s persistentvolumeclaim/data | pre hooks | apply deployment/api",
			wanted: with("", named("v1", "ServiceAccount", "a", ""), named(rbacV1, "Role", "r", ""), named(rbacV1, "RoleBinding", "b", "subjects: [{kind: ServiceAccount, name: default}]"),
				named("v1", "Secret", "s", ""), named("v1", "PersistentVolumeClaim", "data", "")),
		},
		"priority classes": {
			live: running, pre: fromAPI, want: "apply priorityclass/b | pre hooks | apply deployment/api priorityclass/a",
			wanted: with("", named("scheduling.k8s.io/v1", "PriorityClass", "a", "globalDefault: true"), named("scheduling.k8s.io/v1", "PriorityClass", "b", "")),
		},
		"an unused default class": {live: running, wanted: with("", defaultClass), pre: fromAPI, want: "pre hooks | apply deployment/api storageclass/c"},
		"the class of the hook's claim": {
			live: running, pre: fromAPI, want: "apply storageclass/c persistentvolumeclaim/data deployment/db service/db | await deployment/db | pre hooks | apply deployment/api",
			wanted: with(usesDB, defaultClass, named("v1", "PersistentVolumeClaim", "data", ""), pods("db", "db", "postgres", "", claim), dbService),
		},
		"a workload behind a live Service": {live: running, wanted: with("", pods("canary", "api", "nginx", "", "")), pre: fromAPI, want: "pre hooks | apply deployment/api deployment/canary"},
		"a workload behind a foreign Service": {
			live: running, foreign: list(pods("x", "x", "x", "", ""), serviceTo("x", "x", "")), wanted: with("", pods("twin", "x", "nginx", "", "")), pre: fromAPI, want: "pre hooks | apply deployment/api deployment/twin",
		},
		"a workload that repels":    {live: running, wanted: with("", pods("db", "db", "postgres", "", repels)), pre: fromAPI, want: "pre hooks | apply deployment/api deployment/db"},
		"a workload with priority":  {live: running, wanted: with("", pods("db", "db", "postgres", "", "priorityClassName: high")), pre: fromAPI, want: "pre hooks | apply deployment/api deployment/db"},
		"a shared volume":           {live: list(ready(pods("old", "old", "postgres", "", claim))), wanted: with("", pods("db", "db", "postgres", "", claim)), pre: fromAPI, want: "apply service/api | pre hooks | apply deployment/api deployment/db"},
		"a shared host port":        {live: list(ready(pods("old", "old", "postgres", port, ""))), wanted: with("", pods("db", "db", "postgres", port, "")), pre: fromAPI, want: "apply service/api | pre hooks | delete deployment/old | apply deployment/api deployment/db"},
		"Services for running pods": {live: running, wanted: with(`args: ["http://b/", "http://c/"]`, serviceTo("a", "api", ""), serviceTo("b", "api", ""), serviceTo("c", "api", "type: NodePort")), pre: fromAPI, want: "apply service/b | pre hooks | apply deployment/api service/a service/c"},
		"endpoints":                 {live: running, wanted: with("", named("v1", "Service", "outside", ""), slice("outside"), slice("api")), pre: fromAPI, want: "apply service/outside endpointslice/outside | pre hooks | apply deployment/api endpointslice/api"},
		"an optional Secret":        {live: running, wanted: with("", named("v1", "Secret", "extra", ""), pods("db", "db", "postgres", secret("extra"), "")), pre: fromAPI, want: "pre hooks | apply deployment/api secret/extra deployment/db"},
		"an optional sealed Secret": {live: running, wanted: with(secret("extra"), custom("Sealed", "extra")), pre: fromAPI, want: "pre hooks | apply deployment/api sealed/extra"},
		"an operator's Secret":      {live: running, wanted: with(secret("db-user"), custom("Sealed", "db-user"), custom("Gadget", "db")), pre: fromAPI, want: "apply sealed/db-user | await sealed/db-user | pre hooks | apply deployment/api gadget/db"},
		"a Secret that exists":      {live: running, foreign: list(named("v1", "Secret", "db-user", "")), wanted: with(secret("db-user"), custom("Gadget", "db")), pre: fromAPI, want: "pre hooks | apply deployment/api gadget/db"},
		"an operator's Service":     {live: running, wanted: with("env: [{name: PGHOST, value: pg-rw}, {name: PGDATABASE, value: shop}]", custom("Postgres", "pg"), custom("Gadget", "shop")), pre: fromAPI, want: "apply postgres/pg | await postgres/pg | pre hooks | apply deployment/api gadget/shop"},
		"two possible makers":       {live: running, wanted: with(secret("db"), custom("A", "db"), custom("B", "db")), pre: fromAPI, want: "pre hooks | apply deployment/api a/db b/db"},
		"a known maker and its store": {
			live: running, pre: fromAPI, want: "apply store/vault externalsecret/db | await store/vault externalsecret/db | pre hooks | apply deployment/api a/db",
			wanted: with(secret("db"), custom("A", "db"), custom("Store", "vault"), named("external-secrets.io/v1", "ExternalSecret", "db", "spec: {secretStoreRef: {name: vault}}")),
		},
		"a new database's sealed Secret": {live: running, wanted: with("", pods("db", "db", "postgres", secret("login"), ""), custom("Sealed", "login")), pre: localHook, want: "apply deployment/db sealed/login | await deployment/db sealed/login | pre hooks | apply deployment/api"},
		"a database that is up":          {live: list(ready(brokenDB), dbService), wanted: with(usesDB, db, dbService), pre: fromAPI, want: "apply service/api | pre hooks | apply deployment/api deployment/db"},
		"a database that is down":        {live: list(brokenDB, dbService), wanted: with(usesDB, db, dbService), pre: fromAPI, want: "apply service/api deployment/db | await deployment/db | pre hooks | apply deployment/api"},
		"broken by the last release":     {live: list(brokenDB), broken: "deployment/db", wanted: list(db), pre: localHook, want: "apply deployment/db | await deployment/db | pre hooks"},
		"broken by something else":       {live: list(brokenDB), wanted: list(db), pre: localHook, want: "apply deployment/db | await deployment/db | pre hooks"},
		"down and unchanged":             {live: list(db), wanted: with("", db), pre: localHook, want: "apply service/api | pre hooks | apply deployment/api"},
		"scaled to zero":                 {live: list(stopped(wiki("1"))), broken: "deployment/wiki", wanted: list(wiki("2")), pre: localHook, want: "pre hooks | apply deployment/wiki"},
		"down until its own migration":   {live: list(wiki("1")), broken: "deployment/wiki", wanted: list(wiki("2")), pre: &config.Hook{From: "deploy/wiki"}, want: "pre hooks | apply deployment/wiki"},
		"the app is down":                {live: list(api("command: [typo]")), broken: "deployment/api", wanted: list(api("")), pre: localHook, want: "pre hooks | apply deployment/api"},
		"broken settings":                {live: list(tunedDB, tuning("a: bad")), broken: "deployment/db", wanted: list(tunedDB, tuning("a: good")), pre: localHook, want: "apply deployment/db configmap/tuning | await deployment/db | pre hooks"},
		"broken settings that are shared": {
			live: list(tunedDB, dbService, tuning("a: bad"), ready(api(tuned))), wanted: with(usesDB, tunedDB, dbService, tuning("a: good")), pre: fromAPI, want: "add keys to configmap/tuning | apply deployment/db | await deployment/db | pre hooks | apply deployment/api service/api deployment/db configmap/tuning",
		},
		"a broken Service": {live: list(ready(db), serviceTo("db", "typo", "")), wanted: list(db, dbService), pre: localHook, want: "apply service/db | pre hooks"},
		"a new key in live settings": {
			live: list(ready(api(tuned)), tuning("a: one")), wanted: list(api(tuned), tuning("a: one, b: new"), tunedDB), pre: localHook, want: "add keys to configmap/tuning | apply deployment/db | await deployment/db | pre hooks | apply deployment/api configmap/tuning",
		},
		"a changed key in live settings": {
			live: list(ready(api(tuned)), tuning("a: one")), wanted: list(api(tuned), tuning("a: two"), tunedDB), pre: localHook, want: "add keys to configmap/tuning | apply deployment/db | await deployment/db | pre hooks | apply deployment/api configmap/tuning deployment/db",
		},
		"the database of an aborted deploy": {
			live: running, aborted: list(ready(tunedDB), tuning("a: typo")), wanted: with("", tunedDB, tuning("a: fixed")), pre: localHook, want: "apply deployment/db configmap/tuning | await deployment/db | pre hooks | apply deployment/api",
		},
		"it is awaited again": {live: running, aborted: list(db), wanted: with("", db), pre: localHook, want: "await deployment/db | pre hooks | apply deployment/api"},
	})
}

func TestPlansWithHelmHooks(t *testing.T) {
	db, dbService, front := pods("db", "db", "postgres", "", ""), serviceTo("db", "db", ""), serviceTo("web", "web", "")
	web := pods("web", "web", "web", "", "")
	const settings, usesDB = "envFrom: [{configMapRef: {name: settings}}]", "args: [postgres://db/shop]"
	install := func(container string) string { return helmJob("hook", "pre-install", container) }
	ofChart := func(text string) string {
		return strings.Replace(text, "metadata: {", "metadata: {labels: {release: shop}, ", 1)
	}
	chart := list(ready(ofChart(web)), ready(db))
	upgraded := list(ofChart(helmJob("hook", "post-install,post-upgrade", "")), ofChart(pods("web", "web", "web:2", "", "")), db)
	runScenarios(t, map[string]scenario{
		"a post-upgrade hook":       {live: chart, wanted: upgraded, want: "apply deployment/web | if the rollout of deployment/web stalls post-upgrade hooks now | post-upgrade hooks"},
		"an atomic upgrade":         {live: chart, wanted: upgraded, atomic: true, want: "apply deployment/web | post-upgrade hooks"},
		"an atomic install":         {wanted: upgraded[:2], atomic: true, want: "apply deployment/web | if the rollout of deployment/web stalls post-install hooks now | post-install hooks"},
		"only the chart's workload": {live: chart, wanted: upgraded, only: list("deployment/web"), want: "apply deployment/web | if the rollout of deployment/web stalls post-upgrade hooks now | post-upgrade hooks"},
		"only another workload":     {live: chart, wanted: list(upgraded[0], ofChart(web), pods("db", "db", "postgres:2", "", "")), only: list("deployment/db"), want: "apply deployment/db"},
		"a hook that needs nothing": {wanted: list(install(""), web, front), want: "pre-install hooks | apply deployment/web service/web"},
		"a migration's database":    {wanted: list(install(usesDB), db, dbService, web, front), want: "apply deployment/db service/db | await deployment/db | pre-install hooks | apply deployment/web service/web"},
		"the database's own image":  {wanted: list(install(usesDB), pods("db", "db", "tool", "", ""), dbService), want: "apply deployment/db service/db | await deployment/db | pre-install hooks"},
		"the database's volume and rights": {
			want: "apply service/db limitrange/l serviceaccount/db deployment/db persistentvolumeclaim/data persistentvolume/disk storageclass/disk networkpolicy/net role/r rolebinding/b | await deployment/db | pre-install hooks",
			wanted: list(install(usesDB), dbService, named("v1", "LimitRange", "l", ""), named("v1", "ServiceAccount", "db", ""),
				pods("db", "db", "postgres", "", "serviceAccountName: db, volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"),
				named("v1", "PersistentVolumeClaim", "data", "spec: {storageClassName: disk}"), named("v1", "PersistentVolume", "disk", "spec: {storageClassName: disk}"),
				named("storage.k8s.io/v1", "StorageClass", "disk", ""), named("networking.k8s.io/v1", "NetworkPolicy", "net", "spec: {podSelector: {matchLabels: {app: db}}}"),
				named(rbacV1, "Role", "r", ""), named(rbacV1, "RoleBinding", "b", "subjects: [{kind: ServiceAccount, name: db}], roleRef: {kind: Role, name: r}")),
		},
		"rights that no hook uses": {wanted: list(install(""), web, named(rbacV1, "Role", "r", "")), want: "pre-install hooks | apply deployment/web role/r"},
		"a certificate's user":     {wanted: list(install("args: [--host=web]"), pods("web", "web", "web", "envFrom: [{secretRef: {name: tls}}]", ""), front), want: "apply service/web | pre-install hooks | apply deployment/web"},
		"the app's own address": {
			wanted: list(install(settings), named("v1", "ConfigMap", "settings", "data: {URL: 'http://web'}"), pods("web", "web", "tool", settings, ""), front), want: "apply configmap/settings service/web | pre-install hooks | apply deployment/web",
		},
		"an upgrade": {
			live: list(ready(db), dbService, ready(web)), wanted: list(helmJob("hook", "pre-upgrade", usesDB), db, dbService, pods("web", "web", "web:2", "", "")), want: "pre-upgrade hooks | apply deployment/web",
		},
		"both kinds of hook": {wanted: list(install(usesDB), db, dbService, web, pods("api", "api", builtImage, "", "")), pre: fromAPI, want: "apply deployment/db service/db | await deployment/db | pre-install hooks | apply deployment/web | await deployment/web | pre hooks | apply deployment/api"},
		"a post-install hook, and a pre hook of deploy.yaml": {
			wanted: list(helmJob("hook", "post-install", ""), web), pre: localHook,
			want: "apply deployment/web | if the rollout of deployment/web stalls post-install hooks now | await deployment/web | pre hooks | post-install hooks",
		},
		"a post-install hook": {wanted: list(helmJob("hook", "post-install", usesDB), db, dbService, web), want: "apply deployment/db service/db deployment/web | if the rollout of deployment/db deployment/web stalls post-install hooks now | post-install hooks"},
	})
}

func TestPlansThatSwitchTrafficOrEndARefusal(t *testing.T) {
	old, next := pods("old", "old", "x", "", ""), pods("new", "new", "x", "", "")
	rolled := pods("old", "old", "x:2", "", "")
	port := func(fields string) string { return "ports: [{port: 80, " + fields + "}]" }
	const (
		hostPort    = "ports: [{containerPort: 80, hostPort: 80}]"
		webhookDown = `failed calling webhook "w": failed to call webhook: Post "https://hook.shop.svc:443/": no endpoints available`
		denied      = `admission webhook "theirs" denied the request`
	)
	onNode := func(name string) string { return pods(name, name, "x", hostPort, "nodeSelector: {host: "+name+"}") }
	ingress := func(name, spec string) string {
		return named("networking.k8s.io/v1", "Ingress", name, "spec: {rules: [{host: shop.test, http: {paths: [{backend: {service: {name: s}}}]}}], "+spec+"}")
	}
	webhook := named(admissionV1, "ValidatingWebhookConfiguration", "w", "webhooks: [{name: w, clientConfig: {service: {namespace: shop, name: hook}}}]")
	server, hookService := pods("hook", "hook", "x", "", ""), serviceTo("hook", "hook", "")
	settings := named("v1", "ConfigMap", "c", "")
	policy := func(rule string) string {
		return named(admissionV1, "ValidatingAdmissionPolicy", "p", "spec: {rule: "+rule+"}")
	}
	quota := func(count string) string {
		return named("v1", "ResourceQuota", "q", "spec: {hard: {services: "+count+"}}")
	}
	scaler := named("autoscaling/v2", "HorizontalPodAutoscaler", "h", "spec: {scaleTargetRef: {kind: Deployment, name: old}}")
	serving := list(ready(old), serviceTo("s", "old", ""))
	runScenarios(t, map[string]scenario{
		"first deploy":         {wanted: list(next, serviceTo("s", "new", ""), routeTo("s")), want: "apply deployment/new service/s httproute/front"},
		"new image":            {live: append(serving, routeTo("s")), wanted: list(rolled, serving[1], routeTo("s")), want: "apply deployment/old"},
		"renamed workload":     {live: serving, wanted: list(next, serviceTo("s", "new", ""), routeTo("s")), want: "apply deployment/new service/s | await deployment/new | apply service/s | apply httproute/front"},
		"nothing answers":      {live: list(old, serving[1]), wanted: list(next, serviceTo("s", "new", "")), want: "apply deployment/new service/s"},
		"peer discovery":       {live: serving, wanted: list(next, serviceTo("s", "new", "publishNotReadyAddresses: true")), want: "apply deployment/new service/s"},
		"an annotated Service": {live: serving, wanted: list(next, annotated(serviceTo("s", "new", ""), "with-workloads")), want: "apply deployment/new service/s"},
		"new target port":      {live: list(ready(old), serviceTo("s", "old", port("targetPort: 1"))), wanted: list(rolled, serviceTo("s", "old", port("targetPort: 2"))), want: "apply deployment/old service/s | await deployment/old | apply service/s"},
		"route to a new one":   {live: list(ready(old), routeTo("a")), wanted: list(next, serviceTo("b", "new", ""), routeTo("b")), want: "apply deployment/new service/b | await deployment/new | apply httproute/front"},
		"route and its certificate": {
			live: serving, wanted: list(pods("old", "old", "x", "envFrom: [{secretRef: {name: tls}}]", ""), serving[1], ingress("i", "tls: [{secretName: tls}]")), want: "apply deployment/old ingress/i",
		},
		"one needs the other": {
			live:   list(ready(old), serviceTo("web", "old", ""), serviceTo("db", "old", "")),
			wanted: list(pods("web", "web", "x", "env: [{name: DB_HOST, value: db}]", ""), next, serviceTo("web", "web", ""), serviceTo("db", "new", "")),
			want:   "apply deployment/web deployment/new service/web service/db | await deployment/new | apply service/db | await deployment/web | apply service/web",
		},
		"after the workloads":       {wanted: list(annotated(settings, "after-workloads"), next), want: "apply deployment/new | await deployment/new | apply configmap/c"},
		"host port":                 {live: list(ready(pods("old", "old", "x", hostPort, ""))), wanted: list(pods("new", "new", "x", hostPort, "")), want: "delete deployment/old | apply deployment/new"},
		"host port on another node": {live: list(ready(onNode("old"))), wanted: list(onNode("new")), want: "apply deployment/new"},
		"node port": {
			live: list(ready(old), serviceTo("a", "old", port("nodePort: 30001"))), wanted: list(rolled, serviceTo("b", "old", port("nodePort: 30001"))), want: "apply deployment/old service/b | await deployment/old | delete service/a | apply service/b",
		},
		"cluster IP": {
			live: list(ready(old), serviceTo("a", "old", "clusterIP: 10.0.0.9")), wanted: list(rolled, serviceTo("b", "old", "clusterIP: 10.0.0.9")), want: "apply deployment/old | await deployment/old | delete service/a | apply service/b",
		},
		"host of a route": {live: list(ingress("a", "")), wanted: list(ingress("b", "")), refused: map[string]string{"ingress/b": denied}, want: "delete ingress/a | apply ingress/b"},
		"own webhook is down": {
			live: list(server, hookService, webhook), refused: map[string]string{"configmap/c": webhookDown}, want: "apply deployment/hook | await deployment/hook | apply configmap/c | apply deployment/api",
			wanted: list(pods("hook", "hook", "x:2", "", ""), hookService, webhook, settings, pods("api", "api", "x", "envFrom: [{configMapRef: {name: c}}]", "")),
		},
		"own webhook is dropped": {live: list(server, hookService, webhook), wanted: list(settings), refused: map[string]string{"configmap/c": webhookDown}, want: "delete validatingwebhookconfiguration/w | apply configmap/c"},
		"own policy changes": {
			live: list(policy("a")), wanted: list(policy("b"), settings), want: "apply validatingadmissionpolicy/p | apply configmap/c",
			refused: map[string]string{"configmap/c": "ValidatingAdmissionPolicy 'p' with binding 'b' denied request"},
		},
		"own quota changes":    {live: list(quota("0")), wanted: list(quota("1"), serving[1]), refused: map[string]string{"service/s": "exceeded quota: q"}, want: "apply resourcequota/q | apply service/s"},
		"own quota is dropped": {live: list(quota("0")), wanted: list(serving[1]), refused: map[string]string{"service/s": "exceeded quota: q"}, want: "delete resourcequota/q | apply service/s"},
		"a rule about a target": {
			live: list(ready(old)), wanted: list(pods("old", "old", "x", "args: [a]", ""), scaler), refused: map[string]string{"horizontalpodautoscaler/h": denied}, want: "apply deployment/old | apply horizontalpodautoscaler/h",
		},
	})
}

func TestWhatPruningKeeps(t *testing.T) {
	const deletesClaims = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"
	set := func(spec string) string {
		return named("apps/v1", "StatefulSet", "db", fmt.Sprintf("spec: {serviceName: peers, %s, template: {metadata: {labels: {app: db}}, spec: {%s}}}", deletesClaims, spec))
	}
	finalized := func(spec string) string {
		return named("example.com/v1", "Database", "db, finalizers: [example.com/cleanup]", "spec: {"+spec+"}")
	}
	secret := func(name string) string { return named("v1", "Secret", name, "") }
	const login = "containers: [{envFrom: [{secretRef: {name: login}}]}]"
	operator := list(pods("operator", "operator", "x", "", ""), named(rbacV1, "Role", "r", "rules: [{apiGroups: [example.com]}]"),
		named(rbacV1, "RoleBinding", "b", "subjects: [{kind: ServiceAccount, name: default}], roleRef: {kind: Role, name: r}"))
	for name, test := range map[string]struct {
		objects []string
		want    string
	}{
		"nothing holds data":    {objects: list(pods("api", "api", "x", "", ""), serviceTo("api", "api", ""), secret("s")), want: "keeps"},
		"a claim and its class": {objects: list(named("v1", "PersistentVolumeClaim", "data", "spec: {storageClassName: c}"), named("storage.k8s.io/v1", "StorageClass", "c", "")), want: "keeps persistentvolumeclaim/data"},
		"a StatefulSet's needs": {
			want: "keeps networkpolicy/net priorityclass/high secret/login service/db service/peers statefulset/db",
			objects: list(set(login+", priorityClassName: high"), secret("login"), secret("other"), named("v1", "Service", "peers", ""), serviceTo("db", "db", ""),
				serviceTo("web", "web", ""), named("scheduling.k8s.io/v1", "PriorityClass", "high", ""), named("v1", "ResourceQuota", "q", ""),
				named("networking.k8s.io/v1", "NetworkPolicy", "net", "spec: {podSelector: {}}")),
		},
		"what it connects to": {objects: list(set(`containers: [{args: ["http://web"]}]`), serviceTo("web", "web", ""), pods("web", "web", "x", "", "")), want: "keeps statefulset/db"},
		"its sealed Secret":   {objects: list(set(login), named("bitnami.com/v1alpha1", "SealedSecret", "login", "")), want: "keeps sealedsecret/login statefulset/db"},
		"a resource's Secret": {objects: list(finalized("users: [{passwordFrom: login}]"), secret("login"), secret("other")), want: "keeps database/db secret/login"},
		"a resource's store":  {objects: list(finalized("storeRef: {name: s}"), named("example.com/v1", "Store", "s", "")), want: "keeps database/db store/s"},
		"its operator":        {objects: append(list(finalized("")), operator...), want: "keeps database/db deployment/operator role/r rolebinding/b"},
		"a chart's policy":    {objects: list(named("v1", "Secret", "s, annotations: {helm.sh/resource-policy: keep}", ""), secret("other")), want: "keeps secret/s"},
	} {
		live := manifest.Set{}
		for _, text := range test.objects {
			o := object(text)
			owner.Mark(o)
			live[manifest.KeyOf(o)] = o
		}
		if got := "keeps " + names(Removal{Owner: owner}.Decide(live).Kept().Keys()); strings.TrimSpace(got) != test.want {
			t.Errorf("%s\n got %s\nwant %s", name, got, test.want)
		}
	}
}

func names(keys []manifest.Key) string { return strings.ReplaceAll(join(keys), ",", "") }
