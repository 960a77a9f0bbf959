package render

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
)

// loadApp renders an app that has these settings besides its name, and the overlay k8s.
func loadApp(t *testing.T, settings string, files, environment map[string]string, opts Options) (*Manifests, error) {
	t.Helper()
	files["deploy.yaml"] = "name: shop\noverlay: k8s\n" + settings
	opts.Top = withChart(t, files)
	file, err := config.Load(filepath.Join(opts.Top, "deploy.yaml"))
	if err != nil {
		return nil, err
	}
	partial := file.ResolvePartly("", func(name string) (string, bool) {
		value, set := environment[name]
		return value, set
	})
	if partial.Fault != nil {
		return nil, partial.Fault
	}
	m, err := Load(t.Context(), partial.Config, opts)
	if err != nil || opts.SkipCharts {
		return m, err
	}
	return m, m.CheckPlaceholders(t.Context())
}

func wantYAML(t *testing.T, m *Manifests, err error, refs map[string]string, parts ...string) string {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	objects, err := m.Objects(t.Context(), refs)
	if err != nil {
		t.Fatal(err)
	}
	var text string
	for _, object := range objects {
		text += manifest.YAML(object)
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
	return text
}

func TestOnlyDeclaredNamesAreReplaced(t *testing.T) {
	values := map[string]string{"A": "x", "A_B": "$A", "EMPTY": "", "node-ip": "10.0.0.1"}
	e := editor{vars: newVariables(map[string]config.Var{"node-ip": {}}, values)}
	for text, want := range map[string]string{
		"${A}.$A/<A>":                             "x.x/x",
		"$A_B ${A}_B $AB $A-b":                    "$A x_B $AB x-b",
		"$(A) $B ${B} $$ $$B $1 $":                "$(A) $B ${B} $$ $$B $1 $",
		"$$A $${A}":                               "$A ${A}",
		"${A:-y} ${EMPTY:=y} ${B:-y} ${EMPTY}.":   "x y ${B:-y} .",
		"${B:-${A}} $${A%.*} ${B%.*} ${A.b}":      "${B:-x} ${A%.*} ${B%.*} ${A.b}",
		"${A:-${B}} ${EMPTY:-${A}.$A}":            "x x.x",
		"${A:+$A.}${EMPTY:+y} ${A:?why}":          "x. x",
		`{"a":"${EMPTY:-{}}"} ${B $A`:             `{"a":"{}"} ${B x`,
		"${node-ip} ${node-ip:-y} ${node-id}":     "10.0.0.1 10.0.0.1 ${node-id}",
		"<A>link</A>":                             "<A>link</A>",
		"(?P<A>.*)":                               "(?P<A>.*)",
		"$A/start?rd=$scheme://$host$request_uri": "x/start?rd=$scheme://$host$request_uri",
		"__A__.lan/__A_B__ __B__ Shop__A__Host":   "x.lan/$A __B__ Shop__A__Host",
		"<node-ip>:80":                            "10.0.0.1:80",
	} {
		if got := e.expand(text); got != want {
			t.Errorf("%s gives %s, not %s", text, got, want)
		}
	}
	if e.faults != nil {
		t.Error(e.faults)
	}
	if e.walk(map[string]any{"$A": "one", "x": "two"}, nil); len(e.faults) != 1 {
		t.Errorf("two keys that become the same: %v", e.faults)
	}
}

func TestOtherShellFormsOfADeclaredNameAreRefused(t *testing.T) {
	const settings = "vars: {A: x, EMPTY: ''}\n"
	for _, text := range []string{
		"${A-y}", "${A=y}", "${A+y}", "${A?y}", "${A%.*}", "${A/x/y}", "${A:0:1}", "${A^^}", "${#A}", "${A", "${EMPTY:?why}",
		"${B:-${A-y}}", "${A:-${B:-${C:-y}}}",
	} {
		object := "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {text: '" + text + "'}}"
		_, err := loadApp(t, settings, map[string]string{"k8s/a.yaml": object}, nil, Options{})
		if err == nil || !strings.Contains(err.Error(), "configmap/a has ${") {
			t.Errorf("%s: %v", text, err)
		}
		if _, err = loadApp(t, settings+"exclude: cm/a", map[string]string{"k8s/a.yaml": object}, nil, Options{}); err != nil {
			t.Errorf("%s, excluded: %v", text, err)
		}
	}
	files := map[string]string{"k8s/a.yaml": "{apiVersion: v1, kind: Service, metadata: {name: a}}", "v.yaml": "a: ${A-y} # ${A%y}"}
	_, err := loadApp(t, settings+"charts: {db: {chart: k8s/charts/db, values: v.yaml}}", files, nil, Options{})
	if err == nil || !strings.Contains(err.Error(), "v.yaml has ${A-...}") || strings.Contains(err.Error(), "%") {
		t.Errorf("in values: %v", err)
	}
}

func TestAValueFromACommand(t *testing.T) {
	printer := Options{Shell: func(_ context.Context, command string, stdout io.Writer) error {
		if command == "false" {
			return errors.New("exit status 1")
		}
		_, err := io.WriteString(stdout, strings.ReplaceAll(command, "binary", "\xff"))
		return err
	}}
	files := map[string]string{"k8s/web.yaml": ingress}
	m, err := loadApp(t, `vars: {DOMAIN: {command: "shop.lan \r\n\n"}}`, files, nil, printer)
	wantYAML(t, m, err, nil, "host: shop.lan\n")

	_, err = loadApp(t, "vars: {A: {command: 'false'}, B: {command: binary}}", files, nil, printer)
	if text := fmt.Sprint(err); !strings.Contains(text, "vars: A: its command failed") || !strings.Contains(text, "vars: B: its command") {
		t.Errorf("two commands that fail: %v", err)
	}

	files["k8s/pod.yaml"] = "{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: $NS}, spec: {containers: [{image: $DOMAIN/api}]}}"
	m, err = loadApp(t, "vars: {DOMAIN: {command: a.lan}, NS: shop}", files, nil, Options{SkipCharts: true})
	if err != nil || m.Namespace() != "shop" || !m.MayName("a.lan/api") {
		t.Errorf("with no shell: %v", err)
	}
	const settings = "vars: {DOMAIN: a.lan, NS: {command: shop}}\n"
	_, err = loadApp(t, settings, files, nil, printer)
	if err == nil || !strings.Contains(err.Error(), "namespace depends on the command of NS") {
		t.Errorf("the app's namespace: %v", err)
	}
	m, err = loadApp(t, settings+"namespace: records", files, nil, printer)
	wantYAML(t, m, err, nil, "namespace: shop\n")
}

const typedManifests = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {port: "${PORT}", "${DOMAIN}/on": "${ON}"}}
spec:
  replicas: ${N}
  paused: $ON
  template:
    spec:
      volumes: [{name: v, secret: {defaultMode: "${MODE}"}}]
      containers:
        - name: web
          image: ${REGISTRY}/web:${TAG}
          env: [{name: PORT, value: "${PORT}"}, {name: TEXT, value: "${TEXT}"}, {name: COPY, value: none}]
          readinessProbe: {httpGet: {port: "${PORT}"}}
          resources: {limits: {cpu: "${N}"}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: caches.test.example}
