package preflight

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// need is an object without which a pod does not start, or one key of its data.
type need struct {
	object manifest.Key
	key    string
}

func needsOf(namespace string, spec *corev1.PodSpec) (needs []need) {
	for _, use := range manifest.ConfigUses(manifest.WithoutUnmounted(spec)) {
		if use.Optional || *use.Name == "kube-root-ca.crt" { // Kubernetes creates that ConfigMap in every namespace
			continue
		}
		needs = append(needs, need{object: use.Key(namespace)})
		for _, key := range use.Keys {
			needs = append(needs, need{use.Key(namespace), key})
		}
	}
	if name := spec.ServiceAccountName; name != "default" {
		needs = append(needs, need{object: keyOf(manifest.ServiceAccount, namespace, name)})
	}
	if name := spec.RuntimeClassName; name != nil {
		needs = append(needs, need{object: keyOf(manifest.RuntimeClass, "", *name)})
	}
	needs = append(needs, need{object: keyOf(manifest.PriorityClass, "", spec.PriorityClassName)})
	return slices.DeleteFunc(needs, func(n need) bool { return n.object.Name == "" })
}

// checkReferences looks for the Secrets, ConfigMaps, ServiceAccounts and classes that pods name.
func (c *checker) checkReferences(ctx context.Context) {
	users := map[manifest.Key]map[string][]workload{} // by the object, and by the key of its data
	for _, w := range c.workloads {
		met := needsOf(w.Namespace, w.runningSpec)
		for _, n := range needsOf(w.Namespace, w.spec) {
			if slices.Contains(met, n) {
				continue
			}
			if users[n.object] == nil {
				users[n.object] = map[string][]workload{}
			}
			users[n.object][n.key] = append(users[n.object][n.key], w)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(users), manifest.Compare) {
		c.checkReference(ctx, key, users[key])
	}
}

func (c *checker) checkReference(ctx context.Context, key manifest.Key, users map[string][]workload) {
	declared := c.declared[key]
	_, ofSecrets := c.Session.App.Config.Secrets[key.Name]
	if declared == nil && ofSecrets && key.Is(manifest.Secret) && key.Namespace == c.Session.Owner.Namespace {
		return // its values are missing, which the caller reports
	}
	dropPresent := func(object *manifest.Object) {
		if object != nil {
			delete(users, "")
		}
		for name := range manifest.Data(object) {
			delete(users, name)
		}
	}
	dropPresent(declared)
	// An object that is declared empty is left for a controller to fill in.
	if len(users) == 0 || declared != nil && len(manifest.Data(declared)) == 0 || c.hasMaker(key) {
		return
	}
	live, known := c.get(ctx, "references", key)
	dropPresent(live)
	if len(users) == 0 || !known {
		return
	}
	b := Blocker{Check: "references", Detail: key.String() + " does not exist", Fix: "add it to the manifests, or create it"}
	if declared != nil || live != nil {
		b.Detail = key.String() + " has no key " + strings.Join(slices.Sorted(maps.Keys(users)), ", ")
	}
	switch {
	case key.Is(manifest.Secret):
		b.Fix = "add it to the manifests or to `secrets:` in deploy.yaml, or mark the reference optional"
	case key.Is(manifest.ConfigMap):
		b.Fix = "add it to the manifests, or mark the reference optional"
	}
	if declared != nil && hasControllerAnnotation(declared) {
		b.Certainty = Possible
	}
	c.report(b, key, slices.Concat(slices.Collect(maps.Values(users))...))
}

// hasControllerAnnotation reports whether a ConfigMap or Secret may be asking a controller to add keys to it.
func hasControllerAnnotation(object *manifest.Object) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(object.GetAnnotations())), func(name string) bool {
		return strings.Contains(name, "/")
	})
}
