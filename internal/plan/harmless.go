package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
)

// earlyRules decide whether a change is harmless to what is running.
type earlyRules struct {
	plan Plan
	// built are the images of this deploy; untried, those of them that the last healthy release did not have.
	built, untried []string
	// sources are the workloads that the hooks' pods are made from, and needed is what the hooks refer to.
	sources, needed map[manifest.Key]bool
	// aborted is the action that deploys since the current release recorded for each object. Their hooks failed.
	aborted map[manifest.Key]Action
	// down are the workloads that have no ready pod, and may be repaired before the hooks.
	down map[manifest.Key]bool
	// running are the workloads and pods that a failed hook must leave as they are.
	running []*manifest.Object
	appRuns bool
}

func (p Plan) earlyRules(hooks []config.Hook) earlyRules {
	j := earlyRules{plan: p, sources: map[manifest.Key]bool{}, needed: p.neededBy(hooks), aborted: p.abortedChanges(), down: map[manifest.Key]bool{}}
	healthy := p.Facts.History.HealthyBefore(p.Facts.History.Next())
	for _, image := range p.Facts.Images {
		j.built = append(j.built, image.Ref)
		if healthy == nil || !slices.ContainsFunc(healthy.Images, func(old release.Image) bool { return old.Target.Digest == image.Target.Digest }) {
			j.untried = append(j.untried, image.Ref)
		}
	}
	for _, hook := range hooks {
		for _, source := range HookSources(hook.From, p.Wanted()) {
			j.sources[manifest.KeyOf(source)] = true
		}
	}
	for _, c := range p.Changes {
		j.down[c.Key] = serves(c.Key) && c.Live != nil && !hasReadyPod(c.Live) && !j.awaitsMigration(c) &&
			(c.timing() == "" || c.timing() == beforeHooks) && (c.Action != Keep || j.aborted[c.Key] != "") && j.isRepair(c)
	}
	j.running = j.findRunning()
	j.appRuns = slices.ContainsFunc(j.running, func(o *manifest.Object) bool {
		return p.Facts.Live[manifest.KeyOf(o)] != nil || p.Facts.History.Current() != nil
	})
	return j
}

// isRepair reports whether a change to a workload with no ready pod may be what a hook needs. Any other
// change waits: it may be an upgrade, and the hook its backup or its migration.
func (j earlyRules) isRepair(c Change) bool {
	replicas, stated := manifest.Replicas(c.Live)
	switch {
	case j.aborted[c.Key] == Create, j.needed[c.Key]:
		return true
	case j.sources[c.Key], stated && replicas == 0:
		return false
	}
	return len(manifest.Editors(c.Live, c.After)) > 0 || j.plan.changedLately(c.Key)
}

// changedLately reports whether a release may have broken an object: the current one changed it, or an unhealthy one since the last healthy.
func (p Plan) changedLately(key manifest.Key) bool {
	for _, record := range slices.Backward(p.Facts.History) {
		healthy := record.Status == release.Healthy
		if healthy && record != p.Facts.History.Current() {
			break
		}
		if record.Applied && slices.ContainsFunc(record.Changes, func(c release.Change) bool { return c.Key == key && (!healthy || c.Action != string(Create)) }) {
			return true
		}
		if healthy {
			break
		}
	}
	return false
}

func (p Plan) abortedChanges() map[manifest.Key]Action {
	actions := map[manifest.Key]Action{}
	for _, record := range p.Facts.History {
		if record.Applied {
			clear(actions)
			continue
		}
		for _, change := range record.Changes {
			if actions[change.Key] != Create {
				actions[change.Key] = Action(change.Action)
			}
		}
	}
	return actions
}

// awaitsMigration reports whether an object runs the app's own code, which may depend on the hooks having run.
// An image that has been healthy before does not, and may be a database that a hook connects to.
func (j earlyRules) awaitsMigration(c Change) bool {
	return manifest.Runs(c.Wanted, j.untried) || (manifest.Runs(c.Wanted, j.built) && (j.sources[c.Key] || !j.needed[c.Key]))
}

