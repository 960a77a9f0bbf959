package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Event is a value of Helm's hook annotation.
type Event string

// The events for which hooks run.
const (
	PreInstall  Event = "pre-install"
	PostInstall Event = "post-install"
	PreUpgrade  Event = "pre-upgrade"
	PostUpgrade Event = "post-upgrade"
	PreDelete   Event = "pre-delete"
	PostDelete  Event = "post-delete"
)

var (
	deployEvents = []Event{PreInstall, PostInstall, PreUpgrade, PostUpgrade}
	deleteEvents = []Event{PreDelete, PostDelete}
	// ignoredEvents are Helm's, and have no counterpart here.
	ignoredEvents = []Event{"test", "test-success", "test-failure", "pre-rollback", "post-rollback"}
)

const (
	weightAnnotation = "helm.sh/hook-weight"
	policyAnnotation = "helm.sh/hook-delete-policy"
	// shortestTTL, in seconds, keeps a finished Job until its outcome and output have been read.
	shortestTTL = 300
)

// HelmHook is an object with Helm's hook annotation.
type HelmHook struct {
	Change
	Events []Event
	Weight int
	// The deletion policies.
	BeforeCreation, OnSuccess, OnFailure bool
	// Event is the one for which it runs. It is set only on the hooks of a step.
	Event Event

	// release is the name of its chart's release, or "" if the manifests do not tell.
	release string
	// upgrade says that this release is installed already.
	upgrade bool
	// unknown is set if one of its events is not Helm's. Then it never runs.
	unknown bool
	// ordinary is set if it is deployed with the app's other objects.
	ordinary bool
	warnings []string
}

// parseHook reads the annotations as Helm does, and warns of each value that Helm ignores.
func parseHook(object *manifest.Object) HelmHook {
	h := HelmHook{Change: Change{Ref: manifest.RefOf(object), Wanted: object}}
	warn := func(format string, args ...any) {
		h.warnings = append(h.warnings, h.String()+": "+fmt.Sprintf(format, args...))
	}
	events, _ := annotationText(object, manifest.HelmHookAnnotation)
	for _, word := range commaList(events) {
		h.Events = append(h.Events, Event(word))
		if !slices.Contains(slices.Concat(deployEvents, deleteEvents, ignoredEvents), Event(word)) {
			h.unknown = true
			warn("%s has the unknown hook %q, so the object is skipped, as Helm does\n  use pre- or post-install, -upgrade or -delete, or remove the annotation", manifest.HelmHookAnnotation, word)
		}
	}
	if text, stated := annotationText(object, weightAnnotation); stated {
		if weight, err := strconv.Atoi(text); err == nil {
			h.Weight = weight
		} else {
			warn("%s is %q, which is no whole number, so it counts as 0, as in Helm", weightAnnotation, text)
		}
	}
	policies, stated := annotationText(object, policyAnnotation)
	if !stated {
		policies = "before-hook-creation"
	}
	for _, word := range commaList(policies) {
		switch word {
		case "before-hook-creation":
			h.BeforeCreation = true
		case "hook-succeeded":
			h.OnSuccess = true
		case "hook-failed":
			h.OnFailure = true
		default:
			warn("%s has the unknown policy %q, which is ignored\n  use before-hook-creation, hook-succeeded or hook-failed", policyAnnotation, word)
		}
	}
	return h
}

// annotationText also reads a value that lacks its quotes, for which GetAnnotations would return no annotation at all.
func annotationText(object *manifest.Object, name string) (text string, stated bool) {
	value, stated, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", "annotations", name)
	if value == nil {
		return "", stated
	}
	return fmt.Sprint(value), true
}

func commaList(text string) (words []string) {
	for word := range strings.SplitSeq(text, ",") {
		words = append(words, strings.ToLower(strings.TrimSpace(word)))
	}
	return words
}

func (h HelmHook) on(events ...Event) bool { return !h.unknown && overlap(h.Events, events) }

// ignored is true of tests and rollback hooks.
func (h HelmHook) ignored() bool {
	return !h.unknown && !h.on(deployEvents...) && !h.on(deleteEvents...)
}

// Runs reports whether the hook runs a pod, so that the deploy waits for it to end.
func (h HelmHook) Runs() bool { return h.Is(manifest.Job, manifest.Pod) }