spec:
  group: test.example
  names: {kind: Cache}
  versions:
    - name: v1
      schema:
        openAPIV3Schema:
          properties:
            spec:
              properties:
                sizes: {type: array, items: {type: integer}}
                version: {type: string}
                flags: {additionalProperties: {type: boolean}}
                free: {additionalProperties: true}
---
{apiVersion: test.example/v1, kind: Cache, metadata: {name: c},
 spec: {sizes: ["${N}"], version: "${N}", flags: {fast: "${ON}"}, free: {any: "${N}"}}}
`

func TestValuesTakeTheTypeThatTheSchemaWants(t *testing.T) {
	m, err := loadApp(t, `images: {reg.lan/web: .}
vars: {N: 3, PORT: 8080, ON: true, MODE: 0644, TEXT: "a: b\n- #c", NS: shop, DOMAIN: shop.lan, REGISTRY: reg.lan}`,
		map[string]string{"k8s/all.yaml": typedManifests, "k8s/kustomization.yaml": `namespace: ${NS}
resources: [all.yaml]
secretGenerator: [{name: url, literals: ["URL=${DOMAIN}"]}]
replacements:
  - source: {kind: Deployment, fieldPath: spec.template.spec.containers.0.image}
    targets: [{select: {kind: Deployment}, fieldPaths: [spec.template.spec.containers.0.env.2.value]}]`}, nil, Options{})
	wantYAML(t, m, err, map[string]string{"reg.lan/web": "reg.lan/web:1ded273"},
		"replicas: 3\n", "paused: true\n", "defaultMode: 420\n", "port: 8080\n", `port: "8080"`, `value: "8080"`, `cpu: "3"`,
		`shop.lan/on: "true"`, "a: b\n            - #c", "namespace: shop\n", "URL: c2hvcC5sYW4=",
		"image: reg.lan/web:1ded273", "value: reg.lan/web:1ded273", "- 3\n", `version: "3"`, "fast: true", `any: "3"`)
	if m.Namespace() != "shop" {
		t.Errorf("the namespace is %s", m.Namespace())
	}
	if err := m.CheckWrite([]string{"reg.lan/web"}, false); err == nil || !strings.Contains(err.Error(), "variable") {
		t.Errorf("--write: %v", err)
	}
}

const ingress = `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {rules: [{host: "${DOMAIN}"}]}}`

func TestWhereAValueComesFrom(t *testing.T) {
	const settings = "vars: {DOMAIN: '${SITE:-default.lan}'}\nvarsFile: site.env"
	for _, c := range []struct{ file, environment, want string }{
		{"SITE=file.lan", "", "host: file.lan"},
		{"\ufeffexport SITE=\"file.lan\"\r\n", "", "host: file.lan"},
		{"SITE=file.lan", "shell.lan", "host: shell.lan"},
		{"OTHER=1", "", "host: default.lan"},
		{"", "shell.lan", "host: shell.lan"},
	} {
		files, environment := map[string]string{"k8s/web.yaml": ingress}, map[string]string{}
		if c.file != "" {
			files["site.env"] = c.file
		}
		if c.environment != "" {
			environment["SITE"] = c.environment
		}
		m, err := loadApp(t, settings, files, environment, Options{})
		wantYAML(t, m, err, nil, c.want)
		if !slices.ContainsFunc(m.Files(), func(path string) bool { return filepath.Base(path) == "site.env" }) {
			t.Errorf("the files are %v", m.Files())
		}
	}
	// A command that only looks for the namespace does without the values.
	if _, err := loadApp(t, settings, map[string]string{"k8s/web.yaml": ingress}, nil, Options{SkipCharts: true}); err != nil {
		t.Error(err)
	}
}

func TestMistakesInVarsAndExclude(t *testing.T) {
	for settings, says := range map[string]string{
		"":                                              "ingress/web has ${DOMAIN} in spec.rules.host\n  declare each name in deploy.yaml: vars: {DOMAIN: VALUE}",
		"vars: [DOMAIN, OTHER]":                         "OTHER is not set",
		"vars: [DOMAIN]\nvarsFile: none.env":            "none.env: the varsFile does not exist\n  create it, or set DOMAIN",
		"vars: [DOMAIN]\nvarsFile: site.env":            "DOMAIN is not set, in the environment or in",
		"vars: [DOMAIN]\nvarsFile: bad.env":             "bad.env:1: expected NAME=value",
		"vars: {DOMAIN: '${X:-<your host>}'}":           "has <your host> in spec.rules.host",
		"varsFile: site.env":                            "vars declares no name",
		"vars: {$DOMAIN: x}":                            "is not a variable's name",
		"vars: {DOMAIN: '${'}":                          "none of ${NAME}",
		"vars: {DOMAIN: '${X:=y}'}":                     "none of ${NAME}",
		"vars: {DOMAIN: $DOMAIN}":                       "only a shell would expand",
		"vars: {DOMAIN: $(hostname).lan}":               "DOMAIN: {command: COMMAND}",
		"vars: {DOMAIN: '`hostname`'}":                  "only a shell would expand",
		"vars: {DOMAIN: {command: }}":                   "a command that is not empty",
		"vars: {DOMAIN: {command: a, value: b}}":        "either a value or a command",
		"vars: {A: a, DOMAIN: '${A:-b}'}":               "not the one under vars",
		"vars: {DOMAIN: '${LOOP}'}\nvarsFile: site.env": "correct the value of DOMAIN",
		"exclude: [web]":                                "does not name an object",
		"exclude: ingress/web, service/web":             "does not name an object",
	} {
		files := map[string]string{"k8s/web.yaml": ingress, "site.env": "domain=x\nLOOP=www.${DOMAIN}", "bad.env": "DOMAIN"}
		if _, err := loadApp(t, settings, files, nil, Options{}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: want %q, got %v", settings, says, err)
		}
	}
}

func TestWhichPlaceholdersAreRefused(t *testing.T) {
	for spec, refused := range map[string]bool{
		`{routes: [{match: "Host(<DOMAIN>)"}]}`:                   true,
		`{tls: [{hosts: [app.$DOMAIN]}]}`:                         true,
		`{volumes: [{hostPath: {path: "${DATA:-/srv}/db"}}]}`:     true,
		`{rules: [{host: "{{DOMAIN}}"}]}`:                         true,
		`{destination: {server: "{{server}}"}}`:                   false,
		`{nfs: {server: <your NAS>}}`:                             true,
		`{subsets: [{addresses: [{ip: __NODE_IP__}]}]}`:           true,
		`{containers: [{image: "postgres:${TAG}"}]}`:              true,
		`{containers: [{image: "${REGISTRY}/shop/api"}]}`:         true,
		`{containers: [{image: "docker.io/shop/api:${TAG}"}]}`:    false,
		`{containers: [{args: ["echo ${HOME} $PATH <in>"]}]}`:     false,
		`{routes: [{match: "PathRegexp(^/(?P<id>[0-9]+)/$1$)"}]}`: false,
		`{es: {port: "${ES_PORT}"}, replicas: "${N}"}`:            false,
		`{rule: "a<b && c>d"}`:                                    false,
		`{config: {receiver: {host: "${POD_IP}"}}}`:               false,
	} {
		files := map[string]string{"k8s/a.yaml": "{apiVersion: test.example/v1, kind: Thing, metadata: {name: a}, spec: " + spec + "}"}
		_, err := loadApp(t, "images: {shop/api: .}", files, nil, Options{})
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), "vars") {
			t.Errorf("%s: %v", spec, err)
		}
	}
}

func TestTheRefusalsEscapeKeepsAPlaceholder(t *testing.T) {
	for _, text := range []string{
		"${ES_HOST}", "$ES_HOST", "${ES_HOST:-es}", "${ES_HOST-es}", "${ES_HOST:+es}", "<ES_HOST>", "{{HOST}}", "${schema.spec.host}",
	} {
		const output = "{apiVersion: test.example/v1, kind: Output, metadata: {name: a}, spec: {es: {host: '%s'}}}"
		inOverlay := map[string]string{"k8s/a.yaml": fmt.Sprintf(output, text)}
		inChart := map[string]string{
			"k8s/a.yaml": "{apiVersion: v1, kind: Service, metadata: {name: a}}", "own/Chart.yaml": "{apiVersion: v2, name: own, version: 1.0.0}",
			"own/values.yaml": "host: '" + text + "'", "own/templates/a.yaml": fmt.Sprintf(output, "{{ .Values.host }}"),
		}
		for settings, files := range map[string]map[string]string{"": inOverlay, "charts: {own: own}\n": inChart} {
			_, err := loadApp(t, settings, files, nil, Options{})
			_, escape, advised := strings.Cut(fmt.Sprint(err), "keep it with ")
			if !advised {
				t.Fatalf("%s: %v", text, err)
			}
			m, err := loadApp(t, settings+escape, files, nil, Options{})
			wantYAML(t, m, err, nil, text)
		}
	}
}

func TestVarsReachAChartThroughItsValues(t *testing.T) {
	files := map[string]string{
		"k8s/web.yaml":         ingress,
		"own/Chart.yaml":       "{apiVersion: v2, name: own, version: 1.0.0}",
		"own/values.yaml":      "host: a.${DOMAIN}\nenabled: true\ntext: none\nown: $${DOMAIN}",
		"own/templates/b.yaml": "{apiVersion: v1, kind: Service, metadata: {name: b}, spec: {externalName: '{{ .Values.own }}'}}",
		"own/templates/a.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: a},
  data: {values: {{ toJson .Values | quote }}, script: echo $DOMAIN}}`,
		"home.yaml": "enabled: ${OFF}\ntext: '${OFF}'",
	}
	m, err := loadApp(t, "vars: {DOMAIN: shop.lan, OFF: false}\ncharts: {own: {chart: own, values: home.yaml}}", files, nil, Options{})
	wantYAML(t, m, err, nil, `{"enabled":false,"host":"a.shop.lan","own":"${DOMAIN}","text":"false"}`, "echo $DOMAIN")
}