func (j earlyRules) findRunning() []*manifest.Object {
	workloads := slices.DeleteFunc(j.plan.existing(), func(o *manifest.Object) bool { return !manifest.KeyOf(o).RunsPods() })
	exempt := func(o *manifest.Object) bool {
		key := manifest.KeyOf(o)
		return j.aborted[key] == Create || j.down[key]
	}
	exempted := slices.DeleteFunc(slices.Clone(workloads), func(o *manifest.Object) bool { return !exempt(o) })
	return slices.DeleteFunc(workloads, func(o *manifest.Object) bool {
		phase, _, _ := unstructured.NestedString(o.Object, "status", "phase")
		ended := phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed) || manifest.Finished(o) || o.GetDeletionTimestamp() != nil
		return exempt(o) || ended || o.GetLabels()[manifest.RoleLabel] != "" ||
			(manifest.KeyOf(o).Is(manifest.Pod) && slices.ContainsFunc(exempted, func(owner *manifest.Object) bool { return controls(owner, o) }))
	})
}

// controls reports whether a workload's selector matches the pods of another.
func controls(workload, other *manifest.Object) bool {
	selector, template := manifest.PodSelector(workload), manifest.Template(other)
	return workload.GetNamespace() == other.GetNamespace() && selector != nil && template != nil && selector.Matches(labels.Set(template.Labels))
}

// isNew includes what an aborted deploy made: a database that did not start must be fixed, and awaited, before the hook.
func (j earlyRules) isNew(c Change) bool { return c.Action == Create || j.aborted[c.Key] == Create }

// concerns reports whether there is anything to write or to wait for.
func (j earlyRules) concerns(c Change) bool {
	return c.Action != Keep || j.isNew(c) || j.down[c.Key] || c.timing() == beforeHooks
}

// hookMayNeed leaves out of the list of held changes those that it would be bad advice to apply early.
func (j earlyRules) hookMayNeed(c Change) bool {
	switch {
	case c.Is(manifest.ConfigMap, manifest.Secret):
		return slices.ContainsFunc(j.plan.Changes, func(reader Change) bool {
			return readsOf(reader.Wanted)[c.Key] != nil && j.hookMayNeed(reader)
		})
	case manifest.Runs(c.Wanted, j.built):
		return j.needed[c.Key] && !j.sources[c.Key]
	}
	return true
}

// reasonToHold says why a change waits for the hooks. It is empty if the change is known to be harmless.
func (j earlyRules) reasonToHold(c Change) string {
	switch {
	case c.Obstacle != nil:
		return "the cluster refuses it until other changes are applied"
	case c.timing() == beforeHooks:
		return ""
	case c.timing() != "":
		return "it is annotated with " + c.timing().annotation()
	case j.awaitsMigration(c):
		return "it runs an image that this app builds"
	case j.down[c.Key]:
		return j.workloadHarm(c)
	case !j.isNew(c) && j.repairs(c):
		return ""
	case !j.isNew(c):
		return "it changes an object that is in use"
	case j.plan.Facts.Nearby.unlisted(manifest.Pod, c.Namespace) && (c.RunsPods() || c.Is(manifest.Service, manifest.NetworkPolicy) || c.Traits().Effect == manifest.LimitsPods):
		return "you may not list the pods that it could affect"
	}
	switch c.Traits().Effect {
	case manifest.NoEffect:
		return j.harm(c)
	case manifest.LimitsPods:
		return j.firstRunning("it could keep %s from being replaced", c.Namespace, func(*manifest.Object) bool { return true })
	case manifest.RoutesTraffic:
		return "it routes traffic"
	case manifest.ActsAtOnce:
		if c.Is(manifest.Job) && !j.appRuns { // it may set up the database
			return j.workloadHarm(c)
		}
		return "it takes effect as soon as it exists"
	}
	switch {
	case c.Unchecked:
		return "its CRD has to be updated first"
	case j.appRuns && !j.needed[c.Key]:
		return "shipit does not know what this kind does to running pods, and no hook refers to it"
	}
	return j.firstRunning("%s would read what it makes", c.Namespace, func(o *manifest.Object) bool {
		return slices.ContainsFunc(optionalReads(o), func(key manifest.Key) bool { return slices.Contains(j.plan.makerOf(key), c.Key) })
	})
}

