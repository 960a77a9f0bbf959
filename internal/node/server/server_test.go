package server

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

func kubeconfig(user string) string {
	return `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443"}}], users: [{name: u, user: {` + user + `}}]}`
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	t.Log(err)
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("want an error with %q", text)
		}
	}
}

func TestOnlyAUserWithNoKubeconfigGetsTheNodes(t *testing.T) {
	dir := t.TempDir()
	home, own, absent := filepath.Join(dir, "config"), filepath.Join(dir, "k3s.yaml"), filepath.Join(dir, "absent")
	realHome, realDistributions := clientcmd.RecommendedHomeFile, distributions
	t.Cleanup(func() { clientcmd.RecommendedHomeFile, distributions = realHome, realDistributions })
	clientcmd.RecommendedHomeFile, distributions = home, []distribution{{file: own}}
	check := func(when, variable, flag, contextName, want string) {
		t.Helper()
		t.Setenv("KUBECONFIG", variable)
		if got := ContextFor(flag, contextName); got != want {
			t.Errorf("%s: got %q, want %q", when, got, want)
		}
	}
	check("on a laptop", "", "", "", "")
	check("with a server", absent, "", "ssh://pi@home", "ssh://pi@home")
	nodetest.Must(t, os.WriteFile(own, nil, 0o600))
	check("on a node", "", "", "", kube.LocalNode)
	check("the variable names the default", home, "", "", kube.LocalNode)
	check("the variable names a missing file", absent, "", "", "")
	check("the flag names a missing file", "", home, "", "")
	check("a context is named", "", "", "prod", "")
	nodetest.Must(t, os.Symlink(absent, home))
	check("the user's is a broken link", "", "", "", "")
	nodetest.Must(t, os.WriteFile(absent, nil, 0o600))
	check("the user's is empty", "", "", "", "")
	check("the node's is asked for", "", "", kube.LocalNode, kube.LocalNode)
}

func TestParseTakesNothingFromThisMachine(t *testing.T) {
	read := func(file string) ([]byte, error) { return []byte("the node's " + file + "\n"), nil }
	config, err := parse([]byte(kubeconfig("tokenFile: /token, client-key: key.pem")), read)
	nodetest.Must(t, err)
	if config.BearerToken != "the node's /token" || string(config.KeyData) != "the node's key.pem\n" ||
		config.BearerTokenFile+config.KeyFile != "" {
		t.Errorf("got %+v", config)
	}
	for text, want := range map[string]string{
		kubeconfig("exec: {command: login}"): "plugin",
		"":                                   "no current context",
		"users: [secret":                     "not a kubeconfig",
	} {
		_, err := parse([]byte(text), read)
		wantError(t, err, want)
	}
}

func TestReadsEachDistributionsKubeconfig(t *testing.T) {
	m := nodetest.NewMachine(t, "2.4")
	m.StartSSH()
	m.Sh(`mount -t tmpfs -o mode=755 none /var; rm -rf /etc/kubernetes /etc/rancher
		echo 'ctrasked ALL=(root) NOPASSWD: /usr/bin/cat /etc/rancher/k3s/k3s.yaml' >>/etc/sudoers.d/test`)
	put := func(file, text string) {
		m.Sh(`mkdir -p "${1%/*}"; printf %s "$2" >"$1"; chmod 600 "$1"`, file, text)
	}
	asked := 0
	read := func(ctx context.Context, user, password string) (*kube.NodeKubeconfig, error) {
		opts := Options{SSHConfig: m.SSHConfig}
		if password != "" {
			opts.Passwords = transport.NewPasswords(func(context.Context, string) (string, error) {
				asked++
				return password, nil
			})
		}
		s, err := New("ssh://"+user+"@"+m.Address, opts)
		nodetest.Must(t, err)
		t.Cleanup(func() { s.ssh.Disconnect(context.Background()) })
		return s.Kubeconfig(ctx)
	}
	reads := func(user, password, token, source string) {
		t.Helper()
		got, err := read(t.Context(), user, password)
		nodetest.Must(t, err)
		if got.Config.BearerToken != token || got.Source != source {
			t.Errorf("%s got the token %q from %s", user, got.Config.BearerToken, got.Source)
		}
	}
	fails := func(user, password string, texts ...string) {
		t.Helper()
		_, err := read(t.Context(), user, password)
		wantError(t, err, texts...)
	}

	fails("free", "", "has no kubeconfig of its own", "/etc/kubernetes/admin.conf", "control-plane")
	fails("stranger", "", "cannot log in", "ssh stranger@")
	for _, d := range distributions {
		put(d.file, kubeconfig("token: "+d.name))
		reads("free", "", d.name, fmt.Sprintf("%s's kubeconfig %s, read with sudo", d.name, d.file))
		m.Sh(`rm "$1"`, d.file)
	}

	const k3s, source = "/etc/rancher/k3s/k3s.yaml", "k3s's kubeconfig /etc/rancher/k3s/k3s.yaml"
	put(k3s, kubeconfig("tokenFile: token"))
	put("/etc/rancher/k3s/token", "beside")
	reads("root", "", "beside", source)
	put(k3s, kubeconfig("token: t"))
	reads("ctrasked", "", "t", source+", read with sudo")
	m.Sh("chmod 700 /etc/rancher") // it might hold RKE2's file too
	reads("asked", nodetest.Password, "t", source+", read with sudo")
	hurried, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := read(hurried, "asked", nodetest.Password)
	wantError(t, err, "password is required")
	if asked != 1 {
		t.Errorf("the password was asked for %d times", asked)
	}
	fails("asked", "", "in a terminal", "asked ALL=(root) NOPASSWD: /usr/bin/cat "+k3s)
	fails("asked", "wrong", "did not accept the password")
	fails("nobody2", nodetest.Password, "cannot read "+k3s)

	m.Sh("chmod 755 /etc/rancher; chmod 644 " + k3s)
	reads("nobody2", "", "t", source)
	put("/etc/kubernetes/admin.conf", kubeconfig("token: earlier"))
	fails("free", "", "more than one kubeconfig", "/etc/kubernetes/admin.conf", k3s)
}
