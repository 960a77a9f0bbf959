package secrets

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
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// shortestSecret is the length from which the console masks a value.
const shortestSecret = 4

// MaskLocal keeps the values that this machine holds out of what hooks, builds and pods print.
func (a App) MaskLocal(ctx context.Context, objects []*manifest.Object) {
	a.mask(a.LocalValues(ctx, objects), objects)
}

// LocalValues lists the secret values that this machine holds. It decrypts nothing and runs no command, but
// includes the results of those that have run. The objects tell which values are only names.
func (a App) LocalValues(ctx context.Context, objects []*manifest.Object) []string {
	values := slices.AppendSeq(a.shared.plain.keys(), maps.Values(a.shared.outputs.all()))
	quiet := App{Reader: a.WithoutPrompts(), config: a.config}
	for name := range a.config.Secrets {
		found, err := quiet.Values(ctx, name, false)
		if missing, ok := errors.AsType[*MissingKeysError](err); ok {
			found = missing.found
		}
		values = slices.AppendSeq(values, maps.Values(found))
	}
	for _, image := range a.config.Images {
		for _, secret := range image.Secrets {
			values = append(values, os.Getenv(secret.Env))
		}
	}
	return a.withoutNames(values, objects)
}

// MaskObjects masks the values of the Secrets among the objects.
func (a App) MaskObjects(objects []*manifest.Object) {
	a.mask(secretValues(objects), objects)
}

// MaskDeployed masks what can be known with no key and no deploy.yaml: the values of the Secrets among the
// manifests and the live objects, and the decrypted values that the releases have put into other objects.
func (a App) MaskDeployed(manifests []*manifest.Object, deployed Deployed) {
	a.rememberReleases(deployed.History)
	objects := slices.AppendSeq(slices.Clone(manifests), maps.Values(deployed.Live))
	a.mask(append(a.shared.plain.keys(), secretValues(objects)...), objects)
}

func (a App) rememberReleases(history release.History) {
	for _, record := range history {
		a.Remember(record.Encrypted.Values)
	}
}

// ObjectReader reads those of some objects that exist.
type ObjectReader interface {
	Read(ctx context.Context, refs []manifest.Ref) (manifest.Set, error)
}

// MaskRelease is the one definition of a release's secret values, for every command that goes by the records.
func (a App) MaskRelease(ctx context.Context, cluster ObjectReader, r Release) {
	a.MaskDeployed(r.Manifests, r.Deployed)
	a.MaskLocal(ctx, r.Manifests)
	a.MaskForeign(ctx, cluster, slices.Concat(r.Manifests, r.Secrets))
}

// ReadRelease reads those of a recorded release's Secrets that the user may read, in order to mask them.
func ReadRelease(ctx context.Context, cluster ObjectReader, namespace string, record *release.Record) (r Release) {
	refs := slices.DeleteFunc(record.Inventory(), func(ref manifest.Ref) bool { return !ref.Is(manifest.Secret) })
	for _, name := range record.Secrets {
		refs = append(refs, manifest.SecretRef(namespace, name))
	}
	r.Live = readEach(ctx, cluster, refs)
	r.Secrets, _ = FromLive(namespace, record.Secrets, r.Live)
	return r
}

// MaskForeign masks the keys that the workloads among the objects read from Secrets that are not among them.
func (a App) MaskForeign(ctx context.Context, cluster ObjectReader, objects []*manifest.Object) {
	ours := manifest.SetOf(objects)
	uses := map[manifest.Ref][]manifest.ConfigUse{}
	for _, object := range objects {
		template := manifest.Template(object)
		if template == nil {
			continue
		}
		for _, use := range manifest.ConfigUses(&template.Spec) {
			ref := manifest.SecretRef(object.GetNamespace(), *use.Name)
			if use.Kind == manifest.Secret && ours[ref.Key] == nil {
				uses[ref] = append(uses[ref], use)
			}
		}
	}
	live := readEach(ctx, cluster, slices.Collect(maps.Keys(uses)))
	var values []string
	for ref, reads := range uses {
		for key, value := range manifest.Data(live[ref.Key]) {
			if slices.ContainsFunc(reads, func(use manifest.ConfigUse) bool { return use.Reads(key) }) {
				values = append(values, value)
			}
		}
	}
	a.mask(values, objects)
}

// readEach reads Secrets in order to mask them. One that the user may not read does not keep the others from being read.
func readEach(ctx context.Context, cluster ObjectReader, refs []manifest.Ref) manifest.Set {
	found := make([]manifest.Set, len(refs))
	var reading sync.WaitGroup
	for i, ref := range refs {
		reading.Go(func() { found[i], _ = cluster.Read(ctx, []manifest.Ref{ref}) })
	}
	reading.Wait()
	live := manifest.Set{}
	for _, one := range found {
		maps.Copy(live, one)
	}
	return live
}

func secretValues(objects []*manifest.Object) (values []string) {
	for _, object := range objects {
		values = append(values, manifest.SecretValues(object)...)
	}
	return values
}

// mask has the console mask the values and the passwords in them, other than those that the objects show to be names.
func (a App) mask(values []string, objects []*manifest.Object) {
	a.shared.console.Mask(a.withoutNames(slices.Concat(values, credentialsInside(values)), objects)...)
}

// withoutNames leaves out a value that is part of a name, as with DB_USER=shop, and so is no secret.
// Masking it would garble the output, and give the value away.
func (a App) withoutNames(values []string, objects []*manifest.Object) []string {
	if len(values) == 0 {
		return nil
	}
	public := append(slices.Collect(maps.Keys(a.config.Images)), a.config.Name, a.config.Environment)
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
		inName := func(name string) bool { return strings.Contains(name, value) }
		return slices.Contains(settings, value) || slices.ContainsFunc(public, inName)
	})
}

var credentialName = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|credential|auth|private|salt`)

// settings are the fixed values that deploy.yaml spells out, as with HOST: postgres. A value that came from
// ${NAME} is not among them, nor is one whose key is named like a credential.
func (a App) settings() (values []string) {
	for _, secret := range a.config.Secrets {
		for name, key := range secret.Keys {
			if key.Value != "" && !credentialName.MatchString(name) && isSpelledOut(a.config, key.Value) {
				values = append(values, key.Value)
			}
		}
	}
	return values
}

// chartPasswords lists the values of the charts' `set` that come from ${NAME} and are named like a credential.
func chartPasswords(c *config.Config) (values []string) {
	for _, chart := range c.Charts {
		for _, set := range chart.Set {
			if credentialSetting.MatchString("."+set.Path+"=x") && isDistinctive(set.Value) && !isSpelledOut(c, set.Value) {
				values = append(values, set.Value)
			}
		}
	}
	return values
}

// isSpelledOut reports whether a value stands in deploy.yaml, and so did not come from ${NAME}.
func isSpelledOut(c *config.Config, value string) bool {
	text, _ := textfile.Read(c.File, textfile.MaxSize) // if it cannot be read, every value is masked
	return strings.Contains(text, value)
}
