package preflight

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/render"
)

// workload is an object of the app that runs pods.
type workload struct {
	manifest.Key
	object *manifest.Object
	spec   *corev1.PodSpec
	// running is the live workload if all its pods run or have succeeded. What they use needs no check.
	running     *manifest.Object
	runningSpec *corev1.PodSpec
	// awaited says that the deploy fails unless a pod of it starts.
	awaited bool
}

// findWorkloads leaves out Helm's hooks, since only the plan says which of them run.
func (c *checker) findWorkloads() {
	for _, object := range plan.Ordinary(c.objects) {
		key, template := manifest.KeyOf(object), manifest.Template(object)
		if template == nil && key.Traits().Template != nil && c.Thorough { // a deploy has the dry run, which says more
			c.found = append(c.found, Blocker{
				Check: "overlay", Detail: key.String() + " has no valid pod template",
				Fix: "correct that manifest: `shipit up` names the field, and changes nothing",
			})
		}
		if template == nil || c.Taken != nil && !c.Taken[key] {
			continue
		}
		w := workload{Key: key, object: object, spec: &template.Spec, runningSpec: &corev1.PodSpec{}}
		w.awaited = key.Awaited() && !manifest.SkipsWait(object) && startsPods(object, c.Live[key])
		if key.Is(manifest.DaemonSet) && len(c.Nodes.Items) > 0 {
			w.awaited = w.awaited && len(c.nodesFor(w)) > 0
		}
		if live := c.Live[key]; !c.Thorough && runs(live) {
			if template := manifest.Template(live); template != nil {
				w.running, w.runningSpec = live, &template.Spec
			}
		}
		if w.awaited || c.Thorough {
			c.workloads = append(c.workloads, w)
		}
	}
}

func startsPods(object, live *manifest.Object) bool {
	count, stated := manifest.Replicas(object)
	if !stated && live != nil {
		count, stated = manifest.Replicas(live)
	}
	paused, _, _ := unstructured.NestedBool(object.Object, "spec", "paused")
	suspended, _, _ := unstructured.NestedBool(object.Object, "spec", "suspend")
	return (!stated || count > 0) && !paused && !suspended
}

// runs reports whether all the pods of a live workload are of its template, and are ready or have succeeded.
func runs(live *manifest.Object) bool {
	if live == nil {
		return false
	}
	status := func(field string) int64 {
		n, _, _ := unstructured.NestedInt64(live.Object, "status", field)
		return n
	}
	switch key, all := manifest.KeyOf(live), status("replicas"); {
	case key.Is(manifest.Job):
		return manifest.HasCondition(live, "Complete")
	case key.Is(manifest.Pod):
		phase, _, _ := unstructured.NestedString(live.Object, "status", "phase")
		return phase == string(corev1.PodRunning) || phase == string(corev1.PodSucceeded)
	case key.Is(manifest.DaemonSet):
		all = status("desiredNumberScheduled")
		return all > 0 && status("numberReady") == all && status("updatedNumberScheduled") == all
	default:
		return all > 0 && status("readyReplicas") == all && (!key.HasRevisions() || status("updatedReplicas") == all)
	}
}

// report adds a blocker for an object that the workloads need. It is certain only if the deploy waits for one of them,
// and nothing of the app may provide that object.
func (c *checker) report(b Blocker, missing manifest.Key, users []workload) {
	var names []string
	for _, w := range users {
		names = append(names, w.String())
	}
	if len(names) > 0 && !slices.Contains(names, missing.String()) {
		b.Detail += neededBy(names)
	}
	if !slices.ContainsFunc(users, func(w workload) bool { return w.awaited }) {
		b.Certainty = Possible
	}
	exclude := c.Session.App.Config.Exclude
	if at := slices.IndexFunc(exclude, func(e config.Exclusion) bool { return render.Names(e, missing) }); at >= 0 {
		b.Fix = "remove " + exclude[at].String() + " from `exclude` in deploy.yaml, or provide it in another way"
	}
	if maker := c.possibleMaker(missing, users); maker != "" {
		b.Certainty, b.Fix = Possible, "unless "+maker+" provides it, "+b.Fix
	}
	c.found = append(c.found, b)
}

// possibleMaker names a part of the app that may create or change an object during the deploy, or returns "".
func (c *checker) possibleMaker(missing manifest.Key, users []workload) string {
	isLocal := func(h config.Hook) bool { return h.Run != "" }
	isConfig := missing.Is(manifest.Secret, manifest.ConfigMap)
	if pre := c.Session.App.Config.Hooks.Pre; slices.ContainsFunc(pre, isLocal) || isConfig && len(pre) > 0 {
		return "a pre hook"
	}
	for _, object := range c.objects {
		key, traits := manifest.KeyOf(object), manifest.KeyOf(object).Traits()
		isUser := slices.ContainsFunc(users, func(w workload) bool { return w.Key == key })
		switch {
		case isUser, key == missing, plan.IgnoredHook(object):
		case plan.IsCustomResource(key) && traits.Effect == manifest.UnknownEffect && !traits.NoVolumes:
			return "the operator of " + key.String()
		case isConfig && key.Is(manifest.Job):
			return key.String()
		case isConfig && asksFor(object, missing.Name):
			return "a controller that acts on " + key.String()
		case c.grantsWriting(object, missing):
			return "a pod with the rights of " + key.String()
		}
	}
	return ""
}

// hasMaker reports whether a custom resource plainly makes an object. One whose CRD is missing counts too, since that
// is the blocker then.
func (c *checker) hasMaker(missing manifest.Key) bool {
	return plan.HasMaker(missing, slices.AppendSeq(slices.Clone(c.objects), maps.Values(c.unserved)))
}

// asksFor reports whether an object names a Secret or ConfigMap in the way that has a controller make it: as an
// Ingress does for cert-manager.
func asksFor(object *manifest.Object, name string) (found bool) {
	key := manifest.KeyOf(object)
	manifest.EachString(object.Object, func(path, text string) {
		inSpec := strings.HasPrefix(path, ".spec.") && (plan.IsCustomResource(key) || path == ".spec.tls.secretName")
		found = found || text == name && (inSpec || strings.Contains(path, ".annotations."))
	})
	return found
}

// grantsWriting reports whether an object is a role that may write the missing one's kind, or binds a role that is not
// the app's own.
func (c *checker) grantsWriting(object *manifest.Object, missing manifest.Key) bool {
	if manifest.KeyOf(object).Group != rbacv1.GroupName {
		return false
	}
	if binding, err := manifest.As[rbacv1.RoleBinding](object); err == nil && binding.RoleRef.Name != "" {
		isBound := func(role *manifest.Object) bool {
			return role.GetKind() == binding.RoleRef.Kind && role.GetName() == binding.RoleRef.Name
		}
		return binding.RoleRef.Name != "view" && !slices.ContainsFunc(c.objects, isBound)
	}
	resource, _ := meta.UnsafeGuessKindToResource(missing.GroupKind().WithVersion("v1"))
	role, err := manifest.As[rbacv1.Role](object)
	return err == nil && slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
		writes := func(verb string) bool { return slices.Contains([]string{"*", "create", "update", "patch"}, verb) }
		return slices.ContainsFunc(rule.Verbs, writes) &&
			(slices.Contains(rule.Resources, "*") || slices.Contains(rule.Resources, resource.Resource))
	})
}