// firstRunning puts the name of the first running workload that matches into the reason. It is empty if none does.
func (j earlyRules) firstRunning(reason, namespace string, match func(*manifest.Object) bool) string {
	for _, o := range j.running {
		if (namespace == "" || o.GetNamespace() == namespace) && match(o) {
			return strings.Replace(reason, "%s", manifest.KeyOf(o).String(), 1)
		}
	}
	return ""
}

// repairs reports whether a change to an existing object concerns only what is not working.
func (j earlyRules) repairs(c Change) bool {
	switch {
	case c.Is(manifest.ConfigMap, manifest.Secret):
		sees := func(o *manifest.Object) bool {
			uses := readsOf(o)[c.Key]
			return uses != nil && differs(c.Live, c.Wanted, uses, uses)
		}
		return j.firstRunning("%s", c.Namespace, sees) == "" &&
			slices.ContainsFunc(j.plan.Changes, func(reader Change) bool { return j.down[reader.Key] && !j.isNew(reader) && sees(reader.Wanted) })
	case c.Is(manifest.Service):
		backends := j.plan.backends(c.Wanted)
		return len(backends) > 0 && len(selectorOf(c.Live)) > 0 && (!exposed(c.Wanted) || exposed(c.Live)) &&
			!slices.ContainsFunc(backends, j.awaitsMigration) && j.plan.reachesNothing(c)
	}
	return false
}

// harm looks at a new object of a kind that by itself does nothing to running pods.
func (j earlyRules) harm(c Change) string {
	switch {
	case c.RunsPods():
		return j.workloadHarm(c)
	case c.Is(manifest.ConfigMap, manifest.Secret):
		return j.firstRunning("%s reads it if it exists", c.Namespace, func(o *manifest.Object) bool { return slices.Contains(optionalReads(o), c.Key) })
	case c.Is(manifest.Service):
		return j.serviceHarm(c)
	case c.Is(manifest.EndpointSlice, manifest.Endpoints):
		name := c.Name
		if c.Is(manifest.EndpointSlice) {
			name = c.Wanted.GetLabels()[discoveryv1.LabelServiceName]
		}
		if service, ok := j.plan.find(serviceKey(c.Namespace, name)); !ok || !j.isNew(service) {
			return "it changes where service/" + name + " sends traffic"
		}
	case c.Is(manifest.NetworkPolicy):
		policy, err := manifest.As[networkingv1.NetworkPolicy](c.Wanted)
		return j.firstRunning("it selects the pods of %s", c.Namespace, func(o *manifest.Object) bool { return err != nil || matches(&policy.Spec.PodSelector, o) })
	case c.Is(manifest.StorageClass, manifest.PriorityClass):
		global, _, _ := unstructured.NestedBool(c.Wanted.Object, "globalDefault")
		annotations := c.Wanted.GetAnnotations()
		isDefault := global || annotations["storageclass.kubernetes.io/is-default-class"] == "true" || annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
		if isDefault && j.appRuns && !slices.ContainsFunc(j.plan.Changes, func(user Change) bool { return j.isNew(user) && j.needed[user.Key] && usesClass(user, c.Key) }) {
			return "it becomes the cluster's default"
		}
	}
	return ""
}

// usesClass reports whether a claim or workload asks for a default class, by its name or by naming none.
func usesClass(user Change, class manifest.Key) bool {
	field := ".priorityClassName"
	if class.Is(manifest.StorageClass) {
		field = ".storageClassName"
	}
	named := false
	for path, name := range specStrings(user.Wanted) {
		if strings.HasSuffix(path, field) {
			named = true
			if name == class.Name {
				return true
			}
		}
	}
	_, hasClaims, _ := unstructured.NestedFieldNoCopy(user.Wanted.Object, "spec", "volumeClaimTemplates")
	return !named && class.Is(manifest.StorageClass) && (hasClaims || user.Is(manifest.Claim))
}