func TestWriteKeepsThePlaceholders(t *testing.T) {
	m, err := loadApp(t, "vars: {DOMAIN: shop.lan, NS: shop}\nimages: {shop/api: .}", map[string]string{
		"k8s/kustomization.yaml": "namespace: ${NS}\nresources: [web.yaml]\n",
		"k8s/web.yaml":           ingress + "\n---\n{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{image: shop/api}]}}",
	}, nil, Options{})
	if err == nil {
		err = m.Write(map[string]string{"shop/api": "shop/api:1ded273"})
	}
	if err != nil {
		t.Fatal(err)
	}
	written, _ := os.ReadFile(m.Files()[0])
	if text := string(written); !strings.HasPrefix(text, "namespace: ${NS}\n") || !strings.Contains(text, "1ded273") {
		t.Errorf("got %s", text)
	}
}

func TestExclude(t *testing.T) {
	for _, entries := range []string{
		"[ingress/web, pod/db]", "[Ingresses/w*, po/db]", "[ing/web, Pod/db]", "[ingress.networking.k8s.io/*, pods/db]",
	} {
		m, err := loadApp(t, "charts: {db: k8s/charts/db}\nexclude: "+entries, map[string]string{
			"k8s/web.yaml": ingress + "\n---\n{apiVersion: v1, kind: Service, metadata: {name: web}}",
		}, nil, Options{})
		if text := wantYAML(t, m, err, nil, "kind: Service"); strings.Count(text, "kind:") != 1 {
			t.Errorf("%s leaves %s", entries, text)
		}
		if m.Uses("shop/db") || !m.Names("shop/db") || len(m.matched) != 2 {
			t.Errorf("%s: the images are %v, and %v matched", entries, m.Images(), m.matched)
		}
	}
}
