package manifest

import "testing"

func TestAsFoundHasWhatTheDeployChangedAndNothingOfAController(t *testing.T) {
	const container = `f:template: {f:spec: {f:containers: {'k:{"name":"app"}': {.: {}, f:name: {}, f:image: {}, f:args: {}}}}}`
	before := ownedObject(t, "Deployment",
		`metadata: {name: web, annotations: {deployment.kubernetes.io/revision: "4", meta.helm.sh/release-name: web}},
spec: {replicas: 3, minReadySeconds: 5, selector: {matchLabels: {app: web}},
  template: {spec: {containers: [{name: app, image: old, args: [a, b]}, {name: proxy, image: injected}]}}}`,
		"helm", "f:metadata: {f:annotations: {.: {}, f:meta.helm.sh/release-name: {}}}, f:spec: {f:selector: {}, "+container+"}",
		"an-operator", `f:metadata: {f:annotations: {f:deployment.kubernetes.io/revision: {}}}, f:spec: {f:replicas: {},
  f:minReadySeconds: {}, f:template: {f:spec: {f:containers: {'k:{"name":"proxy"}': {.: {}, f:name: {}, f:image: {}}}}}}`)
	after := ownedObject(t, "Deployment", "spec: {}", FieldManager, "f:spec: {f:minReadySeconds: {}, f:paused: {}}")
	want := parse(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, annotations: {}}, spec: {minReadySeconds: 5,
  selector: {matchLabels: {app: web}}, template: {spec: {containers: [{name: app, image: old, args: [a, b]}]}}}}`)
	if got := YAML(AsFound(before, after)); got != YAML(want) {
		t.Errorf("got\n%s\nwant\n%s", got, YAML(want))
	}
}
