package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

const plainDeployment = `apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: app, image: shop/api}]
`

// offlineProject has neither a cluster nor a builder, in the lab as well.
func offlineProject(t *testing.T) *harness.App {
	app := harness.Folder(t).With("KUBECONFIG=" + os.DevNull)
	app.Write("deploy.yaml", "name: shop\noverlay: k8s\nbuilder: unix://"+app.Path("absent.sock")+`
images:
  shop/api: api
tasks:
  greet: echo hello
environments:
  dev: {tasks: {seed: echo seeded}}
  prod: {namespace: prod}
`)
	app.Write("api/Dockerfile", "FROM scratch\nCOPY page /\n")
	app.Write("api/page", "one")
	app.Write("k8s/api.yaml", plainDeployment)
	app.Write("k8s/secret.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: token}\nstringData: {token: hidden-value}\n")
	return app
}

func TestWrongUsageExitsWithTwo(t *testing.T) {
	t.Parallel()
	app := offlineProject(t)
	for line, said := range map[string]string{
		"rollbak":             "did you mean `shipit rollback`",
		"deploy --watch":      "did you mean `shipit up`",
		"greet":               "shipit run greet",
		"help nosuch":         "shipit --help",
		"up dev prod":         "usage: shipit up [ENV]",
		"up -m two words too": "in quotes",
		"up dev -e prod":      "two environments",
		"up staging --watch":  "dev, prod",
		"up --nosuch":         "shipit up --help",
		"up --timeout 0":      "longer than 0",
		"show 1 2":            "usage: shipit show [N]",
		"show --against x":    "not a release's number",
		"rollback dev":        "named with -e",
		"init here":           "takes no argument",
		"logs --since then":   "10m",
		"status -o xml":       "text or json",
		"completion csh":      "bash, zsh",
	} {
		result := app.Run(strings.Fields(line)...).Exits(2).Says(said)
		harness.Equal(t, "standard output of "+line, result.Stdout, "")
	}
	harness.Folder(t).Run("up").Exits(2).Says("no deploy.yaml", "shipit init")
	app.Configure("imgaes: {}")
	app.Run("render").Exits(2).Says("deploy.yaml:11", "images")
}

func TestHelpAndTheManualCoverEveryCommand(t *testing.T) {
	t.Parallel()
	app := harness.Folder(t)
	manual, err := os.ReadFile(harness.Path("docs/commands.md"))
	harness.Check(t, err)
	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`).FindAllStringSubmatch(app.Must("--help").Stdout, -1)
	if len(commands) < 15 {
		t.Errorf("the help lists only %q", commands)
	}
	for _, command := range commands {
		help := app.Must("help", command[1]).Prints("Examples:", "shipit "+command[1]).Stdout
		for _, word := range append(regexp.MustCompile(`(?m)^ +(?:-\w, )?--[a-z-]+`).FindAllString(help, -1), "`"+command[1]) {
			word = word[strings.LastIndex(word, " ")+1:]
			if !strings.Contains(string(manual), word) {
				t.Errorf("docs/commands.md lacks %s of %s", word, command[1])
			}
		}
	}
	var version struct{ Version, Platform string }
	app.Must("version", "-o", "json").JSON(&version)
	app.Must("version").Prints("shipit "+version.Version, version.Platform)
}

func TestCompletionWithNoCluster(t *testing.T) {
	t.Parallel()
	app := offlineProject(t)
	harness.Equal(t, "environments", completions(t, app, "up", ""), []string{"dev", "prod"})
	harness.Equal(t, "-e", completions(t, app, "logs", "-e", "p"), []string{"prod"})
	harness.Equal(t, "a second argument", completions(t, app, "up", "dev", ""), nil)
	harness.Equal(t, "tasks", completions(t, app, "run", "-e", "dev", ""), []string{"greet", "seed"})
	harness.Equal(t, "releases", completions(t, app, "show", ""), nil)
	harness.Equal(t, "with no deploy.yaml", completions(t, harness.Folder(t), "up", ""), nil)
	app.Write("script", app.Must("completion", "bash").Prints("__complete").Stdout)
	app.Exec("bash", "-n", "script")
}

func TestRenderNeedsNoClusterAndNoBuilder(t *testing.T) {
	t.Parallel()
	app := offlineProject(t)
	commit := app.Commit("Start")
	app.In("api").Must("render").Prints("image: shop/api:"+commit+"\n", "imagePullPolicy: Never", "name: token").Omits("hidden-value", "aGlkZGVuLXZhbHVl")
	app.Must("render", "--show-secrets").Prints("hidden-value")
	app.Write("api/page", "two")
	var list struct{ Items []struct{ Kind string } }
	app.Must("render", "dev", "-o", "json").Prints("shop/api:" + commit + "-dirty-").JSON(&list)
	harness.Equal(t, "objects", len(list.Items), 2)

	app.Run("build").Exits(1).Says("absent.sock")
	app.Run("up").Exits(1).Says("no cluster is configured", "KUBECONFIG")
}
