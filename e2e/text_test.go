package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// terminalCodes would set the window's title, blink, and ring the bell.
const terminalCodes = "\x1b]0;title\a\x1b[5m\u009b5m"

func staysText(r harness.Result) harness.Result {
	return r.Omits("\x1b]", "\x1b[5m", "\u009b", "\a")
}

// canary is a command that leaves a file if anything runs it, which fails the test. It has no
// space, so that it fits in a branch's name, and no slash, so that it fits in a file's.
func canary(t *testing.T, app *harness.App) (watched *harness.App, command string) {
	t.Helper()
	dir := t.TempDir()
	script := "#!/bin/sh\n: >'" + dir + "/ran'\n"
	harness.Check(t, os.WriteFile(filepath.Join(dir, "canary"), []byte(script), 0o755))
	t.Cleanup(func() {
		if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil {
			t.Error("text was run as a command")
		}
	})
	return app.With("PATH=" + dir + ":" + os.Getenv("PATH")), "canary"
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	app, command := canary(t, harness.Sample(t, "api"))
	shell := "'\"$(" + command + ")`" + command + "`;" + command
	branch, subject := "x"+shell+"\u009b5m", "--help "+shell+" %s "+terminalCodes
	message := "-m " + shell + "\nsecond: line\r" + terminalCodes + " 日本語 🚀 \x7f\u0085\u2028\ufeff\uffff\n"
	app.Git("checkout", "-q", "-b", branch)
	app.Git("config", "user.name", "A "+shell+terminalCodes+" B")
	app.Configure(`hooks: {post: [{run: 'printf %s "$BRANCH" >"$XDG_CACHE_HOME/branch"', env: {BRANCH: "${GIT_BRANCH}"}}]}`)
	commit := app.Commit(subject)
	staysText(app.OnTerminal().Up("-v"))
	seen, err := os.ReadFile(app.Cache + "/branch")
	harness.Check(t, err)
	harness.Equal(t, "the branch in a hook", string(seen), branch)

	file := "-rf " + shell + "\n" + terminalCodes
	app.Write("services/api/src/"+file, terminalCodes)
	app.Write(file, "outside the image")
	app.AddManifest("odd", "{apiVersion: v1, kind: ConfigMap, metadata: {name: odd}, data: {text: "+asYAML(t, terminalCodes)+"}}")
	staysText(app.Must("diff"))
	staysText(app.Up("-m", message))
	harness.Equal(t, "causes", app.Causes("api"), []string{"deploy " + commit + ": " + subject, "deploy " + commit + " (dirty): " + message})
	harness.Equal(t, "the ConfigMap", app.ConfigMap("odd").Data["text"], terminalCodes)
	harness.Equal(t, "the recorded cause", app.History()[1].Cause, "deploy "+commit+" (dirty): "+message)
	for _, args := range []string{"status", "history", "history -o json", "show 1", "show 2", "show 2 --patch", "render", "rollback"} {
		staysText(app.OnTerminal().Must(strings.Fields(args)...))
	}

	state, config := app.State(), app.Read("deploy.yaml")
	for _, text := range []string{"-oProxyCommand=" + command, "node1" + shell, shell + "@node1", "node1\n" + command, "node1" + terminalCodes} {
		for _, setting := range []string{"nodes: {node1: {ssh: TEXT}}", "ssh: {user: TEXT}"} {
			app.Write("deploy.yaml", config+strings.Replace(setting, "TEXT", asYAML(t, text), 1))
			if staysText(app.Run("up")).Code == 0 {
				t.Errorf("%s was accepted with %q", setting, text)
			}
		}
	}
	// A socket's path may hold anything, and does go through the node's shell.
	app.Write("deploy.yaml", config+"nodes: {node1: {socket: "+asYAML(t, "/run/'\"$(touch "+app.Cache+"/ran)")+"}}")
	if staysText(app.Run("up")).Code == 0 {
		t.Error("a socket that does not exist was accepted")
	}
	if _, err := os.Stat(app.Cache + "/ran"); err == nil {
		t.Error("a socket's path was run as a command")
	}

	app.Write("deploy.yaml", config)
	long := strings.Repeat("x", plan.MaxMessage+1)
	app.With("CAUSE=" + long).Run("up").Exits(2).Says("the limit is 16384")
	app.Commit(long)
	app.Run("up").Exits(1).Says("the limit is 16384", "-m")
	harness.Equal(t, "objects", app.State(), state)
}

