package plan

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Query is what to read from the cluster for Facts.Nearby.
type Query struct {
	Refs []manifest.Ref
	// Namespaces are those whose pods and Services are wanted.
	Namespaces []string
}

// Nearby is the answer to a Query: the objects outside the manifests that the graph has to know of.
type Nearby struct {
	Objects manifest.Set
	// Unlisted has a key with no name for each kind and namespace that the user may not list.
	Unlisted []manifest.Key
}

func (n Nearby) unlisted(kind schema.GroupKind, namespace string) bool {
	return slices.Contains(n.Unlisted, manifest.Key{Group: kind.Group, Kind: kind.Kind, Namespace: namespace})
}

// NearbyQuery says what the steps depend on besides Facts.Live. It is empty for a deploy that follows a
// healthy one, changes no Service's selector, has no new object to apply before a hook, and reads nothing from an operator.
func (p Plan) NearbyQuery() (q Query) {
	last := p.Facts.History.Last()
	failed := last != nil && last.Status != release.Healthy
	if failed { // A failed deploy prunes nothing, so what it replaced may still be serving.
		q.Refs = slices.DeleteFunc(p.leftovers(), func(ref manifest.Ref) bool {
			return p.Facts.Live[ref.Key] != nil || ref.Is(manifest.ConfigMap, manifest.Secret)
		})
	}
	q.Refs = append(q.Refs, p.OperatorRefs()...)
	hooks, anyAhead := p.HasPreHooks(), false
	for _, c := range p.Changes {
		// A generated ConfigMap or Secret is new at each edit, and the app's own workloads tell who reads it.
		isNew := c.Live == nil && !c.Is(manifest.ConfigMap, manifest.Secret) && c.Action != Keep
		mayGoAhead := hooks && (isNew || failed)
		repointed := c.Is(manifest.Service) && c.Live != nil && !maps.Equal(selectorOf(c.Live), selectorOf(c.Wanted))
		if c.Namespace != "" && !slices.Contains(q.Namespaces, c.Namespace) && (repointed || mayGoAhead) {
			q.Namespaces = append(q.Namespaces, c.Namespace)
		}
		anyAhead = anyAhead || mayGoAhead
	}
	if !anyAhead {
		return q
	}
	// An object that a pod needs and that exists already is not one that a custom resource or a hook has yet to make.
	declared := p.declared()
	for _, c := range p.Changes {
		for _, key := range podRefs(c.Wanted) {
			if ref := (manifest.Ref{Key: key, Version: "v1"}); declared[key] == nil && !slices.Contains(q.Refs, ref) {
				q.Refs = append(q.Refs, ref)
			}
		}
	}
	return q
}

// WithNearby returns the plan with the answer to its NearbyQuery, and with the graph of all that it knows.
func (p Plan) WithNearby(nearby Nearby) Plan {
	p.Facts.Nearby = nearby
	p = p.withOperatorData()
	known := p
	p.graph = sync.OnceValue(func() *graph { return newGraph(sorted(known.declared()), known.existing()) })
	return p
}

// existing is every object that is known to be in the cluster.
func (p Plan) existing() []*manifest.Object {
	all := manifest.Set{}
	maps.Copy(all, p.Facts.Nearby.Objects)
	maps.Copy(all, p.Facts.Live)
	return sorted(all)
}

// obsolete is the live objects of the app that the manifests no longer have.
func (p Plan) obsolete() []*manifest.Object {
	leftovers := p.leftovers()
	return slices.DeleteFunc(p.existing(), func(o *manifest.Object) bool {
		key := manifest.KeyOf(o)
		return !p.Facts.Owner.Owns(o) || !slices.ContainsFunc(leftovers, func(ref manifest.Ref) bool { return ref.Key == key })
	})
}

func sorted(set manifest.Set) (objects []*manifest.Object) {
	for _, key := range slices.SortedFunc(maps.Keys(set), manifest.Compare) {
		objects = append(objects, set[key])
	}
	return objects
}
