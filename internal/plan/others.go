package plan

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// ConfigEdit is a live ConfigMap or Secret whose data changes, or that goes.
type ConfigEdit struct {
	// Wanted is nil for one that goes.
	Live, Wanted *manifest.Object
}

// ConfigEdits lists what the deploy does to data that another app's workload could read.
func (p Plan) ConfigEdits() (edits []ConfigEdit) {
	whole := []manifest.ConfigUse{{}}
	for _, c := range p.Changes {
		if c.Is(manifest.ConfigMap, manifest.Secret) && c.Action == Configure && differs(c.Live, c.Wanted, whole, whole) {
			edits = append(edits, ConfigEdit{c.Live, c.Wanted})
		}
	}
	return append(edits, ConfigRemovals(p.Dropped())...)
}

// Dropped returns the app's live objects that leave the manifests with this deploy. With --only, none does.
func (p Plan) Dropped() (objects []*manifest.Object) {
	for _, ref := range Dropped(p.Facts.History, p.declared()) {
		if live := p.Facts.Live[ref.Key]; live != nil && p.Facts.Owner.Owns(live) && p.Prunes() {
			objects = append(objects, live)
		}
	}
	return objects
}

// ConfigRemovals picks the ConfigMaps and Secrets among objects that go.
func ConfigRemovals(objects []*manifest.Object) (edits []ConfigEdit) {
	for _, object := range objects {
		if manifest.KeyOf(object).Is(manifest.ConfigMap, manifest.Secret) {
			edits = append(edits, ConfigEdit{Live: object})
		}
	}
	return edits
}

// ReadBy reports whether the edit touches what a workload reads. One that a controller has made does not count: it is
// its controller that the user knows, and that replaces it.
func (e ConfigEdit) ReadBy(workload *manifest.Object) bool {
	key := manifest.KeyOf(e.Live)
	uses := readsOf(workload)[key]
	switch {
	case metav1.GetControllerOf(workload) != nil || manifest.HasEnded(workload):
		return false
	case e.Wanted == nil:
		return uses != nil || slices.Contains(podRefs(workload), key)
	}
	return uses != nil && differs(e.Live, e.Wanted, uses, uses)
}
