package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
)

const builtImage = "shop/api:1"

// pods is a Deployment whose pods have the label app=LABEL.
func pods(name, label, image, container, spec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: c, image: %q, %s}], %s}}}}`, name, label, image, container, spec)
}

func ready(workload string) string {
	return strings.TrimSuffix(workload, "}") + ", status: {readyReplicas: 1}}"
}

func serviceTo(name, label, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %s}, %s}}", name, label, spec)
}

func named(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", apiVersion, kind, name, rest)
}

func routeTo(service string) string {
	return named("gateway.networking.k8s.io/v1", "HTTPRoute", "front", "spec: {rules: [{backendRefs: [{name: "+service+"}]}]}")
}

// upgrade plans the way from a healthy release of the live objects, if there are any, to the wanted ones.
func upgrade(t *testing.T, live, wanted []string) Plan {
	t.Helper()
	facts, record := Facts{Live: manifest.Set{}, Images: []release.Image{{Ref: builtImage}}}, &release.Record{Number: 1, Applied: true, Status: release.Healthy}
	for _, text := range live {
		o := object(text)
		owner.Mark(o)
		facts.Live[manifest.KeyOf(o)], facts.History = o, release.History{record}
		record.Objects = append(record.Objects, release.Entry{Ref: manifest.RefOf(o)})
	}
	for _, text := range wanted {
		facts.Manifests = append(facts.Manifests, object(text))
	}
	p := checked(t, facts)
	for i, c := range p.Changes {
		if text := wanted[i]; slices.Contains(live, text) || slices.Contains(live, ready(text)) {
			p.Changes[i].Action, p.Changes[i].After, p.Changes[i].Rolls = Keep, c.Live, nil
		}
	}
	return p
}

func TestWhatPrecedesTheHooks(t *testing.T) {
	api := func(container string) string { return pods("api", "api", builtImage, container, "") }
	running := []string{ready(api("envFrom: [{secretRef: {name: extra, optional: true}}]")), serviceTo("api", "api", "")}
	db, brokenDB := pods("db", "db", "postgres", "", ""), pods("db", "db", "postgres", "command: [typo]", "")
	tunedDB := pods("db", "db", "postgres", "envFrom: [{configMapRef: {name: tuning}}]", "")
	tuning := func(value string) string { return named("v1", "ConfigMap", "tuning", "data: {a: "+value+"}") }
	dbService, usesDB := serviceTo("db", "db", ""), `args: ["db:5432"]`
	claim := "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
	custom := func(kind, name string) string { return named("example.com/v1", kind, name, "") }
	policies := []string{named("v1", "LimitRange", "l", ""), custom("Gadget", "g"), routeTo("api"), named("policy/v1", "PodDisruptionBudget", "b", ""), named("batch/v1", "Job", "j", "")}
	for name, test := range map[string]struct {
		live, wanted []string
		hook, early  string // the container that the hook runs in, and the answer
	}{
		"first deploy":  {nil, policies, "", "limitrange/l gadget/g job/j"},
		"later deploy":  {running, policies, "", ""},
		"new database":  {running, []string{db, serviceTo("db", "db", ""), named("v1", "Secret", "s", "")}, "", "deployment/db service/db secret/s"},
		"default class": {running, []string{named("scheduling.k8s.io/v1", "PriorityClass", "a", "globalDefault: true"), named("scheduling.k8s.io/v1", "PriorityClass", "b", "")}, "", "priorityclass/b"},
		"class of the hook's claim": {running, []string{
			"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: c, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}",
			named("v1", "PersistentVolumeClaim", "data", ""), pods("db", "db", "postgres", "", claim), serviceTo("db", "db", ""),
		}, `args: ["db:5432"]`, "storageclass/c persistentvolumeclaim/data deployment/db service/db"},
		"selected by a Service":    {running, []string{pods("other", "api", "nginx", "", "")}, "", ""},
		"Service for running pods": {running, []string{serviceTo("a", "api", ""), serviceTo("b", "api", ""), serviceTo("c", "api", "type: NodePort")}, `args: ["http://b/", "http://c/"]`, "service/b"},
		"optional Secret":          {running, []string{named("v1", "Secret", "extra", ""), pods("db", "db", "postgres", "envFrom: [{secretRef: {name: extra}}]", "")}, "", ""},
		"optional sealed Secret":   {running, []string{custom("Sealed", "extra")}, "envFrom: [{secretRef: {name: extra, optional: true}}]", ""},
		"shared volume":            {[]string{ready(pods("old", "old", "postgres", "", claim))}, []string{pods("db", "db", "postgres", "", claim)}, "", ""},
		"made Secret":              {running, []string{custom("Sealed", "db-user"), custom("Gadget", "db")}, "envFrom: [{secretRef: {name: db-user}}]", "sealed/db-user"},
		"made Service":             {running, []string{custom("Postgres", "pg"), custom("Gadget", "shop")}, "env: [{name: PGHOST, value: pg-rw}, {name: PGDATABASE, value: shop}]", "postgres/pg"},
		"two possible makers":      {running, []string{custom("A", "db"), custom("B", "db")}, "envFrom: [{secretRef: {name: db}}]", ""},
		"known maker and its store": {running, []string{custom("A", "db"), custom("Store", "vault"), named("external-secrets.io/v1", "ExternalSecret", "db", "spec: {secretStoreRef: {name: vault}}")},
			"envFrom: [{secretRef: {name: db}}]", "store/vault externalsecret/db"},
		"database that is up":    {[]string{ready(brokenDB)}, []string{db}, "", ""},
		"database that is down":  {[]string{brokenDB, dbService}, []string{db, dbService}, usesDB, "deployment/db"},
		"another that is down":   {[]string{brokenDB}, []string{db}, "", ""},
		"its own configuration":  {[]string{tunedDB, dbService, tuning("bad")}, []string{tunedDB + " ", dbService, tuning("good")}, usesDB, "deployment/db configmap/tuning"},
		"shared configuration":   {[]string{tunedDB, dbService, tuning("bad"), ready(api("envFrom: [{configMapRef: {name: tuning}}]"))}, []string{tunedDB + " ", dbService, tuning("good")}, usesDB, "deployment/db"},
		"Service that is broken": {[]string{ready(db), serviceTo("db", "typo", "")}, []string{db, serviceTo("db", "db", "")}, "", "service/db"},
		"app that is down":       {[]string{api("command: [typo]")}, nil, "", ""},
	} {
		p := upgrade(t, test.live, append(slices.Clone(test.wanted), api(test.hook)))
		if got := strings.ReplaceAll(join(keysOf(p.Early([]config.Hook{{From: "deploy/api"}}).Changes)), ",", ""); got != test.early {
			t.Errorf("%s: %q come first, want %q", name, got, test.early)
		}
	}
}

func TestStepsOfAnApply(t *testing.T) {
	old, next := pods("old", "old", "x", "", ""), pods("new", "new", "x", "", "")
	port := func(target string) string { return "ports: [{port: 80, targetPort: " + target + "}]" }
	hostPort := "ports: [{containerPort: 80, hostPort: 80}]"
	for name, test := range map[string]struct {
		live, wanted []string
		steps        string
	}{
		"first deploy": {nil, []string{next, serviceTo("s", "new", ""), routeTo("s")}, "deployment/new, service/s, httproute/front"},
		"new image":    {[]string{ready(old), serviceTo("s", "old", ""), routeTo("s")}, []string{pods("old", "old", "y", "", ""), serviceTo("s", "old", ""), routeTo("s")}, "deployment/old"},
		"renamed workload": {[]string{ready(old), serviceTo("s", "old", "")}, []string{next, serviceTo("s", "new", ""), routeTo("s")},
			"deployment/new, service/s | await deployment/new: service/s | await deployment/new: httproute/front"},
		"nothing answers":  {[]string{old, serviceTo("s", "old", "")}, []string{next, serviceTo("s", "new", "")}, "deployment/new, service/s"},
		"peer discovery":   {[]string{ready(old), serviceTo("s", "old", "")}, []string{next, serviceTo("s", "new", "publishNotReadyAddresses: true")}, "deployment/new, service/s"},
		"new target port":  {[]string{ready(old), serviceTo("s", "old", port("1"))}, []string{pods("old", "old", "y", "", ""), serviceTo("s", "old", port("2"))}, "deployment/old, service/s | await deployment/old: service/s"},
		"route to new one": {[]string{ready(old), routeTo("a")}, []string{next, serviceTo("b", "new", ""), routeTo("b")}, "deployment/new, service/b | await deployment/new: httproute/front"},
		"one needs the other": {
			[]string{ready(old), serviceTo("web", "old", ""), serviceTo("db", "old", "")},
			[]string{pods("web", "web", "x", "env: [{name: DB_HOST, value: db}]", ""), next, serviceTo("web", "web", ""), serviceTo("db", "new", "")},
			"deployment/web, deployment/new, service/web, service/db | await deployment/new: service/db | await deployment/web: service/web",
		},
		"host port": {[]string{ready(pods("old", "old", "x", hostPort, ""))}, []string{pods("new", "new", "x", hostPort, "")}, "remove deployment/old: deployment/new"},
	} {
		var steps []string
		for _, step := range upgrade(t, test.live, test.wanted).Steps() {
			text := join(keysOf(slices.DeleteFunc(step.Changes, func(c Change) bool { return c.Action == Keep })))
			for _, ref := range step.Remove {
				text = "remove " + ref.String() + ": " + text
			}
			if len(step.Await) > 0 {
				text = "await " + join(keysOf(step.Await)) + ": " + text
			}
			steps = append(steps, text)
		}
		if got := strings.Join(steps, " | "); got != test.steps {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.steps)
		}
	}
}

func TestServiceReachesOldAndNewPodsOfARollout(t *testing.T) {
	for _, test := range []struct{ before, was, after, is, want string }{
		{"name: a, containerPort: 1", "1", "name: a, containerPort: 2", "2", "a"},
		{"name: a, containerPort: 1", "a", "name: b, containerPort: 1", "b", "1"},
		{"containerPort: 1", "1", "containerPort: 2", "2", "1"},
	} {
		app := func(port, target string) (workload, service string) {
			return pods("api", "api", "x", "ports: [{"+port+"}]", ""), serviceTo("s", "api", "ports: [{port: 80, targetPort: "+target+"}]")
		}
		liveWorkload, liveService := app(test.before, test.was)
		workload, service := app(test.after, test.is)
		interim := upgrade(t, []string{ready(liveWorkload), liveService}, []string{workload, service}).Steps()[0].Changes[1].Wanted
		if got := serviceSpec(interim).Ports[0].TargetPort.String(); got != test.want {
			t.Errorf("%+v: the target during the rollout is %s", test, got)
		}
	}
}

func TestOrdinaryDeployReadsNothingMore(t *testing.T) {
	live := []string{ready(pods("api", "api", "x", "", "")), serviceTo("s", "api", "")}
	p := upgrade(t, live, []string{pods("api", "api", builtImage, "", ""), live[1], named("v1", "ConfigMap", "settings-abc", "")})
	if q := p.NearbyQuery([]config.Hook{{From: "deploy/api"}}); len(q.Refs)+len(q.Namespaces) > 0 {
		t.Errorf("it reads %+v", q)
	}
}

func TestReaderOfARefusedConfigMapWaitsForIt(t *testing.T) {
	const refusal = `failed calling webhook "w": failed to call webhook: Post "https://hook.shop.svc:443/": no endpoints available`
	p := upgrade(t, nil, []string{
		named("v1", "ConfigMap", "c", ""), pods("api", "api", "x", "envFrom: [{configMapRef: {name: c}}]", ""),
		pods("hook", "hook", "x", "", ""), serviceTo("hook", "hook", ""),
	})
	if p.ObstacleTo(p.Changes[2], refusal) != nil {
		t.Error("the webhook's own workload waits for the webhook")
	}
	p.Changes[0].Obstacle = p.ObstacleTo(p.Changes[0], refusal)
	var got []string
	for _, step := range p.Steps() {
		got = append(got, join(keysOf(step.Await))+">"+join(keysOf(step.Changes)))
	}
	if want := []string{">deployment/hook, service/hook", "deployment/hook>configmap/c", ">deployment/api"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatCannotBeListedHoldsNewWorkloadsBack(t *testing.T) {
	p := upgrade(t, []string{ready(pods("api", "api", builtImage, "", ""))}, []string{
		pods("db", "db", "postgres", "", ""),
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: proxy}, spec: {template: {metadata: {labels: {app: api}}}}}`,
	})
	for kind, want := range map[string]string{"Service": "db; it shares a label with deployment/api", "Pod": "; you may not list the pods"} {
		early := p.WithNearby(Nearby{Unlisted: []manifest.Key{{Kind: kind, Namespace: owner.Namespace}}}).Early([]config.Hook{{Run: "true"}})
		var names []string
		for _, c := range early.Changes {
			names = append(names, c.Name)
		}
		if got := strings.Join(names, " ") + "; " + early.Held[len(early.Held)-1].Reason; !strings.HasPrefix(got, want) {
			t.Errorf("with no list of each %s: got %q, want %q", kind, got, want)
		}
	}
}

func TestOnlyARepairOfAStoppedWorkloadPrecedesTheHooks(t *testing.T) {
	old, next := pods("wiki", "wiki", "wiki:1", "", ""), pods("wiki", "wiki", "wiki:2", "", "")
	for name, test := range map[string]struct {
		live, from string
		last       Action
		status     release.Status
		early      bool
	}{
		"broken by a failed release":    {old, "", Configure, release.Failed, true},
		"broken after a healthy one":    {old, "", Configure, release.Healthy, true},
		"never started":                 {old, "", Create, release.Failed, true},
		"only restarting":               {old, "", Create, release.Healthy, false},
		"scaled to zero":                {strings.Replace(old, "spec: {", "spec: {replicas: 0, ", 1), "", Configure, release.Healthy, false},
		"waiting for its own migration": {old, "deploy/wiki", Configure, release.Failed, false},
	} {
		p := upgrade(t, []string{test.live}, []string{next})
		last := p.Facts.History.Last()
		last.Status, last.Changes = test.status, []release.Change{{Key: p.Changes[0].Key, Action: string(test.last)}}
		if early := len(p.Early([]config.Hook{{From: test.from}}).Changes) > 0; early != test.early {
			t.Errorf("%s: it comes first: %t", name, early)
		}
	}
}
