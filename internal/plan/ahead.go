package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// hookRelations are the links along which a hook reaches what it needs.
const hookRelations = needs | selectedBy | governedBy | calls

// Held is a change that waits for the pre hooks.
type Held struct {
	manifest.Key
	Reason string
}

// ahead decides what precedes one phase of pre hooks: what the hooks reach, and what is down and runs no built
// image, unless a running pod would notice it. An object that does not exist yet counts as down.
type ahead struct {
	Plan
	hooks RunHooks
	// pods stand for the hooks in the graph.
	pods []*manifest.Object
	// reached is what the hooks reach. needed adds what the workloads that go ahead of the hooks reach.
	// called is needed without the Services, policies and classes that merely apply to those pods.
	reached, needed, called map[manifest.Key]manifest.Key
	// unfinished has the changes of the deploys since the current release, which never got past their pre hooks.
	unfinished map[manifest.Key]Action
	// repaired are the live workloads that are down, and that may change before the hooks.
	repaired map[manifest.Key]bool
	// running are the workloads and pods that a failed hook must leave as they are.
	running []*node
	appRuns bool
}

// aheadOf chooses the changes that precede the hooks. held are those that do not, and that a hook may turn out to need.
func (p Plan) aheadOf(hooks RunHooks) (changes []Change, held []Held) {
	a := p.newAhead(hooks)
	candidates := p.where(a.isCandidate)
	roots := slices.Clone(a.pods)
	for _, c := range candidates {
		if c.RunsPods() && a.reasonToHold(c) == "" {
			roots = append(roots, c.Wanted)
		}
	}
	a.needed, a.called = p.graph().reach(roots, hookRelations), p.graph().reach(roots, needs|calls)
	candidates = p.where(a.isCandidate)
	reasons := map[manifest.Key]string{}
	for _, c := range candidates {
		reasons[c.Key] = a.reasonToHold(c)
	}
	for _, c := range candidates {
		switch reason := cmp.Or(reasons[c.Key], a.lacks(c, reasons)); {
		case reason == "":
			changes = append(changes, c)
		case c.Action != Keep && a.worthListing(c):
			held = append(held, Held{c.Key, reason})
		}
	}
	return changes, held
}

func (p Plan) newAhead(hooks RunHooks) ahead {
	a := ahead{Plan: p, hooks: hooks, unfinished: map[manifest.Key]Action{}, repaired: map[manifest.Key]bool{}}
	for _, h := range hooks.Helm {
		a.pods = append(a.pods, h.Wanted)
	}
	for _, h := range hooks.Own {
		a.pods = append(a.pods, h.asPod(p.Facts.Owner.Namespace, HookSources(h.From, p.Wanted())))
	}
	a.reached = p.graph().reach(a.pods, hookRelations)
	a.needed = a.reached
	for _, record := range p.Facts.History {
		for _, change := range record.Changes {
			if a.unfinished[change.Key] != Create {
				a.unfinished[change.Key] = Action(change.Action)
			}
		}
		if record.Applied {
			clear(a.unfinished)
		}
	}
	var exempt []*manifest.Object
	for _, c := range p.Changes {
		a.repaired[c.Key] = a.isDown(c) && a.awaitsHooks(c) == "" && (c.timing() == "" || c.timing() == beforeHooks)
	}
	for _, live := range p.existing() {
		switch n := p.graph().node(live); {
		case n.template == nil:
		case a.repaired[n.Key] || a.unfinished[n.Key] == Create:
			exempt = append(exempt, n.object)
		case !manifest.HasEnded(n.object) && n.object.GetLabels()[manifest.RoleLabel] == "":
			a.running = append(a.running, n)
		}
	}
	a.running = slices.DeleteFunc(a.running, func(n *node) bool {
		return n.Is(manifest.Pod) && slices.ContainsFunc(exempt, func(o *manifest.Object) bool { return controls(o, n.object) })
	})
	a.appRuns = slices.ContainsFunc(a.running, func(n *node) bool {
		return p.Facts.Live[n.Key] != nil || p.Facts.History.Current() != nil
	})
	return a
}

