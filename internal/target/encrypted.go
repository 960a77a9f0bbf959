package target

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/project/sops"
)

// manifestsForNamespace decrypts only if the objects cannot be told without that.
func (a *App) manifestsForNamespace(ctx context.Context) (project.Manifests, error) {
	manifests, err := a.loadOverlays(sops.Skip(ctx))
	if sops.Unavailable(err) {
		return a.loadOverlays(ctx)
	}
	return manifests, err
}

// decryptForMasking is for hooks that run ahead of the render, which reports the errors.
func (a *App) decryptForMasking(ctx context.Context) {
	_, _ = a.loadOverlays(ctx)
	for name := range a.Config.Secrets {
		_, _ = a.SecretValues(ctx, name, false)
	}
}

// FirstWithoutKey names a file whose values the objects lack, or returns nil.
func FirstWithoutKey(ctx context.Context, objects []*manifest.Object) *sops.NoKeyError {
	for _, object := range objects {
		for _, value := range manifest.Data(object) {
			if err := sops.NoKeyFor(ctx, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// CheckCiphertext refuses a value that sops has encrypted and nothing will decrypt. A whole SOPS
// file, which a pod can decrypt, gets a warning.
func CheckCiphertext(ctx context.Context, objects []*manifest.Object) (err error) {
	for _, object := range objects {
		if sops.IsOperatorKind(object.GetKind()) {
			continue
		}
		check := func(text string) string {
			if !sops.HasCiphertext(text) {
				return text
			}
			if key := manifest.KeyOf(object); sops.Recognize("", []byte(text)) != nil {
				sops.Warn(ctx, fmt.Sprintf("%s holds a SOPS file, which stays encrypted", key))
			} else if err == nil {
				err = fmt.Errorf("%s has SOPS ciphertext that cannot be decrypted: its file lacks the data that sops adds\n"+
					"  use the whole encrypted file, with its sops section, as a resource, a patch, a generator's input or a values file", key)
			}
			return text
		}
		mapStrings(object.Object, check)
		for _, value := range manifest.Data(object) {
			check(value)
		}
	}
	return err
}

// mapStrings returns a copy of an object's content in which each text has been replaced.
func mapStrings(value any, replace func(string) string) any {
	switch value := value.(type) {
	case string:
		return replace(value)
	case map[string]any:
		mapped := make(map[string]any, len(value))
		for key, child := range value {
			mapped[key] = mapStrings(child, replace)
		}
		return mapped
	case []any:
		mapped := make([]any, len(value))
		for i, item := range value {
			mapped[i] = mapStrings(item, replace)
		}
		return mapped
	}
	return value
}

// KeepLiveValues puts the live values in place of those that this machine cannot decrypt, with a
// warning. It fails unless the live Secret has them all.
func KeepLiveValues(ctx context.Context, objects []*manifest.Object, history release.History, live manifest.Set) ([]*manifest.Object, error) {
	objects = slices.Clone(objects)
	var renames []string
	for i, object := range objects {
		if !manifest.MayBeSecret(object) {
			continue
		}
		var noKey *sops.NoKeyError
		var locked []string
		for key, value := range manifest.Data(object) {
			if err := sops.NoKeyFor(ctx, value); err != nil {
				noKey, locked = err, append(locked, key)
			}
		}
		if noKey == nil {
			continue
		}
		found := live[manifest.KeyOf(object)]
		if found == nil {
			found = generatedBefore(object, locked, history, live)
		}
		if found == nil || len(lacking(found, locked)) > 0 {
			return nil, fmt.Errorf("secret %s: %w", object.GetName(), cannotKeep(noKey, found, locked))
		}
		if found.GetName() != object.GetName() {
			renames = append(renames, object.GetName(), found.GetName())
		}
		objects[i] = object.DeepCopy()
		data, _ := objects[i].Object["data"].(map[string]any) // stringData has been folded into it
		for _, key := range locked {
			data[key] = base64.StdEncoding.EncodeToString([]byte(manifest.Data(found)[key]))
		}
		sops.Warn(ctx, KeptSecret{found.GetName(), "its values are encrypted and " + noKey.Cause()}.String())
	}
	if len(renames) > 0 { // with its hash, a generated name is like no other text
		replacer := strings.NewReplacer(renames...)
		for i, object := range objects {
			objects[i] = &manifest.Object{Object: mapStrings(object.Object, replacer.Replace).(map[string]any)}
		}
	}
	return objects, nil
}

var generatedName = regexp.MustCompile(`^(.*)-[245-9bcdfghkmt]{10}$`)

// generatedBefore finds the current release's version of a Secret whose name has a hash of its
// values. That name is right only if all that is known of them is the same.
func generatedBefore(secret *manifest.Object, locked []string, history release.History, live manifest.Set) *manifest.Object {
	if history.Current() == nil {
		return nil
	}
	for _, entry := range history.Current().Objects {
		found := live[entry.Key]
		if !sameGenerator(secret, found) {
			continue
		}
		wanted, has := manifest.Data(secret), managedData(found)
		for _, key := range locked {
			wanted[key] = has[key]
		}
		if len(lacking(found, locked)) > 0 || maps.Equal(wanted, has) {
			return found
		}
	}
	return nil
}

// lacking returns those of the keys that a live Secret does not have.
func lacking(live *manifest.Object, keys []string) []string {
	has := manifest.Data(live)
	return slices.DeleteFunc(slices.Sorted(slices.Values(keys)), func(key string) bool { _, ok := has[key]; return ok })
}

func cannotKeep(noKey *sops.NoKeyError, live *manifest.Object, keys []string) error {
	why := "no live Secret can stand in for it"
	if absent := lacking(live, keys); live != nil && len(absent) > 0 {
		why = "the live Secret lacks " + strings.Join(absent, ", ")
	}
	return fmt.Errorf("%s, and %s\n  %s", noKey.Cause(), why, noKey.Advice())
}
