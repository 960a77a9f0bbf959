package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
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
		interim := upgrade(t, []string{ready(liveWorkload), liveService}, []string{workload, service}).Steps()[0].(Apply).Changes[1].Wanted
		if got := serviceSpec(interim).Ports[0].TargetPort.String(); got != test.want {
			t.Errorf("%+v: the target during the rollout is %s", test, got)
		}
	}
}

func TestOrdinaryDeployReadsNothingMore(t *testing.T) {
	live := []string{ready(pods("api", "api", "x", "", "")), serviceTo("s", "api", "")}
	p := upgrade(t, live, []string{pods("api", "api", builtImage, "", ""), live[1], named("v1", "ConfigMap", "settings-abc", "")})
	p.Facts.Hooks = HookSchedule{{Hook: *fromAPI, Phase: Pre}}
	if q := p.NearbyQuery(); len(q.Refs)+len(q.Namespaces) > 0 {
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
	if got, want := outline(p), "apply deployment/hook service/hook | await deployment/hook | apply configmap/c | apply deployment/api"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatCannotBeListedHoldsNewWorkloadsBack(t *testing.T) {
	p := upgrade(t, []string{ready(pods("api", "api", builtImage, "", ""))}, []string{
		pods("db", "db", "postgres", "", ""),
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: proxy}, spec: {template: {metadata: {labels: {app: api}}}}}`,
	})
	for kind, want := range map[string]string{"Service": "db; it shares a label with deployment/api", "Pod": "; you may not list the pods"} {
		limited := p.WithNearby(Nearby{Unlisted: []manifest.Key{{Kind: kind, Namespace: owner.Namespace}}})
		first, held := limited.aheadOf(RunHooks{Own: HookSchedule{{Hook: *localHook}}})
		if got := strings.TrimPrefix(names(keysOf(first)), "deployment/") + "; " + held[len(held)-1].Reason; !strings.HasPrefix(got, want) {
			t.Errorf("with no list of each %s: got %q, want %q", kind, got, want)
		}
	}
}
