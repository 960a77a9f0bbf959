package target

import (
	"path/filepath"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func TestServerSelectsTheCluster(t *testing.T) {
	root := buildtest.Folder(t, buildtest.Files{
		"kubeconfig": nestedFiles["kubeconfig"],
		"deploy.yaml": `{name: shop, overlay: k8s, namespace: shop, server: home.invalid, ssh: {user: pi},
environments: {far: {server: "me@far.invalid:2222"}, local: {server: null, kubeContext: spare}}}`,
	})
	t.Chdir(root)
	t.Setenv(parentVariable, "")
	t.Setenv("KUBECONFIG", filepath.Join(root, "kubeconfig"))
	session := func(opts Options) *Session {
		opts.Servers, opts.Console = &Servers{}, ui.New(t.Output(), ui.Options{})
		t.Cleanup(opts.Servers.Close)
		a, err := OpenWithoutBuild(t.Context(), opts)
		if opts.App != "" {
			a, err = openByName(t.Context(), opts)
		}
		buildtest.Must(t, err)
		s, err := a.Session(nil)
		buildtest.Must(t, err)
		return s
	}
	for _, c := range []struct {
		opts Options
		want string
	}{
		{Options{}, "ssh://pi@home.invalid"},
		{Options{App: "blog"}, "ssh://pi@home.invalid"},
		{Options{Environment: "far"}, "ssh://me@far.invalid:2222"},
		{Options{Environment: "local"}, "spare"},
		{Options{Environment: "local", Context: "ssh://other.invalid"}, "ssh://other.invalid"},
		{Options{Context: "far"}, "far"},
		{Options{Kubeconfig: "kubeconfig"}, "home"},
	} {
		if got := session(c.opts).Cluster.Context; got != c.want {
			t.Errorf("%s: got %s, want %s", c.opts.Command("x"), got, c.want)
		}
	}
	first, second := session(Options{}), session(Options{Context: "ssh://root@home.invalid"})
	other := session(Options{Context: "ssh://other.invalid"})
	if first.Scope() != second.Scope() || first.Scope() == other.Scope() {
		t.Errorf("the scopes are %s, %s, and on another server %s", first.Scope(), second.Scope(), other.Scope())
	}

	enterHook(t, Options{Environment: "far", Console: ui.New(t.Output(), ui.Options{})})
	for environment, want := range map[string]string{"": "ssh://me@far.invalid:2222", "local": "spare"} {
		opts, kubeconfig, err := Options{Environment: environment}.Inherit()
		buildtest.Must(t, err)
		opts.Kubeconfig = filepath.SplitList(kubeconfig)[0]
		if got := session(opts).Cluster.Context; got != want {
			t.Errorf("in a hook, the environment %q is on %s, want %s", environment, got, want)
		}
	}
}
