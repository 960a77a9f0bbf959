package project

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// KnownSecrets is what a command knows of the secret values of its own environment.
type KnownSecrets struct {
	// Masked hides the values in a text.
	Masked func(text string) string
	// Objects are the rendered manifests.
	Objects []*manifest.Object
}

// Snapshot stores the uncommitted changes of the project's repository, and returns "" if it has none.
// A changed file that holds a secret stays as it was committed, and note is told its name.
func (t *Tree) Snapshot(ctx context.Context, state git.State, known KnownSecrets, note func(string)) (string, error) {
	inRepository := func(path string) bool { return realpath.Within(t.Project.Repo.Root(), path) }
	if state.Commit != "" && !slices.ContainsFunc(state.Changed, inRepository) {
		return "", nil
	}
	declared := t.SecretFiles()
	values := sync.OnceValue(func() []string {
		objects := slices.Concat(known.Objects, t.otherObjects(ctx, state.Changed))
		values := secretValuesOf(objects)
		for _, other := range t.otherConfigs() {
			local := t.quiet.For(other.Config).LocalValues(ctx, objects)
			values = append(values, slices.DeleteFunc(local, secrets.IsPlainWord)...)
		}
		return values
	})
	var leftOut []string
	id, err := t.Project.Repo.Snapshot(ctx, state, t.Project.Own, func(path string) bool {
		real := realpath.Resolve(path)
		secret := slices.ContainsFunc(declared, func(file SecretFile) bool { return file.Path == real })
		if info, err := os.Lstat(path); !secret && err == nil && info.Mode().IsRegular() {
			secret = t.mayFeedUnknownSecrets(path) || t.holdsSecret(path, known.Masked, values())
		}
		if secret {
			leftOut = append(leftOut, t.Project.Relative(path))
		}
		return secret
	})
	if err == nil && len(leftOut) > 0 {
		note(fmt.Sprintf("the snapshot leaves out the files that may hold secrets: %s", strings.Join(leftOut, ", ")))
	}
	return id, err
}

// mayFeedUnknownSecrets reports whether a file belongs only to another environment, which does not render on this
// machine. What that environment makes of the file cannot be known.
func (t *Tree) mayFeedUnknownSecrets(path string) bool {
	unknown := func(other environment) bool {
		if other.chartsRead([]string{path}) {
			if _, err := other.withCharts(); err != nil || other.chartsErr != nil {
				return true
			}
		}
		inOverlay := func(overlay string) bool { return realpath.Within(realpath.Resolve(overlay), path) }
		return other.manifestsErr != nil && slices.ContainsFunc(other.config.Overlays, inOverlay)
	}
	isOwn := path == t.Project.Config.File || slices.Contains(t.Manifests.Files(), path)
	return !isOwn && slices.ContainsFunc(t.others(), unknown) && !sops.IsEncrypted(path)
}

// holdsSecret judges a file by its content. A file that cannot be read counts as secret.
func (t *Tree) holdsSecret(path string, masked func(string) string, values []string) bool {
	// deploy.yaml has keys such as PASSWORD, whose values only say where a secret comes from.
	isSettings := isSettingsFile(path) && path != t.Project.Config.File
	isRendered := slices.Contains(t.Manifests.Files(), path)
	found, err := searchFile(path, func(text string) bool {
		return masked(text) != text || containsPrivateKey(text) || isBareToken(text) || containsValue(text, values) ||
			isSettings && statesCredential(text) || isSettings && isRendered && feedsValue(text, values)
	})
	return found || err != nil
}

// otherObjects renders the other environments. Charts take long to render, so they are left out
// unless one of their files has changed.
func (t *Tree) otherObjects(ctx context.Context, changed []string) (all []*manifest.Object) {
	for _, other := range t.others() {
		manifests := other.manifests
		if other.chartsRead(changed) {
			if withCharts, err := other.withCharts(); err == nil {
				manifests = withCharts
			}
		}
		if manifests != nil && manifests != t.Manifests {
			objects, _ := manifests.Objects(ctx, nil) // that environment's own deploy reports the error
			all = append(all, objects...)
		}
	}
	return all
}

// secretValuesOf lists the values of the Secrets, except those that are part of an object's name.
func secretValuesOf(objects []*manifest.Object) []string {
	var values, names []string
	for _, object := range objects {
		values = append(values, manifest.SecretValues(object)...)
		names = append(names, object.GetName(), object.GetNamespace())
	}
	allNames := strings.Join(names, "\n")
	return slices.DeleteFunc(values, func(value string) bool { return strings.Contains(allNames, value) })
}

// chartsRead reports whether one of the paths is a values file of a chart, or part of a local chart.
func (e environment) chartsRead(paths []string) bool {
	for chart := range maps.Values(e.config.Charts) {
		if slices.ContainsFunc(paths, func(path string) bool {
			return slices.Contains(chart.Values, path) || chart.Path != "" && realpath.Within(chart.Path, path)
		}) {
			return true
		}
	}
	return false
}