// Recreated reports whether an existing object is deleted before the hook is created. The other kinds are
// updated in place, since running pods would lose their tokens, rights, addresses or Secrets for a moment.
func (h HelmHook) Recreated() bool {
	if h.Runs() {
		return true
	}
	if h.Live != nil && fmt.Sprint(h.Live.Object["roleRef"]) != fmt.Sprint(h.Wanted.Object["roleRef"]) { // A binding's roleRef is immutable.
		return h.BeforeCreation
	}
	return h.BeforeCreation && (h.Is(manifest.ConfigMap, manifest.Secret) || IsCustom(h.Key) && h.Traits().Effect == manifest.UnknownEffect)
}

// splitHooks separates the ordinary objects from the hooks, which it puts in Helm's order.
func splitHooks(manifests []*manifest.Object) (objects []*manifest.Object, hooks []HelmHook) {
	if !slices.ContainsFunc(manifests, manifest.IsHelmHook) {
		return manifests, nil
	}
	plain := slices.DeleteFunc(slices.Clone(manifests), manifest.IsHelmHook)
	declared, used := manifest.SetOf(plain), map[manifest.Key]bool{}
	for _, object := range plain {
		for _, key := range podRefs(object) {
			used[key] = true
		}
	}
	for _, object := range manifests {
		if !manifest.IsHelmHook(object) {
			objects = append(objects, object)
			continue
		}
		h := parseHook(object)
		// What the app's own pods use must not change ahead of a hook that may fail, and a rollback has to restore it.
		promoted := h.Shared() && h.on(deployEvents...) || used[h.Key] && h.on(PreUpgrade)
		h.ordinary = promoted || declared[h.Key] != nil
		if promoted && declared[h.Key] == nil {
			objects, declared[h.Key] = append(objects, object), object
		}
		hooks = append(hooks, h)
	}
	slices.SortStableFunc(hooks, func(a, b HelmHook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name), cmp.Compare(kindRank(a.Key), kindRank(b.Key)))
	})
	return objects, hooks
}

// kindRank orders hooks of one weight and name. Helm has Jobs after the other workloads, and unknown kinds last.
func kindRank(key manifest.Key) int {
	switch {
	case IsCustom(key):
		return 2*int(manifest.Routes) + 1
	case key.Is(manifest.Job):
		return 2*int(manifest.Workloads) + 1
	}
	return 2 * int(key.Traits().Stage)
}

// Ordinary leaves out the objects that are only created as Helm hooks.
func Ordinary(manifests []*manifest.Object) []*manifest.Object {
	objects, _ := splitHooks(manifests)
	return objects
}

// IgnoredHook reports whether an object is a test or a rollback hook, which no deploy creates or compares.
func IgnoredHook(object *manifest.Object) bool {
	return object != nil && manifest.IsHelmHook(object) && parseHook(object).ignored()
}

// DescribeHook says when an object is created, if it is a Helm hook. Otherwise it returns "".
func DescribeHook(object *manifest.Object) string {
	if !manifest.IsHelmHook(object) {
		return ""
	}
	h := parseHook(object)
	var commands []string
	if h.on(deployEvents...) {
		commands = append(commands, "up")
	}
	if h.on(deleteEvents...) {
		commands = append(commands, "down")
	}
	if commands == nil {
		return "Helm hook, never created"
	}
	return "Helm hook, created by " + strings.Join(commands, " and ")
}

// prepared returns the hook with its object as it is to be sent to the cluster.
func (h HelmHook) prepared(owner manifest.Owner, imported []string, objects []*manifest.Object) HelmHook {
	h.Wanted = h.Wanted.DeepCopy()
	if !h.Shared() {
		owner.Mark(h.Wanted)
	}
	manifest.ForbidPulls(h.Wanted, imported)
	if ttl, set, _ := unstructured.NestedInt64(h.Wanted.Object, "spec", "ttlSecondsAfterFinished"); set && ttl < shortestTTL && h.Is(manifest.Job) {
		h.Wanted = withField(h.Wanted, int64(shortestTTL), "spec", "ttlSecondsAfterFinished")
		if ttl == 0 { // Otherwise the Job stays for a while, since pods may be polling it.
			h.OnSuccess, h.OnFailure = true, true
		}
	}
	// Charts often give a hook's pod the app's labels. A readiness gate that is never set keeps requests away from it.
	if h.Runs() && slices.ContainsFunc(objects, func(o *manifest.Object) bool {
		return manifest.KeyOf(o).Is(manifest.Service) && selects(o, h.Wanted)
	}) {
		path := slices.Concat(h.Traits().Template, []string{"spec", "readinessGates"})
		gates, _, _ := unstructured.NestedSlice(h.Wanted.Object, path...)
		h.Wanted = withField(h.Wanted, append(gates, map[string]any{"conditionType": manifest.HookAnnotation}), path...)
	}
	return h
}
