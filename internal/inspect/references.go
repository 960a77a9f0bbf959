package inspect

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/target"
)

// MissingConfig is a Secret or ConfigMap, or some keys of one, without which pods cannot start.
type MissingConfig struct {
	manifest.Key
	// Keys is empty if the whole object is missing.
	Keys     []string `json:"keys,omitempty"`
	NeededBy []string `json:"neededBy"`
}

// Detail says what is missing, and for whom.
func (m MissingConfig) Detail() string {
	what := "does not exist"
	if len(m.Keys) > 0 {
		what = "has no key " + strings.Join(m.Keys, ", ")
	}
	return what + " (needed by " + strings.Join(m.NeededBy, ", ") + ")"
}

// findMissingConfig looks for what the workloads need among the known objects, and then in the cluster.
func findMissingConfig(ctx context.Context, s *target.Session, workloads []*manifest.Object, known manifest.Set) (missing []MissingConfig, unchecked []string) {
	uses := map[manifest.Key]map[string][]string{} // the keys that each workload needs of each object
	for _, o := range workloads {
		for _, use := range manifest.ConfigUses(manifest.WithoutUnmounted(&manifest.Template(o).Spec)) {
			key, user := use.Key(o.GetNamespace()), manifest.KeyOf(o).String()
			if use.Optional || key.Name == "kube-root-ca.crt" { // Kubernetes creates that ConfigMap in every namespace
				continue
			}
			if uses[key] == nil {
				uses[key] = map[string][]string{}
			}
			uses[key][user] = append(uses[key][user], use.Keys...)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(uses), manifest.Compare) {
		object := known[key]
		if object == nil {
			var err error
			if object, err = s.Objects.Get(ctx, manifest.Ref{Key: key, Version: "v1"}); err != nil {
				unchecked = append(unchecked, err.Error())
				continue
			}
		}
		m, data := MissingConfig{Key: key}, manifest.Data(object)
		for _, user := range slices.Sorted(maps.Keys(uses[key])) {
			absent := slices.DeleteFunc(uses[key][user], func(name string) bool { _, has := data[name]; return has })
			if object == nil || len(absent) > 0 {
				m.NeededBy = append(m.NeededBy, user)
			}
			if object != nil {
				m.Keys = slices.Compact(slices.Sorted(slices.Values(append(m.Keys, absent...))))
			}
		}
		if len(m.NeededBy) > 0 {
			missing = append(missing, m)
		}
	}
	return missing, unchecked
}
