package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const k3sKubeconfig = "/etc/rancher/k3s/k3s.yaml"

// makeServer gives node1 a kubeconfig where k3s keeps its own, with an address that no other host can resolve.
func makeServer(t *testing.T) {
	t.Helper()
	labtest.Require(t)
	t.Cleanup(func() {
		harness.Lab(t, "on", "node1", "sh", "-c", "rm -r /etc/rancher; sed -i /kubernetes.default.svc/d /etc/hosts")
	})
	harness.Lab(t, "on", "node1", "sh", "-ec", `address=$(getent hosts workstation | cut -d' ' -f1)
		echo "$address kubernetes.default.svc" >>/etc/hosts
		mkdir -p "${1%/*}"; umask 077; sed "s|//$address:|//kubernetes.default.svc:|" "$KUBECONFIG" >"$1"`, "sh", k3sKubeconfig)
}

// onLaptop runs shipit with an empty kubeconfig, and an ssh that reaches only node1, which it also knows as "home".
func onLaptop(t *testing.T, app *harness.App) *harness.App {
	bin := harness.Folder(t)
	bin.Write("config", "Host home\nHostName node1\nUser deploy\nHost * !node1 !home\nProxyCommand false\n")
	bin.Write("ssh", "#!/bin/sh\nexec /usr/bin/ssh -F "+bin.Path("config")+` "$@"`)
	bin.Exec("chmod", "+x", "ssh")
	return app.With("SHIPIT="+harness.Binary(t)).Through("env", "KUBECONFIG="+os.DevNull, "PATH="+bin.Dir+":"+os.Getenv("PATH"))
}

// addAskedUser adds a user to node1 whose sudo wants the password "open sesame", and for whom sshd forwards nothing.
func addAskedUser(t *testing.T, name string) {
	t.Helper()
	t.Cleanup(func() {
		harness.Lab(t, "on", "node1", "sh", "-c", `rm -r "/etc/sudoers.d/$1" "/run/$1"; sed -i "/^$1:/d" /etc/passwd /etc/shadow`, "sh", name)
	})
	harness.Lab(t, "on", "node1", "sh", "-ec", `useradd --no-log-init -N -m -d "/run/$1" -p "$(openssl passwd -1 'open sesame')" "$1"
		mkdir "/run/$1/.ssh"; sed 's/^/restrict /' /run/deploy/.ssh/authorized_keys >"/run/$1/.ssh/authorized_keys"
		echo "$1 ALL=(ALL) ALL" >"/etc/sudoers.d/$1"`, "sh", name)
}

func TestServer(t *testing.T) {
	t.Parallel()
	makeServer(t)
	t.Run("a laptop", testLaptopWithOnlyAServer)
	t.Run("passwords", testServerThatAsks)
}

func testLaptopWithOnlyAServer(t *testing.T) {
	t.Parallel()
	app := onLaptop(t, syncedSample(t, "true"))
	installApplets(app)
	app.AddManifest("service", harness.ServiceManifest("api"))
	app.Write("chart/Chart.yaml", "{apiVersion: v2, name: seen, version: 1.0.0}")
	app.Write("chart/templates/seen.yaml", `{apiVersion: v1, kind: ConfigMap, metadata: {name: seen},
data: {namespace: "{{ (lookup "v1" "Namespace" "" "kube-system").metadata.name }}"}}`)
	app.Write(".dockerignore", "chart\n")
	app.Configure(`server: home
charts: {seen: chart}
hooks: {post: [{run: 'kubectl get daemonset -o name; $SHIPIT exec api -- cat /www/index.html'}]}
tasks:
  copy: head -c 8000000 /dev/zero | kubectl exec -i daemonset/api -- cat | wc -c
  leak: cat "$KUBECONFIG"`)
	app.Commit("Deploy through the server")

	app.Up().Says("ssh://home", "daemonset.apps/api", "| api v1")
	harness.Equal(t, "what the chart looked up", app.ConfigMap("seen").Data["namespace"], "kube-system")
	app.Must("doctor").Prints("k3s's kubeconfig "+k3sKubeconfig, "ssh home, sudo", "ssh -J home deploy@node2")
	app.Must("run", "copy").Prints("8000000")
	token := app.Kubectl("config", "view", "--raw", "-o", "jsonpath={.users[0].user.token}")
	app.Must("run", "leak").Prints("server: https://127.0.0.1:").Omits(token)

	t.Log("commands that need no deploy.yaml")
	outside := onLaptop(t, harness.Folder(t))
	app.Must("list", "-n", app.Namespace).Prints(app.Name)
	outside.Must("history", "--app", app.Name, "--context", "ssh://root@node1").Prints("Deploy through the server")
	outside.Run("list").Exits(1).Says("server: USER@HOST", "/etc/kubernetes/admin.conf", k3sKubeconfig)

	t.Log("dev, whose tunnel drops, and which Ctrl-C ends with a last deploy")
	dev := startDev(t, app)
	url := forwardedURL.FindString(dev.Output())
	awaitURL(t, url, "api v1")
	app.Exec("sh", "-c", `kill $(pgrep -P "$1" -x ssh)`, "sh", dev.PID())
	app.Edit("api", "synced")
	awaitURL(t, url, "synced")
	dev.Interrupt()
	dev.Wait().Exits(130)
	harness.Equal(t, "releases", len(app.History()), 2)

	app.Must("rollback")
	everyPod(t, app, "cat /www/index.html", "api v1")
	app.Must("down", "--yes")
	harness.Equal(t, "images on the worker", app.NodeImages("node2"), nil)
	harness.Equal(t, "snapshots", app.Git("for-each-ref", "refs/shipit"), "")
}

