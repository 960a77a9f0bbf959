package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Render previews the manifests. It needs no cluster and no builder, and runs no hook.
func Render(ctx context.Context, a *target.App, showSecrets bool) ([]*manifest.Object, error) {
	if !showSecrets {
		preview := *a
		preview.Secrets = a.Secrets.Preview().For(a.Config)
		a = &preview
	}
	tree, err := a.Project.Read(ctx, a.OfflineTarget())
	if err != nil {
		return nil, err
	}
	state, err := tree.State(ctx)
	if err != nil {
		return nil, err
	}
	refs, err := provisionalRefs(ctx, a, tree, state)
	if err != nil {
		return nil, err
	}
	objects, err := tree.Manifests.Objects(ctx, refs)
	if err != nil {
		return nil, err
	}
	if noKey := a.Secrets.FirstWithoutKey(objects); noKey != nil && showSecrets { // a placeholder must not pass for a value
		return nil, noKey
	}
	if err := a.Secrets.CheckCiphertext(objects); err != nil {
		return nil, err
	}
	a.Secrets.WarnOfLiterals(ctx)
	for _, name := range a.Secrets.Names() {
		values, err := renderedValues(ctx, a, name, showSecrets)
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", name, err)
		}
		objects = append(objects, secrets.NewSecret(a.Namespace(tree.Manifests), name, a.Config.Secrets[name].Type, values))
	}
	for i, object := range objects {
		if a.Config.Registry == "" {
			manifest.ForbidPulls(object, slices.Collect(maps.Values(refs)))
		}
		if showSecrets {
			continue
		}
		_, objects[i] = a.Secrets.HideDecrypted(objects, nil, object)
		if manifest.MayBeSecret(object) {
			objects[i] = manifest.Masked(objects[i])
		}
	}
	return objects, nil
}

// renderedValues runs commands, and fails on a missing value, only if the values are to be shown.
func renderedValues(ctx context.Context, a *target.App, name string, show bool) (map[string]string, error) {
	values, err := a.Secrets.Values(ctx, name, show)
	missing, ok := errors.AsType[*secrets.MissingKeysError](err)
	if !ok || !missing.SourcesAbsent || show {
		return values, err
	}
	secret := a.Config.Secrets[name]
	if len(missing.Keys) == 0 || slices.ContainsFunc(missing.Keys, func(key string) bool { return secret.Keys[key].Command == "" }) {
		a.Console.Warn(fmt.Sprintf("secret %s: %s", name, missing.Reason()))
	}
	values = map[string]string{}
	for _, key := range slices.Concat(secret.Names(), missing.InFile) {
		values[key] = ""
	}
	return values, nil
}

// provisionalRefs derives tags from the images' inputs, since their content is known only after a build.
func provisionalRefs(ctx context.Context, a *target.App, tree *project.Tree, state git.State) (map[string]string, error) {
	builder, err := a.NewBuilder(tree, false)
	if err != nil {
		return nil, err
	}
	defer builder.Close()
	refs := map[string]string{}
	for _, name := range tree.Images {
		if tree.Pulled[name] != "" { // only its registry knows the content, so it stays as the manifests have it
			continue
		}
		tag := state.Short()
		if in, err := builder.Inputs(ctx, name, nil); err != nil {
			a.Console.Warn(err.Error())
		} else if source, err := builder.Provenance(ctx, name, nil, state); err != nil {
			return nil, err
		} else if source.Dirty() {
			tag = plan.DirtyTag(source.Short(), in.Own.Hash)
		} else {
			tag = source.Short()
		}
		refs[name] = ship.Repository(a.Config.Registry, name) + ":" + tag
		if a.Config.Mirror {
			refs[name] = mirrorname.Repository(name, "") + ":" + tag
		}
	}
	return refs, nil
}
