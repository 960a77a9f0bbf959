package rollout

import (
	"cmp"
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/readiness"
)

const (
	// firstStatusWithin is how long an operator has to say anything about a resource.
	firstStatusWithin = 5 * time.Second
	// revisedWithin is how long the operator has to take back a "ready" that may be about the earlier spec.
	revisedWithin = 3 * time.Second

	skipAnnotation = manifest.WaitAnnotation + `: "false"`
	noteSkipped    = "not waited for (" + skipAnnotation + ")"
)

// Custom is what a Target has if it is a custom resource.
type Custom struct {
	Resource schema.GroupVersionResource
	// Object is the resource as it was last read. A resource that is not watched is judged by this copy alone.
	Object *unstructured.Unstructured
	// Pending marks a resource that no successful deploy has checked since it changed. Only those are waited for.
	Pending bool
	// HasStatus is false if its CRD has neither a status subresource nor a status field.
	HasStatus bool
	// MakesConfig is true if its operator may make a Secret or ConfigMap.
	MakesConfig bool
	// Background marks a resource that is neither waited for nor reported, but that the other targets' pods may need.
	Background bool
}

// Readiness is what is known of a custom resource.
type Readiness string

// The values of Readiness.
const (
	IsReady    Readiness = "ready"
	NotReady   Readiness = "not ready"
	Suspended  Readiness = "suspended"
	Unreported Readiness = "unreported"
	Unknown    Readiness = "unknown"
)

// ResourceResult is the state of one custom resource.
type ResourceResult struct {
	manifest.Key
	Readiness Readiness `json:"readiness"`
	Healthy   bool      `json:"healthy"`
	Detail    string    `json:"detail,omitempty"`
	Skipped   bool      `json:"skipped,omitempty"`
}

// Split separates the results of workloads from those of custom resources. Neither list is nil.
func Split(results []Result) (workloads []Result, resources []ResourceResult) {
	workloads, resources = []Result{}, []ResourceResult{}
	for _, r := range results {
		if r.Group == "" {
			workloads = append(workloads, r)
			continue
		}
		key := manifest.Key{Group: r.Group, Kind: r.Kind, Namespace: r.Namespace, Name: r.Name}
		resources = append(resources, ResourceResult{key, r.Readiness, r.Healthy, r.Detail, r.Skipped})
	}
	return workloads, resources
}

func (t Target) watched() bool { return t.Custom != nil && t.Custom.Pending && t.Custom.HasStatus }

func (t Target) awaitedResource() bool { return t.watched() && !t.Skip && !t.Custom.Background }

func (t Target) background() bool { return t.Custom != nil && t.Custom.Background }

func (c *cluster) needResource(t Target) error {
	if !t.watched() {
		return nil
	}
	client, err := dynamic.NewForConfigAndClient(c.cfg, c.http)
	if err != nil {
		return err
	}
	key := cacheKey{t.Custom.Resource.GroupResource().String(), t.Namespace}
	optional := !t.awaitedResource() && (c.caches[key] == nil || c.caches[key].optional)
	if c.resources[key] == nil {
		c.resources[key] = &listByName{ResourceInterface: client.Resource(t.Custom.Resource).Namespace(t.Namespace)}
	}
	c.resources[key].names = append(c.resources[key].names, t.Name)
	addCache[*unstructured.Unstructured](c, key, c.resources[key]).optional = optional
	return nil
}

// examineResource is examine for a custom resource. Only a resource that is waited for can have a problem.
func examineResource(t Target, s *snapshot) *assessment {
	v := &assessment{target: t}
	live, listed := s.workloads[t.key()].(*unstructured.Unstructured)
	if t.awaitedResource() && (!listed || live.GetUID() != t.UID || live.GetDeletionTimestamp() != nil) {
		v.state, v.resource = failed(deleted()), readiness.Report{State: readiness.Failed}
		v.problems = []*problem{v.problem}
		return v
	}
	if live = cmp.Or(live, t.Custom.Object); live == nil {
		return v
	}
	v.resource = readiness.Read(live, cmp.Or(t.Generation, live.GetGeneration()))
	v.note = cmp.Or(v.resource.Message, string(IsReady))
	switch {
	case t.Skip && v.resource.NotReady():
		v.note = noteSkipped + "; " + v.note
	case t.Skip:
		v.note = noteSkipped
	case t.awaitedResource() && v.resource.NotReady():
		v.waiting, v.problems = v.note, []*problem{resourceProblem(t, v.resource)}
	}
	return v
}

