package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
)

// SecretNames are the names of `secrets:`, sorted.
func (a *App) SecretNames() []string { return slices.Sorted(maps.Keys(a.Config.Secrets)) }

// ReadSecrets asks for all that may prompt before the lock is taken, and masks the values. It
// refuses ciphertext in the objects.
func (a *App) ReadSecrets(ctx context.Context, objects []*manifest.Object) error {
	defer a.MaskLocalSecrets(ctx, objects)
	a.MaskSecrets(objects)
	for _, name := range a.SecretNames() {
		_, err := a.SecretValues(ctx, name, true)
		if _, missing := errors.AsType[*config.MissingKeysError](err); err != nil && !missing {
			return fmt.Errorf("secret %s: %w", name, err)
		}
	}
	return CheckCiphertext(ctx, objects)
}

// SecretValues reads one Secret of `secrets:`. Without runCommands, a command's key has a value only if it has run before.
func (a *App) SecretValues(ctx context.Context, name string, runCommands bool) (map[string]string, error) {
	return a.Config.Secrets[name].Values(ctx, config.SecretSources{Lookup: os.LookupEnv, Run: func(command string) (string, error) {
		return a.Options.SecretCommands.output(ctx, a, command, runCommands)
	}})
}

// KeptSecret is a Secret whose values are the live ones.
type KeptSecret struct{ Name, Reason string }

func (k KeptSecret) String() string {
	return fmt.Sprintf("secret %s: %s, so the live ones are kept", k.Name, k.Reason)
}

// Secrets makes the Secrets of `secrets:`.
func (a *App) Secrets(ctx context.Context, namespace string, live manifest.Set, runCommands bool) (secrets []*manifest.Object, kept []KeptSecret, err error) {
	for _, name := range a.SecretNames() {
		found, secretType := live[manifest.SecretRef(namespace, name).Key], a.Config.Secrets[name].Type
		values, err := a.SecretValues(ctx, name, runCommands)
		if missing, ok := errors.AsType[*config.MissingKeysError](err); ok && missing.FileAbsent {
			if filled, ok := fillIn(missing, found); ok {
				values, err, kept = filled, nil, append(kept, KeptSecret{name, missing.Reason()})
			} else if missing.NoKey != nil {
				err = cannotKeep(missing.NoKey, found, slices.Concat(missing.Keys, missing.InFile))
			}
		}
		if err == nil {
			err = checkType(secretType, found)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("secret %s: %w", name, err)
		}
		secrets = append(secrets, NewSecret(namespace, name, cmp.Or(secretType, managedType(found)), values))
	}
	return secrets, kept, nil
}

// NewSecret leaves out a type that is "" or the default.
func NewSecret(namespace, name, secretType string, values map[string]string) *manifest.Object {
	secret := manifest.NewSecret(namespace, name, values)
	if secretType != "" && secretType != "Opaque" {
		secret.Object["type"] = secretType
	}
	return secret
}

// managedType is the type that must be sent again for an apply to leave a live Secret as it is.
func managedType(live *manifest.Object) string {
	if live == nil || !manifest.Manages(live, "type") {
		return ""
	}
	name, _ := live.Object["type"].(string)
	return name
}

// checkType refuses to replace a Secret: that would drop the keys of others, and new pods could not start meanwhile.
func checkType(wanted string, live *manifest.Object) error {
	if live != nil && wanted != "" && live.Object["type"] != wanted {
		return fmt.Errorf("the live one has the type %s, and Kubernetes cannot change that to %s\n"+
			"  set `type: %[1]s`, give the Secret another name, or delete it where its values are at hand: kubectl -n %[3]s delete secret %[4]s",
			live.Object["type"], wanted, live.GetNamespace(), live.GetName())
	}
	return nil
}

// WarnOfUnexpandedSecrets names the values that are taken as written, though they may be meant otherwise.
func (a *App) WarnOfUnexpandedSecrets(ctx context.Context) {
	var said []string // two Secrets may read one file
	for _, name := range a.SecretNames() {
		for _, warning := range a.Config.Secrets[name].Warnings(ctx) {
			if !slices.Contains(said, warning) {
				said = append(said, warning)
				a.Console.Warn(warning)
			}
		}
	}
}

// fillIn takes the missing keys from the live Secret, if that has them all.
func fillIn(missing *config.MissingKeysError, live *manifest.Object) (map[string]string, bool) {
	has := manifest.Data(live)
	if len(missing.Keys) == 0 {
		return managedData(live), len(has) > 0 && len(lacking(live, missing.InFile)) == 0
	}
	values := map[string]string{}
	maps.Copy(values, missing.Found)
	for _, key := range missing.Keys {
		values[key] = has[key]
		if has[key] == "" {
			return nil, false
		}
	}
	return values, true
}

// managedData is what of a live Secret must be sent again for an apply to leave it as it is.
func managedData(live *manifest.Object) map[string]string {
	data := manifest.Data(live)
	maps.DeleteFunc(data, func(key, _ string) bool { return !manifest.Manages(live, "data", key) })
	return data
}

// LiveSecrets gives the Secrets that a release's `secrets:` made, as they are now.
func (s *Session) LiveSecrets(names []string, live manifest.Set) (secrets []*manifest.Object, missing []string) {
	namespace := s.Owner.Namespace
	for _, name := range names {
		if found := live[manifest.SecretRef(namespace, name).Key]; found != nil {
			secrets = append(secrets, NewSecret(namespace, name, managedType(found), managedData(found)))
		} else {
			missing = append(missing, name)
		}
	}
	return secrets, missing
}
