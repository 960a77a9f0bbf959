package target

import (
	"context"
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project/sops"
)

// MaskProject is MaskLocalSecrets for a command that has not rendered the manifests yet. It renders
// them if it can, to learn which values are only names: a value that is masked once stays masked.
func (a *App) MaskProject(ctx context.Context) {
	var objects []*manifest.Object
	if manifests, err := a.loadOverlays(sops.Skip(sops.Preview(ctx))); err == nil {
		objects, _ = manifests.Objects(ctx, nil) // the deploy reports their errors
	}
	a.MaskSecrets(objects)
	a.MaskLocalSecrets(ctx, objects)
}

// MaskLocalSecrets keeps the values that this machine holds out of what hooks, builds and pods print.
// It decrypts nothing and runs no command, but knows the results of those that have run.
func (a *App) MaskLocalSecrets(ctx context.Context, objects []*manifest.Object) {
	values := append(sops.Values(ctx), a.Options.SecretCommands.values()...)
	for name := range a.Config.Secrets {
		found, err := a.SecretValues(sops.Skip(ctx), name, false)
		if missing := (*config.MissingKeysError)(nil); errors.As(err, &missing) {
			found = missing.Found
		}
		values = slices.AppendSeq(values, maps.Values(found))
	}
	for _, image := range a.Config.Images {
		for _, secret := range image.Secrets {
			values = append(values, os.Getenv(secret.Env))
		}
	}
	a.mask(values, objects)
}

// MaskSecrets does the same for the values of the Secrets among the objects.
func (a *App) MaskSecrets(objects []*manifest.Object) {
	var values []string
	for _, object := range objects {
		values = append(values, manifest.SecretValues(object)...)
	}
	a.mask(values, objects)
}

// MaskForeignSecrets does the same for the Secrets that the workloads read and somebody else makes.
func (s *Session) MaskForeignSecrets(ctx context.Context, facts plan.Facts) {
	ours := manifest.SetOf(slices.Concat(facts.Manifests, facts.Secrets))
	uses := map[manifest.Ref][]manifest.ConfigUse{}
	for _, object := range facts.Manifests {
		if template := manifest.Template(object); template != nil {
			for _, use := range manifest.ConfigUses(&template.Spec) {
				if ref := manifest.SecretRef(object.GetNamespace(), *use.Name); use.Kind == manifest.Secret && ours[ref.Key] == nil {
					uses[ref] = append(uses[ref], use)
				}
			}
		}
	}
	if len(uses) == 0 {
		return
	}
	live, _ := s.Objects.Read(ctx, slices.Collect(maps.Keys(uses))) // what cannot be read cannot be hidden
	var values []string
	for ref, reads := range uses {
		for key, value := range manifest.Data(live[ref.Key]) {
			if slices.ContainsFunc(reads, func(use manifest.ConfigUse) bool { return use.Reads(key) }) {
				values = append(values, value)
			}
		}
	}
	s.App.mask(values, facts.Manifests)
}

func (a *App) mask(values []string, objects []*manifest.Object) {
	a.Console.Mask(a.withoutNames(values, objects)...)
}

// withoutNames leaves out a value that is no secret, as with DB_USER=shop: one that is part of a name.
// Hiding it would give it away, and garble the output.
func (a *App) withoutNames(values []string, objects []*manifest.Object) []string {
	public := append(slices.Collect(maps.Keys(a.Config.Images)), a.Config.Name, a.Config.Environment)
	for _, object := range objects {
		owner, _ := manifest.OwnerOf(object.GetLabels())
		public = append(public, object.GetName(), object.GetNamespace(), owner.App, owner.Environment)
		for _, use := range manifest.Images(object) {
			if named, err := reference.ParseNormalizedNamed(use.Ref); err == nil {
				public = append(public, reference.FamiliarName(named))
			}
		}
	}
	settings := a.settings()
	return slices.DeleteFunc(values, func(value string) bool {
		return slices.Contains(settings, value) || slices.ContainsFunc(public, func(name string) bool { return strings.Contains(name, value) })
	})
}

var credentialName = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|credential|auth|private|salt`)

// settings are the values that deploy.yaml spells out, as with HOST: postgres. One that came from
// ${NAME} is not among them, nor one whose key says that it should not have been written there.
func (a *App) settings() (values []string) {
	text := sync.OnceValue(func() string {
		data, _ := os.ReadFile(a.Config.File) // without it, all is masked
		return string(data)
	})
	for _, secret := range a.Config.Secrets {
		for name, key := range secret.Keys {
			if key.Value != "" && !credentialName.MatchString(name) && strings.Contains(text(), key.Value) {
				values = append(values, key.Value)
			}
		}
	}
	return values
}

// MaskResults is for results that go to standard output: a detail can quote a container's output.
func (a *App) MaskResults(results []rollout.Result) []rollout.Result {
	masked := slices.Clone(results)
	for i := range masked {
		masked[i].Detail = a.Console.Masked(masked[i].Detail)
	}
	return masked
}
