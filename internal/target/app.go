// Package target works out what a command acts on: which deploy.yaml and environment, which cluster, and which
// namespace has the app's records.
package target

import (
	"cmp"
	"strings"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// Console is the user's side of a command.
type Console interface {
	progress.Reporter
	secrets.Console
}

// Options are what every command takes. Empty fields mean the defaults.
type Options struct {
	File, Environment              string
	Kubeconfig, Context, Namespace string
	// App names the app where there is no deploy.yaml.
	App      string
	CacheDir string
	Console  Console
	// Passwords asks on the terminal. It is nil when there is none.
	Passwords *transport.Passwords
	// Secrets remembers what the command has decrypted, and what the commands of `secrets:` have printed.
	Secrets secrets.Reader
	// Connections, if set, lets one run use those of the last.
	Connections *Connections
	// Servers, if set, lets all of the command's apps share the login on a server.
	Servers *Servers
	// Dev says that `dev` deploys, whose images may lack the compiler caches that `up` would leave in them, and may
	// have a supervisor.
	Dev bool
	// Watching says that another deploy follows each save, so that a build which a save has outdated can be cancelled.
	Watching bool
}

// Command spells out a command for advice, with the flags that chose this app. Without them,
// `shipit down --volumes` would remove another environment's data.
func (o Options) Command(words string) string {
	if verb, _, _ := strings.Cut(words, " "); verb == "up" { // it needs a deploy.yaml, and so has no --app
		o.App = ""
	}
	command := "shipit " + words
	for _, flag := range [][2]string{
		{"-f", o.File}, {"--app", o.App}, {"-e", o.Environment}, {"-n", o.Namespace}, {"--context", o.Context}, {"--kubeconfig", o.Kubeconfig},
	} {
		if flag[1] != "" {
			command += " " + flag[0] + " " + kube.ShellWord(flag[1])
		}
	}
	return command
}

// UsageError is an error in how a command was called.
type UsageError struct{ error }

// Usage marks an error as the caller's.
func Usage(err error) error { return UsageError{err} }

func (e UsageError) Unwrap() error { return e.error }

// App is one environment of a deploy.yaml, with the flags of the command.
type App struct {
	Options Options
	Project *project.Project
	// Config and Console are those of Project and Options.
	Config  *config.Config
	Console Console
	Secrets secrets.App

	cluster func() (*kube.Cluster, error)
}

// New joins a project and the options that selected it.
func New(opts Options, p *project.Project) *App {
	a := &App{Options: opts, Project: p, Config: p.Config, Console: opts.Console, Secrets: opts.Secrets.For(p.Config)}
	a.Secrets.ScriptVariables = a.ScriptVariables
	a.cluster = sync.OnceValues(func() (*kube.Cluster, error) {
		return opts.Connections.cluster(opts.contextFor(p.Config), opts.connect)
	})
	return a
}

// clone returns an App with the same connection, whose options and settings can be changed.
func (a *App) clone() *App {
	b, p, c := *a, *a.Project, *a.Config
	p.Config, b.Project, b.Config = &c, &p, &c
	return &b
}

// Cluster reads the kubeconfig, once.
func (a *App) Cluster() (*kube.Cluster, error) { return a.cluster() }

// Namespace is where the records go, and the objects that name none. manifests may be nil.
func (a *App) Namespace(manifests *render.Manifests) string {
	if stated := cmp.Or(a.Options.Namespace, a.Config.Namespace); stated != "" {
		return stated
	}
	if manifests != nil && manifests.Namespace() != "" {
		return manifests.Namespace()
	}
	if cluster, err := a.Cluster(); err == nil {
		return cluster.Namespace
	}
	return "default"
}
