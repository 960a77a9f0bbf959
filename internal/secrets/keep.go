package secrets

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// KeepLive puts the live values in place of those that this machine cannot decrypt, with a warning. It fails
// unless the live Secrets have them all. With a *NotDeployedError, it returns the objects too.
func (a App) KeepLive(objects []*manifest.Object, deployed Deployed) ([]*manifest.Object, error) {
	objects = slices.Clone(objects)
	check := newCiphertextCheck(deployed.History)
	var renames []string
	var kept []Kept
	for i, object := range objects {
		keys, sources := a.placeholdersIn(object)
		if len(keys) == 0 {
			continue
		}
		noKey := &sops.NoKeyError{Path: sources[0].path}
		live := deployed.Live[manifest.KeyOf(object)]
		if live == nil {
			live = generatedBefore(object, keys, deployed)
		}
		if live == nil || len(lacking(live, keys)) > 0 {
			return nil, fmt.Errorf("secret %s: %w", object.GetName(), cannotKeep(noKey, live, keys))
		}
		check.require(manifest.KeyOf(live), sources)
		if live.GetName() != object.GetName() {
			renames = append(renames, object.GetName(), live.GetName())
		}
		objects[i] = object.DeepCopy()
		data, _ := objects[i].Object["data"].(map[string]any) // stringData has been folded into it
		for _, key := range keys {
			data[key] = base64.StdEncoding.EncodeToString([]byte(manifest.Data(live)[key]))
		}
		kept = append(kept, Kept{live.GetName(), encryptedReason(noKey)})
	}
	if len(renames) > 0 { // a generated name has a hash in it, so no other text is replaced by mistake
		replacer := strings.NewReplacer(renames...)
		for i, object := range objects {
			objects[i] = &manifest.Object{Object: mapStrings(object.Object, replacer.Replace).(map[string]any)}
		}
	}
	if err := check.result(); err != nil {
		return objects, err
	}
	for _, secret := range kept {
		a.Warn(secret.String())
	}
	return objects, nil
}

// placeholdersIn returns the keys of a Secret whose values are placeholders, and the file of each.
func (a App) placeholdersIn(object *manifest.Object) (keys []string, sources []source) {
	if !manifest.MayBeSecret(object) {
		return nil, nil
	}
	data := manifest.Data(object)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		for _, placeholder := range sops.Placeholders.FindAllString(data[key], -1) {
			if f := a.fileWithoutKey(placeholder); f != nil {
				keys, sources = append(keys, key), append(sources, sourceOf(f, key))
			}
		}
	}
	return slices.Compact(keys), sources
}

// generatedBefore finds the current release's version of a Secret whose name has a hash of its values.
// That name is still right only if the values that are not encrypted are the same.
func generatedBefore(secret *manifest.Object, encrypted []string, deployed Deployed) *manifest.Object {
	current := deployed.History.Current()
	if current == nil {
		return nil
	}
	for _, entry := range current.Objects {
		live := deployed.Live[entry.Key]
		if !sameGenerator(secret, live) {
			continue
		}
		wanted, has := manifest.Data(secret), managedData(live)
		for _, key := range encrypted {
			wanted[key] = has[key]
		}
		if len(lacking(live, encrypted)) > 0 || maps.Equal(wanted, has) {
			return live
		}
	}
	return nil
}

var generatedName = regexp.MustCompile(`^(.*)-[245-9bcdfghkmt]{10}$`)

// sameGenerator reports whether two objects' names differ only by kustomize's hash.
func sameGenerator(a, b *manifest.Object) bool {
	if a == nil || b == nil || a.GetKind() != b.GetKind() || cmp.Or(a.GetNamespace(), b.GetNamespace()) != b.GetNamespace() {
		return false
	}
	first, second := generatedName.FindStringSubmatch(a.GetName()), generatedName.FindStringSubmatch(b.GetName())
	return first != nil && second != nil && first[1] == second[1]
}

// lacking returns those of the keys that a live Secret does not have.
func lacking(live *manifest.Object, keys []string) []string {
	has := manifest.Data(live)
	return slices.DeleteFunc(slices.Sorted(slices.Values(keys)), func(key string) bool {
		_, found := has[key]
		return found
	})
}

func cannotKeep(noKey *sops.NoKeyError, live *manifest.Object, keys []string) error {
	why := "no live Secret can stand in for it"
	if absent := lacking(live, keys); live != nil && len(absent) > 0 {
		why = "the live Secret lacks " + strings.Join(absent, ", ")
	}
	return fmt.Errorf("%s, and %s\n  %s", noKey.Cause(), why, noKey.Advice())
}

func encryptedReason(noKey *sops.NoKeyError) string {
	return "its values are encrypted and " + noKey.Cause()
}
