package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/shipit-k8s/shipit/internal/cluster/chartstore"
	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// ReadTree renders the manifests for the app's cluster.
func (a *App) ReadTree(ctx context.Context) (*project.Tree, error) {
	return a.readTree(ctx, false)
}

// ReadTreeToDeploy also runs the commands of `secrets:` if a chart looks their Secret up.
func (a *App) ReadTreeToDeploy(ctx context.Context) (*project.Tree, error) {
	return a.readTree(ctx, true)
}

func (a *App) readTree(ctx context.Context, runCommands bool) (*project.Tree, error) {
	target := a.OfflineTarget()
	target.Cluster, _ = a.Cluster() // with none, the command says so itself
	target.Pending = func(ctx context.Context, namespace, name string) (*manifest.Object, error) {
		return a.Secrets.Pending(ctx, namespace, name, runCommands)
	}
	return a.Project.Read(ctx, target)
}

// ChartStore is where the app's charts keep their output and their generated values.
func (s *Session) ChartStore() chartstore.Store {
	return chartstore.Store{Client: s.Cluster.Core, Owner: s.Owner, IsDefault: s.App.Config.IsDefault}
}

// ReadTreeOffline is for a command that can do without the cluster. It asks that only for a chart that does not render otherwise.
func (a *App) ReadTreeOffline(ctx context.Context) (*project.Tree, error) {
	target := a.OfflineTarget()
	target.Quick = true
	tree, err := a.Project.Read(ctx, target)
	if _, ofChart := errors.AsType[*chart.Error](err); ofChart {
		if online, onlineErr := a.ReadTree(ctx); onlineErr == nil {
			return online, nil
		}
	}
	return tree, err
}

// OfflineTarget has the namespaces of the flags and the kubeconfig, and no cluster.
func (a *App) OfflineTarget() project.Target {
	target := project.Target{Namespace: a.Options.Namespace, Secrets: a.Secrets.Reader, Shell: a.runForVars}
	if cluster, err := a.Cluster(); err == nil {
		target.DefaultNamespace = cluster.Namespace
	}
	return target
}

// runForVars runs a command like a task, so that kubectl in it asks the app's cluster and no other.
func (a *App) runForVars(ctx context.Context, command string, stdout io.Writer) error {
	shell := hook.Shell{Dir: a.Config.Dir, LocalVars: a.ScriptVariables()}
	if cluster, err := a.Cluster(); err == nil {
		namespace := cmp.Or(a.Options.Namespace, a.Config.Namespace, render.StatedNamespace(a.Config), cluster.Namespace)
		shell.Kubeconfig, _ = cluster.Kubeconfig(namespace) // with an empty one, kubectl fails
	}
	status, err := shell.Task(ctx, "sh", command, nil, os.Stdin, stdout, os.Stderr)
	if status != 0 {
		return fmt.Errorf("exit status %d", status)
	}
	return err
}

// ManifestsForNamespace decrypts files only if the overlays do not render without their values.
func (a *App) ManifestsForNamespace(ctx context.Context) (*render.Manifests, error) {
	manifests, err := a.loadOverlays(ctx, a.Secrets.WithoutPrompts())
	if secrets.Unavailable(err) {
		return a.loadOverlays(ctx, a.Secrets.Reader)
	}
	return manifests, err
}

// loadOverlays leaves out `charts` and the commands of `vars`, which take long and do not decide the namespace.
func (a *App) loadOverlays(ctx context.Context, reader secrets.Reader) (*render.Manifests, error) {
	target := a.OfflineTarget()
	target.SkipCharts, target.Secrets, target.Shell = true, reader, nil
	return a.Project.LoadManifests(ctx, target)
}
