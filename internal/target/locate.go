package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/render"
)

// As is the app in the same namespace and with the same settings, under another name or environment.
func (s *Session) As(owner manifest.Owner) *Session {
	if owner == s.Owner {
		return s
	}
	other := s.App.clone()
	other.Config.Name, other.Config.Environment, other.Config.Formerly, other.Config.IsDefault = owner.App, owner.Environment, "", false
	return other.newSession(s.Cluster, owner)
}

// Locate finds the app's records. Until `up` has moved them, those of a renamed app have its former name, and those of
// the default environment have no environment.
func (a *App) Locate(ctx context.Context) (*Session, error) {
	s, err := a.locateNamed(ctx)
	if err != nil {
		return nil, err
	}
	earlier := s.Owner.Earlier(a.Config.Formerly, a.Config.IsDefault && a.Options.Environment == "")
	if len(earlier) == 0 {
		return s, nil
	}
	if history, err := s.Records.History(ctx); err != nil || len(history) > 0 {
		return s, nil //nolint:nilerr // the command's own read reports it
	}
	for _, owner := range earlier {
		other := s.As(owner)
		if history, _ := other.Records.History(ctx); len(history) == 0 {
			continue
		}
		if owner.App == s.Owner.App {
			a.Console.Note(fmt.Sprintf("%s is not deployed as %s yet, so this is the one with no environment", s.Owner.App, s.Owner.Environment))
		} else {
			a.Console.Note(fmt.Sprintf("%s is still deployed as %s, until `up` renames it", s.Owner.App, owner.App))
		}
		return other, nil
	}
	return s, nil
}

// locateNamed opens a session from the records if it must, and so works with manifests that do not render.
func (a *App) locateNamed(ctx context.Context) (*Session, error) {
	owner := manifest.Owner{App: a.Config.Name, Environment: a.Config.Environment, Namespace: cmp.Or(a.Options.Namespace, a.Config.Namespace)}
	var renderErr error
	if a.Project.File != nil {
		owner.Namespace = cmp.Or(owner.Namespace, render.StatedNamespace(a.Config))
		if owner.Namespace != "" {
			return a.sessionOf(owner)
		}
		manifests, err := a.ManifestsForNamespace(ctx)
		renderErr = err
		if err == nil {
			return a.Session(manifests)
		}
	}
	owner, err := a.search(ctx, owner)
	if err != nil {
		return nil, errors.Join(renderErr, err)
	}
	return a.sessionOf(owner)
}

// search completes an owner from the records that the cluster has.
func (a *App) search(ctx context.Context, known manifest.Owner) (manifest.Owner, error) {
	cluster, err := a.Cluster()
	if err != nil {
		return known, err
	}
	owners, err := release.Owners(ctx, cluster.Core, known.Namespace, "")
	if apierrors.IsForbidden(err) && known.Namespace == "" {
		owners, err = release.Owners(ctx, cluster.Core, cluster.Namespace, "")
	}
	if err != nil {
		return known, err
	}
	wanted, others := known.App, ""
	if known.Environment != "" {
		wanted += " in the environment " + known.Environment
	}
	if len(owners) > 0 {
		others = "\n  it has:\n  " + strings.Join(flagsOf(owners), "\n  ")
	}
	owners = slices.DeleteFunc(owners, func(o manifest.Owner) bool {
		anyEnvironment := known.Environment == "" && a.Project.File == nil
		return (known.App != "" && o.App != known.App) || (!anyEnvironment && o.Environment != known.Environment)
	})
	narrow := func(keep func(manifest.Owner) bool) {
		if some := slices.DeleteFunc(slices.Clone(owners), func(o manifest.Owner) bool { return !keep(o) }); len(some) > 0 {
			owners = some
		}
	}
	if known.App != "" {
		narrow(func(o manifest.Owner) bool { return o.Environment == known.Environment })
	}
	choices := flagsOf(owners)
	switch {
	case len(owners) == 1 && (known.App != "" || known.Namespace != ""):
		return owners[0], nil
	case len(owners) == 0 && known.App != "" && known.Namespace != "": // its volumes may have outlived its records
		return known, nil
	case len(owners) == 0 && a.Project.File != nil:
		return known, errors.New("so the app's namespace is unknown: name it with -n")
	case len(owners) == 0 && known.App != "":
		return known, Usage(fmt.Errorf("context %s has no release of an app called %s%s", cluster.Context, wanted, others))
	case len(owners) > 0 && known.App != "":
		return known, Usage(fmt.Errorf("%s is deployed more than once; name one:\n  %s", known.App, strings.Join(choices, "\n  ")))
	case len(owners) == 0:
		return known, Usage(fmt.Errorf("there is no deploy.yaml here, and context %s has no such releases", cluster.Context))
	}
	return known, Usage(fmt.Errorf("there is no deploy.yaml to say which app is meant; name one:\n  %s", strings.Join(choices, "\n  ")))
}

// flagsOf gives the flags that select each owner.
func flagsOf(owners []manifest.Owner) (flags []string) {
	for _, o := range owners {
		flags = append(flags, strings.TrimSuffix(fmt.Sprintf("--app %s -n %s -e %s", o.App, o.Namespace, o.Environment), " -e "))
	}
	return flags
}