func resourceProblem(t Target, r readiness.Report) *problem {
	describe := "kubectl describe " + t.Custom.Resource.GroupResource().String() + "/" + t.Name
	if t.Namespace != "" {
		describe += " -n " + t.Namespace
	}
	p := &problem{cause: causeResourcePending, grace: untilTimeout, reason: r.Message,
		advice: "see `" + describe + "` and its operator's log\n  if it is only slow, raise `timeout`; to deploy without waiting for it, annotate it with " + skipAnnotation}
	if r.State != readiness.Pending {
		p.cause, p.grace = causeResourceFailed, retryGrace
		p.advice = "fix the cause and deploy again; `" + describe + "` shows more\n  to deploy without waiting for it, annotate it with " + skipAnnotation
	}
	if r.State == readiness.Failed && r.Certain {
		p.grace = 0
	}
	return p
}

// awaitOperators holds the changed resources whose operators may not have reported yet. An operator
// can be one of the deploy's own workloads, so the time for a first status counts from when those are up.
func (d *detector) awaitOperators(assessments []*assessment, now time.Time) {
	if d.began.IsZero() {
		d.began = now
	}
	if slices.ContainsFunc(assessments, func(v *assessment) bool {
		return v.target.Custom == nil && v.starting() && !slices.ContainsFunc(v.problems, func(p *problem) bool { return p.cause == causeConfig })
	}) {
		d.podsStarted = now
	}
	for _, v := range assessments {
		switch r := v.resource; {
		case !v.target.awaitedResource():
		case r.State == readiness.Unreported && (now.Sub(d.podsStarted) < firstStatusWithin || v.target.Changed && now.Sub(d.began) < firstStatusWithin):
			v.waiting = "waiting for its operator to report on it"
		case r.State == readiness.Ready && !r.Certain && v.target.Changed && now.Sub(d.began) < revisedWithin:
			v.waiting = "giving its operator time to see the change"
		}
	}
}

// makesConfig reports whether a changed resource may still make a Secret or ConfigMap, and whether its status
// also says that its operator is not done.
func (v *assessment) makesConfig() (may, says bool) {
	c := v.target.Custom
	may = c != nil && c.Pending && c.MakesConfig && (v.resource.State != readiness.Ready || !v.healthy())
	return may, may && (v.resource.State == readiness.Pending || !v.healthy())
}

func (v *assessment) readiness() Readiness {
	switch r := v.resource; {
	case r.NotReady():
		return NotReady
	case !v.healthy(), v.target.Skip && r.State == readiness.Unreported && v.target.watched():
		return Unknown
	case r.State == readiness.Ready:
		return IsReady
	case r.State == readiness.Suspended:
		return Suspended
	}
	return Unreported
}

// resourceEvents lists the events of a custom resource that has failed. An error only makes the diagnosis less detailed.
func (c *cluster) resourceEvents(ctx context.Context, t Target) []string {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	list, err := c.core.Events(cmp.Or(t.Namespace, metav1.NamespaceDefault)).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(t.UID)})
	if err != nil {
		return nil
	}
	var events []event
	for i := range list.Items {
		events = append(events, event{Event: &list.Items[i]})
	}
	return describe(events)
}

// skipped is the assessment of a workload that is not waited for, and so not read.
func skipped(t Target) *assessment {
	v := &assessment{target: t, state: state{note: noteSkipped}}
	if t.Kind == kindReplicaSet || t.Kind == kindReplicationController {
		v.note += ", so its running pods are not replaced"
	}
	return v
}