func testServerThatAsks(t *testing.T) {
	t.Parallel()
	app := onLaptop(t, harness.Sample(t, "api"))
	user := "asked-" + app.Name[len(app.Name)-5:]
	addAskedUser(t, user)
	app.Configure("server: " + user + `@node1
ssh: {user: deploy}
hooks: {post: [{run: '$SHIPIT history'}]}
tasks: {offline: echo done, pods: kubectl get deployments -o name}`)
	answered := func(app *harness.App, args ...string) harness.Result {
		t.Helper()
		p := app.OnTerminal().Start(args...)
		p.Await("[sudo] password for " + user)
		p.Type("open sesame\r")
		result := p.Wait().Exits(0)
		harness.Equal(t, "prompts", strings.Count(result.Stdout, "[sudo] password"), 1)
		return result
	}
	app.Must("render").Prints("kind: Deployment")
	app.Must("run", "offline").Prints("done")
	app.Run("up").Exits(1).Says("cannot read "+k3sKubeconfig, "NOPASSWD")
	app.Run("run", "pods").Exits(1).Says("cannot read " + k3sKubeconfig)
	answered(app, "up").Prints("release 1 is live")
	answered(app, "run", "pods").Prints("deployment.apps/api")

	t.Log("on the node, as that user")
	copied := app.Elsewhere()
	home := "/run/" + user
	copied.Exec("cp", harness.Binary(t), ".git/shipit")
	harness.Lab(t, "on", "node1", "chown", "-R", user, copied.Dir, copied.Cache)
	with := func(kubeconfig string) *harness.App {
		return copied.On("node1").Through("setpriv", "--reuid", user, "--regid", "users", "--clear-groups",
			"env", "HOME="+home, "KUBECONFIG="+kubeconfig, "sh", "-c", `exec .git/shipit "$@"`)
	}
	const says = "using k3s's kubeconfig " + k3sKubeconfig + ", read with sudo"
	answered(with(""), "history").Prints(says, "healthy") // `server` is this machine, for which the user has no key
	copied.Replace("deploy.yaml", "server: "+user+"@node1\n", "")
	answered(with(""), "run", "pods").Prints(says, "deployment.apps/api")
	answered(with(k3sKubeconfig), "history").Prints(says, "healthy")
	with(home + "/absent").Run("history").Exits(1).Says("no cluster is configured")
	harness.Lab(t, "on", "node1", "install", "-D", "-m", "600", os.Getenv("KUBECONFIG"), home+"/.kube/config")
	with("").Run("history").Exits(1).Says(".kube/config", "permission denied").Omits("using")
}

func TestSoakServerLinkComesBack(t *testing.T) {
	labtest.Soak(t)
	makeServer(t)
	app := onLaptop(t, harness.Sample(t, "api"))
	app.PodSpec("api", "nodeName: node2")
	app.AddManifest("service", harness.ServiceManifest("api"))
	app.Configure(`server: deploy@node1
hooks: {pre: [{run: 'echo waiting; until [ -e .git/go ]; do sleep 0.1; done', timeout: 2m}]}`)
	up := app.Start("up")
	up.Await("| waiting")
	app.Exec("sh", "-c", `kill -KILL $(pgrep -P "$1" -x ssh)`, "sh", up.PID())
	app.Write(".git/go", "")
	up.Wait().Exits(0)

	forward := app.Start("forward")
	forward.Await("http://")
	url := forwardedURL.FindString(forward.Output())
	awaitURL(t, url, "api v1")
	restore := harness.Link(t, "node1", "cut")
	app.Run("status").Exits(1).Says("cannot log in to the server deploy@node1")
	restore()
	awaitURL(t, url, "api v1")
	harness.Restart(t, "apiserver")
	awaitURL(t, url, "api v1")
}