// asPod describes a hook of deploy.yaml to the graph: its source's pod without the labels, and its own command.
func (h ScheduledHook) asPod(namespace string, sources []*manifest.Object) *manifest.Object {
	own := corev1.Container{Command: append([]string{h.Run}, h.Command...)}
	for name, value := range h.Env {
		own.Env = append(own.Env, corev1.EnvVar{Name: name, Value: value})
	}
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}
	for _, source := range sources {
		pod.Namespace, pod.Spec = source.GetNamespace(), manifest.Template(source).Spec
	}
	pod.Spec.Containers = append(pod.Spec.Containers, own)
	return podObject(pod)
}

func podObject(pod corev1.Pod) *manifest.Object {
	pod.APIVersion, pod.Kind = "v1", manifest.Pod.Kind
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod) // An API type always converts.
	return &manifest.Object{Object: fields}
}

func has(reached map[manifest.Key]manifest.Key, key manifest.Key) bool {
	_, found := reached[key]
	return found
}

// isSource reports whether a hook of deploy.yaml is made from the workload.
func (a ahead) isSource(c Change) bool {
	return slices.ContainsFunc(a.hooks.Own, func(h ScheduledHook) bool { return manifest.LongName(h.From) == c.String() })
}

func (a ahead) runsBuiltImage(c Change) bool {
	isBuilt := func(image release.Image) bool { return image.Pulled == nil }
	return slices.ContainsFunc(UsedBy([]*manifest.Object{c.Wanted}, a.Facts.Images), isBuilt)
}

// isNew includes what an unfinished deploy created: a database that did not start is fixed and awaited before the hook.
func (a ahead) isNew(c Change) bool { return c.Action == Create || a.unfinished[c.Key] == Create }

// isDown reports whether a change is to a live workload with no ready pod. Unless a hook reaches it, one that is
// scaled to zero by hand is meant to be so, and a hook's own workload may be down for want of that hook.
func (a ahead) isDown(c Change) bool {
	if !serves(c.Key) || c.Live == nil || hasReadyPod(c.Live) || c.Action == Keep && a.unfinished[c.Key] == "" {
		return false
	}
	replicas, stated := manifest.Replicas(manifest.Started(c.Live))
	return has(a.reached, c.Key) || !a.isSource(c) && (replicas > 0 || !stated)
}

// isCandidate reports whether there is anything to write or to wait for. A chart is written for Helm, which applies
// nothing before its hooks, so its hooks get only what they reach.
func (a ahead) isCandidate(c Change) bool {
	switch {
	case c.Again:
		return false
	case c.timing() == beforeHooks:
		return true
	case len(a.hooks.Helm) > 0 && !has(a.needed, c.Key) && !c.Shared():
		return false
	}
	return c.Action != Keep || a.isNew(c) || a.repaired[c.Key]
}

// reasonToHold says why a change waits for the hooks. It is empty if the change goes ahead of them.
func (a ahead) reasonToHold(c Change) string {
	switch {
	case c.Obstacle != nil:
		return "the cluster refuses it until other changes are applied"
	case c.timing() == beforeHooks:
		return ""
	case c.timing() != "":
		return "it is annotated with " + c.timing().annotation()
	case a.repaired[c.Key]:
		return a.takesTraffic(c)
	case a.isNew(c):
		return cmp.Or(a.awaitsHooks(c), a.effectOfKind(c), a.noticedByPods(c), a.takesTraffic(c), a.competes(c))
	case a.repairsService(c) || a.repairsConfig(c):
		return ""
	}
	return cmp.Or(a.awaitsHooks(c), "it changes an object that is in use")
}