func asYAML(t *testing.T, text string) string {
	t.Helper()
	quoted, err := json.Marshal(text)
	harness.Check(t, err)
	return strings.ReplaceAll(string(quoted), "\u009b", `\u009b`)
}

func TestSoakProjectInAnOddPlace(t *testing.T) {
	labtest.Soak(t)
	sample := harness.Sample(t, "api")
	home, command := canary(t, harness.Folder(t))
	repo := "-мой проект 日本 '$(" + command + ")' [a]*,b=c:d"
	sample.Remove(".git")
	harness.Check(t, os.MkdirAll(home.Path(repo), 0o755))
	harness.Check(t, os.Rename(sample.Dir, home.Path(repo+"/the app")))
	harness.Check(t, os.Symlink(repo, home.Path("link")))
	home.Name, home.Namespace, home.Cache = sample.Name, sample.Namespace, home.Path("cache of '$("+command+")' é")
	app := home.In("link/the app")
	harness.Check(t, os.Mkdir(sample.Dir, 0o755))

	convergesOn(t, app, "api v1")
	tag := app.Tag("api")
	harness.Matches(t, "the tag with no repository", tag, "nogit-dirty-[0-9a-f]{8}")

	root := home.In("link")
	root.Git("init", "-q", "-b", "main")
	root.Git("config", "user.name", "Sample")
	root.Git("config", "user.email", "sample@example.com")
	app.Up()
	harness.Equal(t, "the tag with no commit", app.Tag("api"), tag)

	app.Remove(".gitignore") // it lists inputs
	commit := root.Commit("First")
	app.In("services/api").Up()
	harness.Equal(t, "the tag of a commit", app.Tag("api"), commit)

	app.Edit("api", "two")
	home.Up("-f", "link/the app/deploy.yaml", "--write")
	runsPage(t, app, "two")
	harness.Matches(t, "the tag of an edit", app.Tag("api"), commit+"-dirty-[0-9a-f]{8}")
	app.Must("show", "3", "--patch").Prints("the app/services/api/src/index.html", "+two")
}

func TestDisruptNodeWithOddAddresses(t *testing.T) {
	labtest.Disruptive(t)
	app, command := canary(t, harness.Sample(t, "api"))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: app.Name}, Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		NodeInfo: corev1.NodeSystemInfo{
			OperatingSystem: "linux", Architecture: runtime.GOARCH, ContainerRuntimeVersion: "containerd://2" + terminalCodes,
		},
	}}
	for _, address := range []string{"-oProxyCommand=" + command, "$(" + command + ")", "a\n" + command, terminalCodes} {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: address})
	}
	_, err := harness.Cluster(t).Core.Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	harness.Check(t, err)
	t.Cleanup(func() { app.Kubectl("delete", "node", node.Name) })
	app.PodSpec("api", "nodeName: {{app}}", "tolerations: [{operator: Exists}]")
	staysText(app.OnTerminal().Run("up")).Exits(1).Prints("is not a host name").Omits("ssh $(", "ssh -o")
	staysText(app.OnTerminal().Run("doctor")).Exits(1)
}

func TestOversizedInputUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	app := harness.Folder(t).Through("sh", "-c", `ulimit -d 400000 && exec "$@"`, "sh")
	const head = "name: big\noverlay: k8s\n"
	doubling := head + "x-0: &a0 [a, a]\n"
	for i := range 40 {
		doubling += fmt.Sprintf("x-%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	for limit, content := range map[string]string{"100000 values": doubling, "32 levels": head + "x-a: " + strings.Repeat("[", 250_000)} {
		app.Write("deploy.yaml", content)
		app.Run("render").Exits(2).Says("limit of " + limit)
	}
	harness.Check(t, os.Truncate(app.Path("deploy.yaml"), 4<<30))
	app.Run("render").Exits(2).Says("limit of 256 KiB")
}
