package plan

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// SecretChange names the live values that a deploy replaces in one Secret. A new key replaces none.
type SecretChange struct {
	manifest.Key
	Changed, Removed []string
}

func (c SecretChange) String() string {
	var parts []string
	if len(c.Changed) > 0 {
		parts = append(parts, "changes "+strings.Join(c.Changed, ", "))
	}
	if len(c.Removed) > 0 {
		parts = append(parts, "removes "+strings.Join(c.Removed, ", "))
	}
	return fmt.Sprintf("%s in %s", strings.Join(parts, " and "), c.Key)
}

// hashSuffix is what kustomize adds to the name of a generated Secret.
var hashSuffix = regexp.MustCompile(`-[2456789bcdfghkmt]{10}$`)

// SecretChanges compares the Secrets among some objects with the live ones.
func SecretChanges(objects []*manifest.Object, live manifest.Set) (changes []SecretChange) {
	for _, object := range Ordinary(objects) {
		key := manifest.KeyOf(object)
		if !key.Is(manifest.Secret) {
			continue
		}
		was := live[key]
		if was == nil {
			was = predecessor(key, manifest.SetOf(objects), live)
		}
		before, after := manifest.Data(was), manifest.Data(manifest.WithoutPlaceholders(object, live[key]))
		change := SecretChange{Key: key}
		for _, name := range slices.Sorted(maps.Keys(before)) {
			if value, stated := after[name]; stated && value != before[name] {
				change.Changed = append(change.Changed, name)
			} else if !stated && manifest.Manages(was, "data", name) {
				change.Removed = append(change.Removed, name)
			}
		}
		if len(change.Changed)+len(change.Removed) > 0 {
			changes = append(changes, change)
		}
	}
	return changes
}

// predecessor finds the newest live Secret whose name differs from a generated Secret's only in its hash.
func predecessor(key manifest.Key, wanted, live manifest.Set) (found *manifest.Object) {
	key.Name = hashSuffix.ReplaceAllString(key.Name, "-")
	for other, object := range live {
		dropped := wanted[other] == nil
		other.Name = hashSuffix.ReplaceAllString(other.Name, "-")
		if dropped && other == key && (found == nil || object.GetCreationTimestamp().After(found.GetCreationTimestamp().Time)) {
			found = object
		}
	}
	return found
}
