package manifest

import (
	"fmt"
	"testing"
)

// ownedObject is an object of the kind with this body, whose managers own these fields.
func ownedObject(t *testing.T, kind, body string, managersAndFields ...string) *Object {
	t.Helper()
	version := map[string]string{"Deployment": "apps/v1", "CronJob": "batch/v1", "Widget": "example.com/v1", "ClusterRole": rbac + "/v1"}[kind]
	if version == "" {
		version = "v1"
	}
	o := parse(t, fmt.Sprintf("{apiVersion: %s, kind: %s, %s}", version, kind, body))
	entries := ""
	for i := 0; i < len(managersAndFields); i += 2 {
		operation := "Update"
		if managersAndFields[i] == FieldManager {
			operation = "Apply"
		}
		entries += fmt.Sprintf("{manager: %q, operation: %s, fieldsV1: {%s}},", managersAndFields[i], operation, managersAndFields[i+1])
	}
	o.SetManagedFields(parse(t, "{kind: Any, metadata: {managedFields: ["+entries+"]}}").GetManagedFields())
	return o
}

func TestRoles(t *testing.T) {
	const paused = "f:spec: {f:paused: {}}"
	for _, test := range []struct {
		manager, fields string
		want            role
	}{
		{"shipit", paused, self},
		{"helm.exe", paused, deployTool},
		{"kustomize-controller", paused, deployTool},
		{"Terraform", paused, deployTool},
		{"pulumi-kubernetes-31df3088", paused, deployTool},
		{"deploy@pi", paused, deployTool},
		{"kubectl-expose", paused, creator},
		{"kubectl-edit", "f:metadata: {f:annotations: {f:" + LastAppliedAnnotation + ": {}}}", editor},
		{"node-fetch", paused, editor},
		{"k3s", paused, controller},
		{"shipit-edit", paused, controller},
		{"helmet", paused, controller},
		{"main", "f:metadata: {f:annotations: {f:meta.helm.sh/release-name: {}}}", deployTool},
		{"main", "f:spec: {f:selector: {}}", creator},
	} {
		if got := managersOf(ownedObject(t, "Deployment", "spec: {}", test.manager, test.fields))[0].role; got != test.want {
			t.Errorf("%s with %s has role %d, want %d", test.manager, test.fields, got, test.want)
		}
	}
}

func TestTakeoverResult(t *testing.T) {
	template := func(spec string) string { return "spec: {template: {spec: {" + spec + "}}}" }
	inTemplate := func(fields string) string { return "f:spec: {f:template: {f:spec: {" + fields + "}}}" }
	const (
		data      = "f:data: {.: {}, f:a: {}, f:b: {}}"
		labels    = "f:metadata: {f:labels: {f:a: {}, f:helm.sh/chart: {}}, f:finalizers: {'v:\"x\"': {}}}"
		labelled  = "metadata: {labels: {a: b, helm.sh/chart: c}, finalizers: [x]}"
		port81    = `f:spec: {f:ports: {'k:{"port":81,"protocol":"TCP"}': {.: {}, f:name: {}, f:port: {}}}}`
		container = `f:containers: {'k:{"name":"a"}': {.: {}, f:name: {}, f:imagePullPolicy: {}}}`
	)
	for name, test := range map[string]struct {
		kind, live    string
		owners        []string
		request, want string // want is empty if the live object stays, with no takeover
	}{
		"a tool's key goes":        {"ConfigMap", "data: {a: x, b: x}", []string{"helm", data}, "data: {a: x}", "data: {a: x}"},
		"a chart's secret stays":   {"Secret", "data: {a: x, b: x}", []string{"helm", data}, "data: {a: x}", ""},
		"a key of stringData goes": {"Secret", "data: {a: x, b: x}", []string{"kubectl", "f:stringData: {f:a: {}, f:b: {}}"}, "data: {a: x}", "data: {a: x}"},
		"a created key stays":      {"Secret", "data: {a: x, b: x}", []string{"kubectl-create", data}, "data: {a: x}", ""},
		"an added key stays":       {"ConfigMap", "data: {a: x, b: x}", []string{"kubectl-edit", data}, "data: {a: x}", ""},
		"a once-stated key goes":   {"Secret", "data: {a: x, b: x}", []string{"kubectl-create", data, "shipit", data}, "data: {a: x}", "data: {a: x}"},
		"a tool's label goes":      {"Widget", labelled, []string{"helm", labels}, "metadata: {}", "metadata: {labels: {helm.sh/chart: c}, finalizers: [x]}"},
		"a person's label stays":   {"Widget", labelled, []string{"kubectl-label", labels}, "metadata: {}", ""},
		"replicas stay":            {"Deployment", "spec: {replicas: 3}", []string{"helm", "f:spec: {f:replicas: {}}"}, "spec: {}", ""},
		"suspension stays":         {"CronJob", "spec: {suspend: true}", []string{"k9s", "f:spec: {f:suspend: {}}"}, "spec: {}", ""},
		"a claim's volume stays":   {"PersistentVolumeClaim", "spec: {volumeName: v}", []string{"kubectl-create", "f:spec: {f:volumeName: {}}"}, "spec: {}", ""},
		"a CA bundle stays":        {"Widget", "spec: {caBundle: x}", []string{"helm", "f:spec: {f:caBundle: {}}"}, "spec: {}", ""},
		"a controller's stays":     {"Widget", "spec: {a: x}", []string{"operator", "f:spec: {f:a: {}}"}, "spec: {}", ""},
		"a namespace is shared":    {"Namespace", labelled, []string{"helm", labels}, "metadata: {}", ""},
		"a renumbered port goes": {
			"Service", "spec: {ports: [{name: http, port: 81, protocol: TCP}]}", []string{"unknown", port81},
			"spec: {ports: [{name: http, port: 80}]}", "spec: {ports: [{name: http, port: 80}]}",
		},
		"a defaulted pull policy stays": {
			"Deployment", template("containers: [{name: a, imagePullPolicy: Always}]"), []string{"helm", inTemplate(container)},
			template("containers: [{name: a}]"), template("containers: [{name: a, imagePullPolicy: Always}]"),
		},
		"an edited pull policy goes": {
			"Deployment", template("containers: [{name: a, imagePullPolicy: Always}]"), []string{"kubectl-edit", inTemplate(container)},
			template("containers: [{name: a}]"), template("containers: [{name: a}]"),
		},
		"a defaulted volume source goes": {
			"Deployment", template("volumes: [{name: v, emptyDir: {}}]"), []string{"shipit", inTemplate(`f:volumes: {'k:{"name":"v"}': {.: {}, f:name: {}}}`)},
			template("volumes: [{name: v, secret: {secretName: s}}]"), template("volumes: [{name: v, secret: {secretName: s}}]"),
		},
	} {
		live, request := ownedObject(t, test.kind, test.live, test.owners...), ownedObject(t, test.kind, test.request)
		before, takeover := YAML(live), NewTakeover(live, Declared(request))
		if takeover.Needed() != (test.want != "") {
			t.Errorf("%s: needed is %t", name, takeover.Needed())
		}
		if test.want == "" {
			test.want = test.live
		}
		if got, want := YAML(Declared(takeover.Pruned(takeover.Merged()))), YAML(Declared(ownedObject(t, test.kind, test.want))); got != want {
			t.Errorf("%s: got\n%swant\n%s", name, got, want)
		}
		entries, err := takeover.ManagedFields()
		if err != nil || YAML(live) != before {
			t.Fatalf("%s: the live object was modified, or: %v", name, err)
		}
		live.SetManagedFields(entries)
		if NewTakeover(live, Declared(request)).Needed() {
			t.Errorf("%s: a second takeover is needed", name)
		}
	}
}

