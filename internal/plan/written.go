package plan

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/readiness"
)

// Written is a ConfigMap or Secret as it was before this deploy changed the resource that it is written for.
type Written struct {
	Object *manifest.Object
	For    manifest.Ref

	before     *manifest.Object // It is that resource as it was, or nil if it is new.
	unfinished bool             // A deploy that did not succeed has changed the resource.
	restored   bool             // The object already has the data of the release that a rollback restores.
}

// rewritten lists what a workload reads, and an operator may be about to write anew.
func (p Plan) rewritten(reader Change) (found []Written) {
	if !reader.followsConfig() || len(p.Facts.Nearby.Objects) == 0 || reader.timing() == withWorkloads {
		return nil
	}
	unfinished, _ := p.sinceHealthy()
	reads := readsOf(reader.Wanted)
	for _, key := range slices.SortedFunc(maps.Keys(reads), manifest.Compare) {
		object := p.Facts.Nearby.Objects[key]
		for _, writer := range p.writersOf(object) {
			if (writer.Again || p.ChangedResources()[writer.Key]) && !manifest.SkipsWait(writer.Wanted) {
				found = append(found, Written{
					Object: object, For: manifest.RefOf(writer.Wanted), before: writer.Live, unfinished: unfinished[writer.Key],
					restored: p.Facts.Restores[reader.ID()].Sums[key.ID()] == sum(visible(manifest.Data(object), reads[key])),
				})
			}
		}
	}
	return found
}

// Settled looks in the live objects for evidence that the operator has dealt with its resource's change, or has
// nothing to write. applied is the resource as this deploy's write returned it, or nil if there was no write.
func (w Written) Settled(applied *manifest.Object, live manifest.Set) bool {
	resource, output := live[w.For.Key], live[manifest.KeyOf(w.Object)]
	switch {
	case output != nil && !maps.Equal(manifest.Data(output), manifest.Data(w.Object)):
		return true
	case resource == nil || readiness.Read(resource, resource.GetGeneration()).NotReady():
		return false
	case w.restored, w.isInput(), readiness.Idle(resource), manifest.TrustsStatus(resource), manifest.TrustsStatus(w.before):
		return true
	}
	newSpec := w.before == nil || w.before.GetGeneration() != resource.GetGeneration()
	changedNow := newSpec || readiness.Requested(resource, w.before.GetAnnotations())
	if !changedNow && !w.unfinished {
		return true
	}
	// What an unfinished deploy changed is not recorded, so any request may be new.
	if (newSpec || !readiness.Requested(resource, nil)) && readiness.Observed(resource) {
		return true
	}
	// The managers' times are whole seconds, so for this deploy's change there must also be a new version.
	wrote := func(now, before *manifest.Object, field string) bool {
		return manifest.WrittenSinceApply(now, field, resource) &&
			(!changedNow || before != nil && now.GetResourceVersion() != before.GetResourceVersion())
	}
	return wrote(resource, applied, "status") || wrote(output, w.Object, "data")
}

// isInput is true of an object that the resource names or shares its name with, but that a person or another resource
// has made. Only a kind such as SealedSecret would take that over.
func (w Written) isInput() bool {
	if strings.HasSuffix(w.For.Kind, "Secret") || owns(w.For.Key, w.Object) {
		return false
	}
	return metav1.GetControllerOf(w.Object) != nil || len(manifest.Controllers(w.Object, "data")) == 0
}

func owns(owner manifest.Key, object *manifest.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(o metav1.OwnerReference) bool {
		return o.Kind == owner.Kind && o.Name == owner.Name
	})
}