// awaitsHooks gives the reason if a workload may not become ready until the hooks have run.
func (a ahead) awaitsHooks(c Change) string {
	g, built, helm := a.graph(), a.runsBuiltImage(c), len(a.hooks.Helm) > 0
	switch {
	case a.hooks.Own.stops(c.Key) && !has(a.reached, c.Key):
		return "a hook stops it"
	case !built && !helm:
		return ""
	case built && !has(a.reached, c.Key):
		return "it runs an image that this app builds, and no hook has its address"
	}
	called, own := g.keysFrom(c.Wanted, calls), append(g.keysFrom(c.Wanted, selectedBy), c.Key)
	// A chart's app and its migration often share an image, and settings that have the app's own address.
	if a.sharesImageWithHook(c) && (built || slices.Contains(called, c.Key)) {
		return "it runs the same image as a hook"
	}
	for _, key := range called {
		if built && !slices.Contains(own, key) {
			return "it runs an image that this app builds, and connects to " + key.String() + ", which a hook may migrate"
		}
	}
	for _, key := range podRefs(c.Wanted) {
		_, wanted := a.find(key)
		exists := g.live[key] != nil || key.Is(manifest.ServiceAccount) && key.Name == "default"
		if helm && !wanted && !exists && len(g.makersOf(key)) == 0 {
			return "it needs " + key.String() + ", which a hook may make"
		}
	}
	return ""
}

func (a ahead) sharesImageWithHook(c Change) bool {
	return slices.ContainsFunc(manifest.Images(c.Wanted), func(use manifest.ImageUse) bool {
		return slices.ContainsFunc(a.pods, func(pod *manifest.Object) bool { return manifest.Runs(pod, []string{use.Ref}) })
	})
}

// lacks gives the reason if a workload could not start, because something new that it needs is held back.
func (a ahead) lacks(c Change, reasons map[manifest.Key]string) string {
	if !c.RunsPods() || c.timing() == beforeHooks {
		return ""
	}
	for _, key := range a.graph().keysFrom(c.Wanted, needs) {
		if reasons[key] != "" && a.graph().live[key] == nil && !key.Is(manifest.Service) {
			return "it needs " + key.String()
		}
	}
	return ""
}

// worthListing reports whether a failure should name a held change. It would be bad advice to apply the app's
// own code or its configuration early.
func (a ahead) worthListing(c Change) bool {
	if c.Is(manifest.ConfigMap, manifest.Secret) {
		return slices.ContainsFunc(a.Changes, func(reader Change) bool {
			return readsOf(reader.Wanted)[c.Key] != nil && a.worthListing(reader)
		})
	}
	return !a.runsBuiltImage(c) || has(a.reached, c.Key) && !a.isSource(c)
}

// repairsConfig reports whether the keys that change in a ConfigMap or Secret are read only by workloads that are down.
func (a ahead) repairsConfig(c Change) bool {
	sees := func(workload *manifest.Object) bool {
		uses := readsOf(workload)[c.Key]
		return uses != nil && differs(c.Live, c.Wanted, uses, uses)
	}
	return c.Is(manifest.ConfigMap, manifest.Secret) &&
		!slices.ContainsFunc(a.running, func(n *node) bool { return sees(n.object) }) &&
		slices.ContainsFunc(a.Changes, func(w Change) bool { return a.repaired[w.Key] && !a.isNew(w) && sees(w.Wanted) })
}

// repairsService reports whether a change is to a Service that is down, and opens it to no more callers.
func (a ahead) repairsService(c Change) bool {
	if !c.Is(manifest.Service) || len(selectorOf(c.Live)) == 0 || exposed(c.Wanted) && !exposed(c.Live) {
		return false
	}
	backends := a.backends(c.Wanted)
	return len(backends) > 0 && a.reachesNothing(c) &&
		!slices.ContainsFunc(backends, func(w Change) bool { return a.awaitsHooks(w) != "" })
}

