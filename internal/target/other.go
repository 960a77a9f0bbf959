package target

import (
	"cmp"
	"context"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/server"
	"github.com/shipit-k8s/shipit/internal/render"
)

// OtherEnvironment reads another environment of the same deploy.yaml. --context and -n apply to it
// too if deploy.yaml gives both environments the same value. It sends no request.
func (a *App) OtherEnvironment(ctx context.Context, name string) (*App, error) {
	opts := a.Options
	opts.File, opts.Environment, opts.Console = a.Config.File, name, withoutWarnings{a.Console}
	opts.Secrets = opts.Secrets.WithoutPrompts()
	other, err := OpenWithoutBuild(ctx, opts)
	if err != nil {
		return nil, err
	}
	namespace := func(c *config.Config) string { return cmp.Or(c.Namespace, render.StatedNamespace(c)) }
	if opts.Context != "" && other.Config.KubeContext != a.Config.KubeContext {
		opts.Context = ""
	}
	if server.IsRemote(other.Config.KubeContext) && other.Config.KubeContext != a.Config.KubeContext {
		opts.Kubeconfig = ""
	}
	if opts.Namespace != "" && namespace(other.Config) != namespace(a.Config) {
		opts.Namespace = ""
	}
	if opts.Context != a.Options.Context || opts.Namespace != a.Options.Namespace {
		if other, err = OpenWithoutBuild(ctx, opts); err != nil { // it needs those values after all
			return nil, err
		}
	}
	cluster, err := a.Cluster()
	if err != nil {
		return nil, err
	}
	opts.File, opts.Connections = a.Options.File, nil
	other = New(opts, other.Project)
	if wanted := opts.contextFor(other.Config); wanted == cluster.Context || wanted == a.Options.contextFor(a.Config) {
		other.cluster = a.cluster
	}
	return other, nil
}

// withoutWarnings drops what only a command for that environment should say.
type withoutWarnings struct{ Console }

func (withoutWarnings) Warn(string) {}