func TestOwnChangeOfVolumeSourceNeedsNoTakeover(t *testing.T) {
	live := ownedObject(t, "Deployment", "spec: {template: {spec: {volumes: [{name: v, configMap: {name: c, defaultMode: 420}}]}}}",
		"shipit", `f:spec: {f:template: {f:spec: {f:volumes: {'k:{"name":"v"}': {.: {}, f:name: {}, f:configMap: {f:name: {}}}}}}}`)
	if NewTakeover(live, ownedObject(t, "Deployment", "spec: {template: {spec: {volumes: [{name: v, emptyDir: {}}]}}}")).Needed() {
		t.Error("the apply removes the old source by itself, so a takeover only costs requests")
	}
}

func TestWithoutPlaceholders(t *testing.T) {
	for _, test := range []struct {
		field, stated, live, manager string
		leftOut                      bool
	}{
		{"a", `""`, "x", "operator", true},
		{"a", "null", "x", "operator", true},
		{"a", "[]", "[x]", "operator", true},
		{"a", `[{name: m, id: ""}]`, "[{name: m, id: x}]", "operator", true},
		{"a", `[{name: other, id: ""}]`, "[{name: m, id: x}]", "operator", false},
		{"a", `[{id: ""}]`, "[{name: m, id: x}]", "operator", false},
		{"a", "0", "3", "operator", false},
		{"a", "false", "true", "operator", false},
		{"a", "other", "x", "operator", false},
		{"a", `""`, "x", "shipit", false},
		{"a", `""`, "x", "shipit-0123456789abcdef", false},
		{"a", `""`, "x", "kubectl-edit", false},
		{"a", `""`, "x", "helm", false},
		{"caBundle", "XG4=", "x", "kubectl-patch", true},
		{"caBundle", "LS0tLS1CRUdJTiBDRVJU", "x", "cainjector", false},
	} {
		live := ownedObject(t, "Widget", fmt.Sprintf("spec: {%s: %s}", test.field, test.live), test.manager, "f:spec: {f:"+test.field+": {}}")
		request := WithoutPlaceholders(ownedObject(t, "Widget", fmt.Sprintf("spec: {%s: %s}", test.field, test.stated)), live)
		if _, sent := request.Object["spec"].(map[string]any)[test.field]; sent == test.leftOut {
			t.Errorf("%+v: sent is %t", test, sent)
		}
	}
}
