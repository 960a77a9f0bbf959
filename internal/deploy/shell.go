package deploy

import (
	"context"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Shell returns the shell in which an app's hooks and tasks run.
func Shell(a *target.App, namespace, commit string) hook.Shell {
	shell := hook.Shell{Dir: a.Config.Dir, LocalVars: a.ScriptVariables(), Vars: map[string]string{
		"SHIPIT_APP":       a.Config.Name,
		"SHIPIT_ENV":       a.Config.Environment,
		"SHIPIT_NAMESPACE": namespace,
		"SHIPIT_COMMIT":    commit,
	}}
	// If the app's context cannot be read, the kubeconfig stays empty. The user's own could select another cluster.
	if cluster, err := a.Cluster(); err == nil {
		shell.Kubeconfig, _ = cluster.Kubeconfig(namespace)
	}
	return shell
}

// ShellBeforeRender is Shell for a script that may have to run before the manifests can render.
func ShellBeforeRender(ctx context.Context, a *target.App) (hook.Shell, error) {
	namespace := a.Namespace(nil)
	if a.Options.Namespace == "" && a.Config.Namespace == "" {
		manifests, _ := a.ManifestsForNamespace(ctx) // without them, the namespace is the context's
		namespace = a.Namespace(manifests)
	}
	state, err := a.Project.Repo.State(ctx)
	return Shell(a, namespace, project.CommitOf(state)), err
}

// Prepare runs the prepare hooks.
func Prepare(ctx context.Context, a *target.App) error {
	if len(a.Config.Hooks.Prepare) == 0 {
		return nil
	}
	a.DecryptAndMask(ctx)
	defer a.Secrets.ForgetFailures() // a hook may fetch the key
	shell, err := ShellBeforeRender(ctx, a)
	if err != nil {
		return err
	}
	return a.Project.Generate(ctx, func() error {
		return hook.Runner{Shell: shell, Report: a.Console}.Run(ctx, "prepare", a.Config.Hooks.Prepare)
	})
}