// effectOfKind covers the new objects that act on running pods without any reference from those.
func (a ahead) effectOfKind(c Change) string {
	effect, needed := c.Traits().Effect, has(a.needed, c.Key)
	affectsPods := c.RunsPods() || c.Is(manifest.Service, manifest.NetworkPolicy) || effect == manifest.LimitsPods
	if name := serviceOfEndpoints(c.Wanted); c.Is(manifest.EndpointSlice, manifest.Endpoints) {
		if service, ours := a.find(serviceKey(c.Namespace, name)); !ours || !a.isNew(service) {
			return "it changes where service/" + name + " sends traffic"
		}
	}
	switch {
	case affectsPods && a.Facts.Nearby.unlisted(manifest.Pod, c.Namespace):
		return "you may not list the pods that it could affect"
	case effect == manifest.RoutesTraffic:
		return "it routes traffic"
	case effect == manifest.ActsAtOnce && (a.appRuns || !c.Is(manifest.Job)): // A first deploy's Job may set up the database.
		return "it takes effect as soon as it exists"
	case mayMakeObjects(c.Key) && c.Unchecked:
		return "its CRD has to be updated first"
	case !a.appRuns:
		return ""
	case mayMakeObjects(c.Key) && !needed:
		return "shipit does not know what this kind does to running pods, and no hook refers to it"
	case isDefaultClass(c.Wanted) && !needed:
		return "it becomes the cluster's default"
	case c.Is(manifest.Service) && exposed(c.Wanted) && len(selectorOf(c.Wanted)) == 0:
		return "it takes traffic from outside the cluster"
	}
	return ""
}

// noticedByPods names a running workload that has a link to a new object, and that would act differently once it exists.
func (a ahead) noticedByPods(c Change) string {
	if c.Is(manifest.Service) && has(a.called, c.Key) && !exposed(c.Wanted) {
		return "" // It only gives the pods another name inside the cluster.
	}
	g := a.graph()
	for _, n := range a.running {
		switch {
		case !slices.Contains(g.keysFrom(n.object, needs|selectedBy|governedBy), c.Key):
		case slices.Contains(g.keysFrom(n.object, selectedBy), c.Key):
			return "it selects the pods of " + n.String()
		case c.Traits().Effect == manifest.LimitsPods:
			return "it could keep " + n.String() + " from being replaced"
		default:
			for key, uses := range readsOf(n.object) {
				required := slices.ContainsFunc(uses, func(use manifest.ConfigUse) bool { return !use.Optional })
				if !required && (key == c.Key || slices.Contains(g.makersOf(key), c.Key)) {
					return n.String() + " would start to read it"
				}
			}
		}
	}
	return ""
}

// takesTraffic names a live Service that selects running pods, and that would newly select this workload's as well.
func (a ahead) takesTraffic(c Change) string {
	if !c.RunsPods() {
		return ""
	}
	for _, service := range a.existing() {
		key := manifest.KeyOf(service)
		if key.Is(manifest.Service) && selects(service, c.Wanted) && !selects(service, c.Live) &&
			slices.ContainsFunc(a.running, func(n *node) bool { return selects(service, n.object) }) {
			return "it would get the traffic of " + key.String()
		}
	}
	return ""
}

// competes names a running workload from which a new one could take a volume, a port or a place on a node.
func (a ahead) competes(c Change) string {
	ours := a.graph().node(c.Wanted).template
	if ours == nil {
		return ""
	}
	if ours.Spec.PriorityClassName != "" && a.appRuns && !has(a.reached, c.Key) {
		return "its priority could evict running pods"
	}
	claims := slices.DeleteFunc(podRefs(c.Wanted), func(key manifest.Key) bool { return !key.Is(manifest.Claim) })
	for _, n := range a.running {
		switch {
		case shareHostPort(ours, n.template):
			return "it needs a host port of " + n.String()
		case n.Namespace != c.Namespace:
		case a.Facts.Nearby.unlisted(manifest.Service, c.Namespace) && shareLabel(ours, n.template):
			return "it shares a label with " + n.String() + ", and you may not list the Services that could select both"
		case overlap(claims, a.graph().keysFrom(n.object, needs)):
			return "it mounts a volume of " + n.String()
		case repels(ours, n.template) || repels(n.template, ours):
			return "its pods could keep those of " + n.String() + " from being scheduled"
		case !n.Is(manifest.Pod, manifest.CronJob) && controls(n.object, c.Wanted):
			return "its pods would count as those of " + n.String()
		}
	}
	return ""
}

func shareLabel(a, b *corev1.PodTemplateSpec) bool {
	for name, value := range a.Labels {
		if b.Labels[name] == value {
			return true
		}
	}
	return false
}

// repels reports whether one pod has a required anti-affinity to another.
func repels(pod, other *corev1.PodTemplateSpec) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	terms := pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool { return matches(term.LabelSelector, other.Labels) })
}
