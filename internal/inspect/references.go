package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/secrets"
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
		for _, use := range manifest.ConfigUses(&manifest.Template(o).Spec) {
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

// checkReferences finds the Secrets and ConfigMaps that pods need, and that neither the working tree nor the cluster
// has.
func (d *doctor) checkReferences(ctx context.Context) {
	if d.session == nil || d.tree == nil {
		return
	}
	objects, err := d.session.Objects.Normalize(ctx, d.draft)
	if err != nil {
		return // checkPermissions has reported it
	}
	home := d.session.Owner.Namespace
	live, _ := d.session.ReadLive(ctx, nil, nil, d.app.Secrets.Names()) // checkSecrets has reported the errors of both
	made, _, secretsErr := d.app.Secrets.Make(ctx, home, secrets.Deployed{Live: live}, false)
	// An object that is declared empty is left for a controller to fill in.
	declared := manifest.SetOf(slices.Concat(objects, made))
	known := maps.Clone(declared)
	maps.DeleteFunc(known, func(_ manifest.Key, o *manifest.Object) bool { return len(manifest.Data(o)) == 0 })
	workloads := slices.DeleteFunc(slices.Clone(plan.Ordinary(objects)), func(o *manifest.Object) bool { return manifest.Template(o) == nil })
	missing, unchecked := findMissingConfig(ctx, d.session, workloads, known)
	missing = slices.DeleteFunc(missing, func(m MissingConfig) bool {
		reported := secretsErr != nil && m.Is(manifest.Secret) && m.Namespace == home && slices.Contains(d.app.Secrets.Names(), m.Name)
		return reported || len(m.Keys) == 0 && (declared[m.Key] != nil || plan.HasMaker(m.Key, objects))
	})
	mayBeMade := len(d.app.Config.Hooks.Pre) > 0 || slices.ContainsFunc(objects, func(o *manifest.Object) bool {
		key := manifest.KeyOf(o)
		return plan.MayMakeConfig(key) || key.Is(manifest.Job, manifest.Ingress)
	})
	for _, m := range missing {
		f := Finding{Check: "references", Status: Failed, Detail: fmt.Sprintf("%s %s", m.Key, m.Detail()),
			Fix: "add it to the manifests or to `secrets:` in deploy.yaml, or mark the reference optional"}
		stopsUp := slices.ContainsFunc(workloads, func(o *manifest.Object) bool {
			key := manifest.KeyOf(o)
			return key.Awaited() && !manifest.SkipsWait(o) && slices.Contains(m.NeededBy, key.String())
		})
		if mayBeMade {
			f.Fix = "unless a hook, a Job or an operator makes it, " + f.Fix
		}
		if mayBeMade || !stopsUp {
			f.Status = Warned
		}
		d.add(ctx, d.unprepared(f))
	}
	for _, what := range unchecked {
		d.add(ctx, Finding{Check: "references", Status: Skipped, Detail: what})
	}
	if len(missing)+len(unchecked) == 0 && len(workloads) > 0 {
		d.add(ctx, passed("references", "each Secret and ConfigMap that the pods need is provided"))
	}
}
