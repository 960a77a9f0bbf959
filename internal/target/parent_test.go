package target

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

var nestedFiles = buildtest.Files{
	"shop/deploy.yaml": `{name: shop, overlay: k8s, defaultEnvironment: dev,
environments: {dev: {}, prod: {kubeContext: far}, canary: {kubeContext: far}}}`,
	"shop/blog.yaml":      "{name: blog, overlay: k8s}",
	"shop/k8s/file":       "",
	"nowhere/file":        "",
	"plain/deploy.yaml":   "{name: plain, overlay: k8s}",
	"staged/deploy.yaml":  "{name: staged, overlay: k8s, defaultEnvironment: dev, environments: {dev: {}, prod: {}}}",
	"pinned/deploy.yaml":  "{name: pinned, overlay: k8s, kubeContext: home}",
	"devonly/deploy.yaml": "{name: devonly, overlay: k8s, defaultEnvironment: dev, environments: {dev: {}}}",
	"kubeconfig": `{apiVersion: v1, kind: Config, current-context: home,
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}],
contexts: [{name: home, context: {cluster: c}}, {name: far, context: {cluster: c}}, {name: spare, context: {cluster: c}}]}`,
}

// enterHook sets the variables that a hook of the app has.
func enterHook(t *testing.T, opts Options) {
	t.Helper()
	a, err := OpenWithoutBuild(t.Context(), opts)
	buildtest.Must(t, err)
	for name, value := range a.ScriptVariables() {
		t.Setenv(name, value)
	}
	t.Setenv("KUBECONFIG", "copy")
	t.Setenv(givenKubeconfig, "copy")
}

func TestInherit(t *testing.T) {
	root, err := filepath.EvalSymlinks(buildtest.Folder(t, nestedFiles))
	buildtest.Must(t, err)
	prod := Options{Environment: "prod"}
	const inProd = "shipit x -f shop/deploy.yaml -e prod --context far with kubeconfig:copy"
	for name, test := range map[string]struct {
		outer, inner    Options
		dir, kubeconfig string
		want            string
	}{
		"no flags":                 {outer: prod, want: inProd},
		"in a subfolder":           {outer: prod, dir: "shop/k8s", want: inProd},
		"outside the project":      {outer: prod, dir: "nowhere", want: inProd},
		"the same environment":     {outer: prod, inner: prod, want: inProd},
		"the default environment":  {want: "shipit x -f shop/deploy.yaml --context home with kubeconfig:copy"},
		"a file beside the usual":  {outer: Options{File: "blog.yaml"}, want: "shipit x -f shop/blog.yaml --context home with kubeconfig:copy"},
		"the parent's flags":       {outer: Options{Environment: "prod", Namespace: "n", Context: "spare"}, want: "shipit x -f shop/deploy.yaml -e prod -n n --context spare with kubeconfig:copy"},
		"its own flags":            {outer: Options{Environment: "prod", Namespace: "n"}, inner: Options{Namespace: "m", Context: "home"}, want: "shipit x -f shop/deploy.yaml -e prod -n m --context home with kubeconfig:copy"},
		"another cluster's env":    {outer: Options{Environment: "prod", Namespace: "n"}, inner: Options{Environment: "dev"}, want: "shipit x -f shop/deploy.yaml -e dev with kubeconfig"},
		"the same cluster's env":   {outer: Options{Environment: "prod", Context: "spare"}, inner: Options{Environment: "canary"}, want: "shipit x -f shop/deploy.yaml -e canary --context spare with kubeconfig"},
		"its own KUBECONFIG":       {outer: prod, kubeconfig: "other", want: "shipit x -f shop/deploy.yaml -e prod with "},
		"its own --kubeconfig":     {outer: prod, inner: Options{Kubeconfig: "k"}, want: "shipit x -f shop/deploy.yaml -e prod --kubeconfig k with "},
		"another app":              {outer: Options{Environment: "prod", Namespace: "n"}, dir: "plain", want: "shipit x --context far with kubeconfig"},
		"another app's prod":       {outer: prod, inner: Options{File: "../staged"}, want: "shipit x -f ../staged -e prod --context far with kubeconfig"},
		"another app's cluster":    {outer: prod, dir: "pinned", want: "shipit x with kubeconfig"},
		"another app by name":      {outer: prod, inner: Options{App: "db"}, want: "shipit x --app db --context far with kubeconfig"},
		"this app by name":         {outer: prod, inner: Options{App: "shop"}, dir: "plain", want: "shipit x -f shop/deploy.yaml --app shop -e prod --context far with kubeconfig:copy"},
		"another app with no prod": {outer: prod, dir: "devonly", want: "devonly/deploy.yaml has no such environment"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(parentVariable, "")
			t.Setenv("KUBECONFIG", "../kubeconfig")
			t.Chdir(filepath.Join(root, "shop"))
			enterHook(t, test.outer)
			t.Chdir(filepath.Join(root, cmp.Or(test.dir, "shop")))
			t.Setenv("KUBECONFIG", cmp.Or(test.kubeconfig, os.Getenv("KUBECONFIG")))
			opts, kubeconfig, err := test.inner.Inherit()
			if err != nil {
				buildtest.WantError(t, err, test.want)
			} else if got := strings.ReplaceAll(opts.Command("x")+" with "+kubeconfig, root+"/", ""); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestInheritEndsALoop(t *testing.T) {
	t.Chdir(filepath.Join(buildtest.Folder(t, nestedFiles), "plain"))
	t.Setenv(parentVariable, "")
	t.Setenv("KUBECONFIG", "../kubeconfig")
	for range maxNesting {
		_, _, err := Options{}.Inherit()
		buildtest.Must(t, err)
		enterHook(t, Options{})
	}
	_, _, err := Options{}.Inherit()
	buildtest.WantError(t, err, "looks like a loop")
}
