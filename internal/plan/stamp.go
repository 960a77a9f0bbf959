package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// configOf returns a workload's stamp, and the hashes of the ConfigMaps and Secrets that it reads. The stamp is an
// annotation of the pod template, and a new one rolls the workload when that data changes under the same name.
// It names a release, since a hash could reveal a Secret. A workload has no stamp until its data first changes,
// so that taking it over does not roll it.
//
// The stamp is recorded before anything is applied. If a deploy is killed after it has written the ConfigMap,
// the next one still rolls the workload.
//
// operatorSums are the hashes of the data that operators write for the workload, as far as that has been read.
func (p Plan) configOf(c Change, wanted manifest.Set, operatorSums map[string]string) release.Config {
	if !c.followsConfig() {
		return release.Config{}
	}
	reads := readsOf(c.Wanted)
	config := release.Config{Sums: map[string]string{}}
	maps.Copy(config.Sums, operatorSums)
	for key, uses := range reads {
		if wanted[key] != nil {
			config.Sums[key.ID()] = sum(visible(manifest.Data(wanted[key]), uses))
		}
	}
	liveStamp := manifest.TemplateAnnotation(c.Live, manifest.ConfigAnnotation)
	previous := release.Config{Stamp: liveStamp}
	if current := p.Facts.History.Current(); current != nil {
		if recorded, ok := current.Configs[c.ID()]; ok {
			previous = recorded
		}
	}
	config.Stamp = previous.Stamp

	drifted, edited := false, false
	liveReads := readsOf(c.Live)
	for key, uses := range reads {
		if config.Sums[key.ID()] == "" {
			continue
		}
		// Only data that the running pods read counts: a new reference changes the template in any case.
		if liveUses := liveReads[key]; liveUses != nil && wanted[key] != nil {
			drifted = drifted || differs(p.Facts.Live[key], wanted[key], uses, liveUses)
		}
		was, known := previous.Sums[key.ID()]
		edited = edited || (known && was != config.Sums[key.ID()] && (c.Live == nil || sameKeys(uses, liveReads[key])))
	}
	if drifted || edited {
		config.Stamp = p.nextStamp(c.ID(), config.Sums, liveStamp, previous.Stamp)
	}
	return config
}

// followsConfig reports whether the object gets new pods when data that it reads changes.
func (c Change) followsConfig() bool { return c.rollsPods() || c.Is(manifest.Job, manifest.Pod) }

// nextStamp chooses a stamp that is not in use. If a healthy release had the same data, its stamp is used again,
// so that a rollback restores the old template exactly, and pods that still run it are left alone.
func (p Plan) nextStamp(id string, sums map[string]string, inUse ...string) string {
	earlier := p.Facts.History.Newest(func(r *release.Record) bool {
		config, ok := r.Configs[id]
		return ok && r.Status == release.Healthy && maps.Equal(config.Sums, sums)
	})
	if earlier != nil && !slices.Contains(inUse, earlier.Configs[id].Stamp) {
		return earlier.Configs[id].Stamp
	}
	stamp := fmt.Sprintf("release %d", p.Facts.History.Next())
	for slices.Contains(inUse, stamp) { // Release numbers start again at 1 if the records were deleted.
		stamp += "+"
	}
	return stamp
}

// readsOf lists the ConfigMaps and Secrets that a workload reads, each with the ways in which it does.
func readsOf(workload *manifest.Object) map[manifest.Key][]manifest.ConfigUse {
	reads := map[manifest.Key][]manifest.ConfigUse{}
	if template := manifest.Template(workload); template != nil {
		for _, use := range manifest.ConfigUses(&template.Spec) {
			key := use.Key(workload.GetNamespace())
			reads[key] = append(reads[key], use)
		}
	}
	return reads
}

func sameKeys(a, b []manifest.ConfigUse) bool {
	return slices.EqualFunc(a, b, func(a, b manifest.ConfigUse) bool { return slices.Equal(a.Keys, b.Keys) })
}

// visible removes from data the keys that none of the uses reads.
func visible(data map[string]string, uses []manifest.ConfigUse) map[string]string {
	maps.DeleteFunc(data, func(key, _ string) bool {
		return !slices.ContainsFunc(uses, func(use manifest.ConfigUse) bool { return use.Reads(key) })
	})
	return data
}

// differs reports whether applying a ConfigMap or Secret changes a key that a workload reads both
// before and after. Keys that somebody else put there stay, so they do not count.
func differs(live, wanted *manifest.Object, uses, liveUses []manifest.ConfigUse) bool {
	before, after := manifest.Data(live), manifest.Data(manifest.WithoutPlaceholders(wanted, live))
	maps.DeleteFunc(before, func(key, _ string) bool {
		_, stated := after[key]
		return !stated && !manifest.Manages(live, "data", key) && !manifest.Manages(live, "binaryData", key)
	})
	return !maps.Equal(visible(visible(before, uses), liveUses), visible(visible(after, uses), liveUses))
}

func sum(data map[string]string) string {
	exact := make(map[string][]byte, len(data)) // JSON would alter a string that is not UTF-8.
	for key, value := range data {
		exact[key] = []byte(value)
	}
	return jsonHash(exact).Encoded()[:32]
}
