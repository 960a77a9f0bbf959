package secrets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// App is a Reader for one run of a command on one environment of a deploy.yaml.
type App struct {
	Reader
	// ScriptVariables returns what a key's command gets in addition to shipit's own environment.
	ScriptVariables func() map[string]string

	config *config.Config
	// sources has, for each Secret of `secrets:`, the encrypted sources that it was last read from.
	sources *table[[]source]
}

// For returns the secrets of an environment. It decrypts nothing and runs no command.
func (r Reader) For(c *config.Config) App {
	r.shared, r.overlayFiles = r.memory(), &table[*sops.File]{}
	r.Remember(chartPasswords(c))
	variables := func() map[string]string { return map[string]string{"SHIPIT_APP": c.Name, "SHIPIT_ENV": c.Environment} }
	return App{Reader: r, ScriptVariables: variables, config: c, sources: &table[[]source]{}}
}

// Names are those of the Secrets of `secrets:`, sorted.
func (a App) Names() []string { return slices.Sorted(maps.Keys(a.config.Secrets)) }

// ReadAll does everything that may prompt, so that the lock need not be held for it, and masks the values.
// It refuses ciphertext in the objects.
func (a App) ReadAll(ctx context.Context, objects []*manifest.Object) error {
	defer a.MaskLocal(ctx, objects)
	a.MaskObjects(objects)
	for _, name := range a.Names() {
		if _, err := a.Pending(ctx, "", name, true); err != nil {
			return err
		}
	}
	return a.CheckCiphertext(objects)
}

// DecryptAll decrypts the files of `secrets:`, so that their values can be masked. It leaves the errors to the deploy.
func (a App) DecryptAll(ctx context.Context) {
	for _, name := range a.Names() {
		_, _ = a.Values(ctx, name, false)
	}
}

// Pending returns a Secret of `secrets:` as a deploy would write it, or nil if this machine lacks its values.
func (a App) Pending(ctx context.Context, namespace, name string, runCommands bool) (*manifest.Object, error) {
	values, err := a.Values(ctx, name, runCommands)
	if _, missing := errors.AsType[*MissingKeysError](err); missing {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("secret %s: %w", name, err)
	}
	return NewSecret(namespace, name, a.config.Secrets[name].Type, values), nil
}

// Kept is a Secret that keeps its live values, because this machine does not have them.
type Kept struct{ Name, Reason string }

func (k Kept) String() string {
	return fmt.Sprintf("secret %s: %s, so the live ones are kept", k.Name, k.Reason)
}

// Deployed is what the cluster has of an app.
type Deployed struct {
	History release.History
	Live    manifest.Set
	// Taken is what --only takes from the working tree. It is nil for a whole deploy.
	Taken map[manifest.Key]bool
	// Kubectl is the program and flags that select the cluster, for advice. The default is plain kubectl.
	Kubectl string
}

// stays reports whether --only leaves a live object as it is.
func (d Deployed) stays(key manifest.Key) bool {
	return d.Taken != nil && !d.Taken[key] && d.Live[key] != nil
}

// Make returns the Secrets of `secrets:`. One whose sources are not on this machine keeps its live values.
// With a *NotDeployedError, it returns the Secrets too.
func (a App) Make(ctx context.Context, namespace string, deployed Deployed, runCommands bool) ([]*manifest.Object, []Kept, error) {
	var secrets []*manifest.Object
	var kept []Kept
	check := newCiphertextCheck(deployed.History)
	for _, name := range a.Names() {
		key := manifest.SecretRef(namespace, name).Key
		live, secretType := deployed.Live[key], a.config.Secrets[name].Type
		values, err := a.Values(ctx, name, runCommands)
		if missing, ok := errors.AsType[*MissingKeysError](err); ok && missing.SourcesAbsent {
			if filled, ok := fillIn(missing, live); ok {
				values, err = filled, nil
				kept = append(kept, Kept{name, missing.Reason()})
				if !deployed.stays(key) {
					check.require(key, missing.locked)
				}
			} else if missing.noKey != nil {
				err = cannotKeep(missing.noKey, live, slices.Concat(missing.Keys, missing.InFile))
			}
		}
		if err == nil {
			err = checkType(secretType, live, cmp.Or(deployed.Kubectl, "kubectl"))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("secret %s: %w", name, err)
		}
		secrets = append(secrets, NewSecret(namespace, name, cmp.Or(secretType, managedType(live)), values))
	}
	return secrets, kept, check.result()
}

// NewSecret returns a Secret's manifest. It leaves out the default type.
func NewSecret(namespace, name, secretType string, values map[string]string) *manifest.Object {
	secret := manifest.NewSecret(namespace, name, values)
	if secretType != "" && secretType != "Opaque" {
		secret.Object["type"] = secretType
	}
	return secret
}

// FromLive returns the named Secrets with their live values, and the names of those that no longer exist.
func FromLive(namespace string, names []string, live manifest.Set) (secrets []*manifest.Object, missing []string) {
	for _, name := range names {
		if found := live[manifest.SecretRef(namespace, name).Key]; found != nil {
			secrets = append(secrets, NewSecret(namespace, name, managedType(found), managedData(found)))
		} else {
			missing = append(missing, name)
		}
	}
	return secrets, missing
}

// checkType refuses to replace a Secret: that would drop the keys that others have added, and new pods
// could not start meanwhile.
func checkType(wanted string, live *manifest.Object, kubectl string) error {
	if live != nil && wanted != "" && live.Object["type"] != wanted {
		return fmt.Errorf("the live Secret has the type %s, and Kubernetes cannot change that to %s\n"+
			"  set `type: %[1]s`, give the Secret another name, or delete it, which loses its live values: "+
			"%[5]s -n %[3]s delete secret %[4]s",
			live.Object["type"], wanted, live.GetNamespace(), live.GetName(), kubectl)
	}
	return nil
}

// fillIn takes the missing keys from the live Secret, if that has them all.
func fillIn(missing *MissingKeysError, live *manifest.Object) (map[string]string, bool) {
	has := manifest.Data(live)
	if len(missing.Keys) == 0 {
		return managedData(live), len(has) > 0 && len(lacking(live, missing.InFile)) == 0
	}
	values := maps.Clone(missing.found)
	for _, key := range missing.Keys {
		if has[key] == "" {
			return nil, false
		}
		values[key] = has[key]
	}
	return values, true
}

// managedType is the type that an apply must send again to leave a live Secret as it is.
func managedType(live *manifest.Object) string {
	if live == nil || !manifest.Manages(live, "type") {
		return ""
	}
	name, _ := live.Object["type"].(string)
	return name
}

// managedData is the data that an apply must send again to leave a live Secret as it is.
func managedData(live *manifest.Object) map[string]string {
	data := manifest.Data(live)
	maps.DeleteFunc(data, func(key, _ string) bool { return !manifest.Manages(live, "data", key) })
	return data
}
