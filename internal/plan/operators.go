package plan

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// An operator may write a Secret or ConfigMap for one of the app's custom resources, as for a SealedSecret. Its
// readers roll when its data changes, like those of the app's own. But the new data exists only once the
// operator has acted, so a deploy that changes the resource holds the readers back, and decides then.

// OperatorRefs lists what the workloads read and the manifests lack, if the app has a resource that may write it.
func (p Plan) OperatorRefs() (refs []manifest.Ref) {
	if !slices.ContainsFunc(p.Changes, func(c Change) bool { return MayMakeConfig(c.Key) }) {
		return nil
	}
	declared := p.declared()
	for _, c := range p.where(Change.followsConfig) {
		for _, key := range slices.SortedFunc(maps.Keys(readsOf(c.Wanted)), manifest.Compare) {
			if ref := (manifest.Ref{Key: key, Version: "v1"}); declared[key] == nil && !slices.Contains(refs, ref) {
				refs = append(refs, ref)
			}
		}
	}
	return refs
}

// writersOf lists the app's custom resources for which an operator writes a live ConfigMap or Secret: those that
// own it or name it in their spec, or else, if nothing owns it, those with the same name.
func (p Plan) writersOf(object *manifest.Object) []Change {
	if object == nil {
		return nil
	}
	key, owners := manifest.KeyOf(object), object.GetOwnerReferences()
	if _, declared := p.find(key); declared {
		return nil
	}
	return p.where(func(c Change) bool {
		if !MayMakeConfig(c.Key) || c.Namespace != "" && c.Namespace != key.Namespace {
			return false
		}
		return owns(c.Key, object) || namesSecret(c.Wanted, key.Name) || len(owners) == 0 && c.Name == key.Name
	})
}

// operatorSums hashes the data that a workload reads from those of the objects that an operator writes.
func (p Plan) operatorSums(reader Change, objects manifest.Set) map[string]string {
	sums := map[string]string{}
	if !reader.followsConfig() || len(objects) == 0 {
		return sums
	}
	for key, uses := range readsOf(reader.Wanted) {
		if len(p.writersOf(objects[key])) > 0 {
			sums[key.ID()] = sum(visible(manifest.Data(objects[key]), uses))
		}
	}
	return sums
}

// withOperatorData rolls the workloads whose data an operator has changed since the current release.
func (p Plan) withOperatorData() Plan {
	if len(p.Facts.Nearby.Objects) == 0 {
		return p
	}
	p.Changes, p.Configs = slices.Clone(p.Changes), maps.Clone(p.Configs)
	wanted := p.Wanted()
	for i, c := range p.Changes {
		if sums := p.operatorSums(c, p.Facts.Nearby.Objects); len(sums) > 0 {
			p.Configs[c.ID()] = p.configOf(c, wanted, sums)
			p.Changes[i] = c.withStamp(p.Configs[c.ID()].Stamp)
		}
	}
	return p
}

// withStamp returns the change with this stamp, or with none if it is empty. A new stamp needs a new dry run.
func (c Change) withStamp(stamp string) Change {
	if manifest.TemplateAnnotation(c.Wanted, manifest.ConfigAnnotation) == stamp {
		return c
	}
	c.Wanted, c.Action = c.Wanted.DeepCopy(), ""
	path := slices.Concat(c.Traits().Template, []string{"metadata", "annotations"})
	unstructured.RemoveNestedField(c.Wanted.Object, append(path, manifest.ConfigAnnotation)...)
	if others, _, _ := unstructured.NestedMap(c.Wanted.Object, path...); len(others) == 0 {
		unstructured.RemoveNestedField(c.Wanted.Object, path...)
	}
	manifest.SetTemplateAnnotation(c.Wanted, manifest.ConfigAnnotation, stamp)
	return c
}

// WithFirstSums adds to a release's configuration the data that operators wrote for the first time during it.
func (p Plan) WithFirstSums(configs map[string]release.Config, objects manifest.Set) map[string]release.Config {
	all := map[string]release.Config{}
	maps.Copy(all, configs)
	for _, c := range p.Changes {
		if sums := p.operatorSums(c, objects); len(sums) > 0 {
			maps.Copy(sums, all[c.ID()].Sums)
			all[c.ID()] = release.Config{Stamp: all[c.ID()].Stamp, Sums: sums}
		}
	}
	return all
}

// withReaders is the step that writes the changes: ApplyReaders if one of them reads what an operator rewrites.
func (p Plan) withReaders(apply Apply) Step {
	step := ApplyReaders{Apply: apply, plan: p}
	for _, c := range apply.Changes {
		for _, written := range p.rewritten(c) {
			if !slices.Contains(step.Written, written) {
				step.Written = append(step.Written, written)
			}
		}
	}
	if len(step.Written) == 0 {
		return apply
	}
	return step
}

// ApplyReaders writes workloads once operators have rewritten what they read. A workload whose data has
// changed gets a new stamp in the same write as its other changes, and so one revision.
type ApplyReaders struct {
	Apply
	Written []Written

	plan Plan
}

func (s ApplyReaders) String() string {
	var read []manifest.Key
	for _, written := range s.Written {
		read = append(read, manifest.KeyOf(written.Object))
	}
	return "apply " + join(keysOf(s.Changes)) + ", with a roll if the data of " + join(slices.Compact(read)) + " has changed"
}

// Run implements Step.
func (s ApplyReaders) Run(ctx context.Context, x Executor) error {
	objects, err := x.Reread(ctx, s.Written)
	if err != nil {
		return err
	}
	changes, configs := s.plan.restamped(s.Changes, objects)
	if changes, err = x.Amend(ctx, changes, configs); err != nil {
		return err
	}
	return x.Apply(ctx, changes)
}

// restamped gives a new stamp to each change whose data differs from what the plan saw.
func (p Plan) restamped(changes []Change, objects manifest.Set) ([]Change, map[string]release.Config) {
	changes, configs := slices.Clone(changes), map[string]release.Config{}
	for i, c := range changes {
		planned, sums := p.Configs[c.ID()], map[string]string{}
		maps.Copy(sums, planned.Sums)
		maps.Copy(sums, p.operatorSums(c, objects))
		if maps.Equal(sums, planned.Sums) {
			continue
		}
		stamp := p.nextStamp(c.ID(), sums, manifest.TemplateAnnotation(c.Live, manifest.ConfigAnnotation), planned.Stamp)
		configs[c.ID()] = release.Config{Stamp: stamp, Sums: sums}
		changes[i] = c.withStamp(stamp)
	}
	return changes, configs
}