func (j earlyRules) serviceHarm(c Change) string {
	switch {
	case len(j.plan.addressHolders(c)) > 0:
		return "another Service still has its node port or cluster IP"
	case j.needed[c.Key] && !exposed(c.Wanted): // only a name, which no running pod depends on
		return ""
	case exposed(c.Wanted) && len(selectorOf(c.Wanted)) == 0 && j.appRuns:
		return "it takes traffic from outside the cluster"
	}
	return j.firstRunning("it selects the pods of %s", c.Namespace, func(o *manifest.Object) bool { return selects(c.Wanted, o) })
}

func (j earlyRules) workloadHarm(c Change) string {
	template := manifest.Template(c.Wanted)
	if template == nil {
		return ""
	}
	for _, service := range j.plan.existing() {
		key := manifest.KeyOf(service)
		if key.Is(manifest.Service) && selects(service, c.Wanted) && (c.Live == nil || !selects(service, c.Live)) &&
			slices.ContainsFunc(j.running, func(o *manifest.Object) bool { return selects(service, o) }) {
			return "it would get the traffic of " + key.String()
		}
	}
	if j.down[c.Key] { // it has shared with the others already
		return ""
	}
	// A Service that selects both new and running pods can do so only by a label that they share.
	if j.plan.Facts.Nearby.unlisted(manifest.Service, c.Namespace) {
		if reason := j.firstRunning("it shares a label with %s, and you may not list the Services that could select both", c.Namespace, func(o *manifest.Object) bool {
			theirs := manifest.Template(o)
			return theirs != nil && slices.ContainsFunc(slices.Collect(maps.Keys(template.Labels)), func(name string) bool { return theirs.Labels[name] == template.Labels[name] })
		}); reason != "" {
			return reason
		}
	}
	if template.Spec.PriorityClassName != "" && j.appRuns && !j.needed[c.Key] {
		return "its priority could evict running pods"
	}
	return cmp.Or(
		j.firstRunning("it needs a host port of %s", "", func(o *manifest.Object) bool { return shareHostPort(c.Wanted, o) }),
		j.firstRunning("it mounts a volume of %s", c.Namespace, func(o *manifest.Object) bool {
			theirs := manifest.Template(o)
			return theirs != nil && overlap(claimsOf(&template.Spec), claimsOf(&theirs.Spec))
		}),
		j.firstRunning("its pods could keep those of %s from being scheduled", c.Namespace, func(o *manifest.Object) bool {
			return repels(c.Wanted, o) || repels(o, c.Wanted)
		}),
		j.firstRunning("its pods would count as those of %s", c.Namespace, func(o *manifest.Object) bool {
			return !manifest.KeyOf(o).Is(manifest.Pod, manifest.CronJob) && controls(o, c.Wanted)
		}),
	)
}

// repels reports whether a workload has a required anti-affinity to the pods of another.
func repels(workload, other *manifest.Object) bool {
	template := manifest.Template(workload)
	if template == nil || template.Spec.Affinity == nil || template.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(template.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		return matches(term.LabelSelector, other)
	})
}

// matches is true of a selector that cannot be read.
func matches(selector *metav1.LabelSelector, workload *manifest.Object) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	template := manifest.Template(workload)
	return err != nil || (template != nil && parsed.Matches(labels.Set(template.Labels)))
}

// optionalReads are the ConfigMaps and Secrets that a workload reads if they exist, and runs without.
func optionalReads(workload *manifest.Object) []manifest.Key {
	reads := readsOf(workload)
	maps.DeleteFunc(reads, func(_ manifest.Key, uses []manifest.ConfigUse) bool {
		return slices.ContainsFunc(uses, func(use manifest.ConfigUse) bool { return !use.Optional })
	})
	return slices.Collect(maps.Keys(reads))
}
