package plan

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// relation says how one object refers to another. Relations can be combined, to ask for several at once.
type relation uint8

const (
	// needs leads to what an object cannot work without, such as a pod's Secret or a custom resource's operator.
	needs relation = 1 << iota
	// selectedBy leads from a workload to the Services and NetworkPolicies that select its pods.
	selectedBy
	// governedBy leads to what counts only when a pod or volume is created, such as a quota or a StorageClass.
	governedBy
	// calls leads from a workload to the Services whose addresses it has, and to the workloads behind those.
	calls
	// sendsTo leads from a route to its Services, and from a Service to its workloads.
	sendsTo
)

// link is one reference from an object to another.
type link struct {
	to       manifest.Key
	relation relation
}

// graph has the references between objects. It answers three questions: what precedes a hook (ahead.go), in
// which order changes are applied (order.go), and what pruning keeps (removal.go). It finds an object's links
// when they are first asked for, so it is not safe for concurrent use.
type graph struct {
	objects, live manifest.Set
	// targets are the objects that links can lead to.
	targets []*node
	nodes   map[*manifest.Object]*node
}

// node is an object with what has been read from it.
type node struct {
	manifest.Key
	object   *manifest.Object
	template *corev1.PodTemplateSpec
	links    []link
	// hasLinks and hasCalls say that findLinks and callsTo have added to links.
	hasLinks, hasCalls bool
}

func newGraph(objects, live []*manifest.Object) *graph {
	g := &graph{objects: manifest.SetOf(objects), live: manifest.SetOf(live), nodes: map[*manifest.Object]*node{}}
	for _, object := range objects {
		g.targets = append(g.targets, g.node(object))
	}
	return g
}

func (g *graph) node(object *manifest.Object) *node {
	if g.nodes[object] == nil {
		g.nodes[object] = &node{Key: manifest.KeyOf(object), object: object, template: manifest.Template(object)}
	}
	return g.nodes[object]
}

// keysFrom lists the objects that an object refers to. It need not be in the graph: it may be a live version, or a pod.
func (g *graph) keysFrom(object *manifest.Object, relations relation) (keys []manifest.Key) {
	n := g.node(object)
	if !n.hasLinks {
		n.links, n.hasLinks = append(n.links, g.findLinks(n)...), true
	}
	if relations&calls != 0 && !n.hasCalls { // This searches all of the configuration, so it is done only on demand.
		n.links, n.hasCalls = append(n.links, g.callsTo(hostsOf(n, g.objects))...), true
	}
	for _, l := range n.links {
		if l.relation&relations != 0 {
			keys = append(keys, l.to)
		}
	}
	return keys
}

// reach finds all that the roots refer to, directly or not. It maps each object to one that refers to it.
func (g *graph) reach(roots []*manifest.Object, relations relation) map[manifest.Key]manifest.Key {
	reached := map[manifest.Key]manifest.Key{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		for _, key := range g.keysFrom(queue[0], relations) {
			if _, seen := reached[key]; seen {
				continue
			}
			reached[key] = manifest.KeyOf(queue[0])
			if object := g.objects[key]; object != nil {
				queue = append(queue, object)
			}
		}
	}
	return reached
}

// findLinks finds all of an object's links, except those with the relation calls.
func (g *graph) findLinks(n *node) (links []link) {
	for _, key := range podRefs(n.object) {
		for _, needed := range append(g.makersOf(key), key) {
			links = append(links, link{to: needed, relation: needs})
		}
	}
	named := namesIn(n)
	for _, target := range g.targets {
		if relation := g.relationOf(n, named, target); relation != 0 && target.Key != n.Key {
			links = append(links, link{to: target.Key, relation: relation})
		}
	}
	return links
}

// callsTo links to Services and to what answers behind them: workloads, or the custom resource that makes the Service.
func (g *graph) callsTo(services []manifest.Key) (links []link) {
	for _, key := range services {
		keys := append(g.makersOf(key), key)
		if service := g.objects[key]; service != nil {
			keys = append(keys, g.keysFrom(service, sendsTo)...)
		}
		for _, called := range keys {
			links = append(links, link{to: called, relation: calls})
		}
	}
	return links
}

// relationOf says how one object refers to another, or returns 0.
func (g *graph) relationOf(n *node, named mentions, target *node) (r relation) {
	nearby := n.Namespace == "" || target.Namespace == "" || n.Namespace == target.Namespace
	isOwner := func(ref metav1.OwnerReference) bool { return ref.UID == target.object.GetUID() }
	switch {
	case n.Traits().Effect == manifest.RoutesTraffic && target.Is(manifest.Service) && named.backends[target.Name]:
		return sendsTo | needs
	case slices.ContainsFunc(named.owners, isOwner):
		return needs
	case nearby && mayMakeObjects(target.Key) && named.resources[target.Name]:
		return needs
	case n.template != nil:
		return podRelation(n, target)
	case n.Is(manifest.Service):
		return serviceRelation(n, target)
	case n.Is(manifest.Claim):
		return claimRelation(n, target)
	case isBinding(n.Key):
		return when(bindsRole(n, target), needs)
	case target.template != nil:
		return when(IsCustom(n.Key) && g.mayOperate(target, n.Group), needs)
	}
	// A custom resource's schema is unknown, so any text in its spec may be a name.
	usable := target.Is(manifest.ConfigMap, manifest.Secret, manifest.ServiceAccount, manifest.Service, manifest.Claim)
	return when(IsCustom(n.Key) && nearby && usable && named.texts[target.Name], needs)
}

func when(holds bool, r relation) relation {
	if holds {
		return r
	}
	return 0
}

// podRelation covers the references that podRefs does not: those by selector, and those to cluster-scoped objects.
func podRelation(workload, target *node) relation {
	spec := &workload.template.Spec
	switch {
	case isBinding(target.Key):
		return when(bindsAccount(target, workload.Namespace, cmp.Or(spec.ServiceAccountName, "default")), needs)
	case target.Is(manifest.PriorityClass):
		return when(target.Name == spec.PriorityClassName, needs)
	case target.Is(manifest.RuntimeClass):
		return when(spec.RuntimeClassName != nil && target.Name == *spec.RuntimeClassName, needs)
	case target.Is(manifest.StorageClass, manifest.Volume):
		return when(slices.ContainsFunc(claimTemplates(workload.object), target.provisions), governedBy)
	case target.Namespace != workload.Namespace:
		return 0
	case target.Traits().Effect == manifest.LimitsPods:
		return governedBy
	case target.Is(manifest.Service) && selectsLabels(target.object, workload.template.Labels):
		return selectedBy
	case target.Is(manifest.Service):
		return when(target.Name == field(workload.object, "spec", "serviceName"), needs)
	case target.Is(manifest.NetworkPolicy):
		return when(policySelects(target.object, workload.template.Labels), selectedBy)
	}
	return 0
}

func serviceRelation(service, target *node) relation {
	switch {
	case target.Namespace != service.Namespace:
		return 0
	case target.template != nil:
		return when(serves(target.Key) && selectsLabels(service.object, target.template.Labels), sendsTo)
	}
	return when(serviceOfEndpoints(target.object) == service.Name, needs)
}

// serviceOfEndpoints names the Service that an EndpointSlice or Endpoints object belongs to. It is "" for other kinds.
func serviceOfEndpoints(object *manifest.Object) string {
	switch key := manifest.KeyOf(object); {
	case key.Is(manifest.EndpointSlice):
		return object.GetLabels()[discoveryv1.LabelServiceName]
	case key.Is(manifest.Endpoints):
		return key.Name
	}
	return ""
}

func claimRelation(claim, target *node) relation {
	if target.Is(manifest.Volume) && target.Name == field(claim.object, "spec", "volumeName") {
		return needs
	}
	return when(target.provisions(claim.object), governedBy)
}

// provisions reports whether a claim may get its volume from this StorageClass, or bind to this PersistentVolume.
func (n *node) provisions(claim *manifest.Object) bool {
	class := field(claim, "spec", "storageClassName")
	if n.Is(manifest.StorageClass) {
		return class == n.Name || class == "" && isDefaultClass(n.object)
	}
	return n.Is(manifest.Volume) && (class == "" || class == field(n.object, "spec", "storageClassName"))
}

// mayOperate reports whether a workload may be the operator of an API group: it has a role that names the group.
func (g *graph) mayOperate(workload *node, group string) bool {
	account := cmp.Or(workload.template.Spec.ServiceAccountName, "default")
	for _, binding := range g.targets {
		if !isBinding(binding.Key) || !bindsAccount(binding, workload.Namespace, account) {
			continue
		}
		for _, role := range g.targets {
			if bindsRole(binding, role) && hasText(role.object.Object["rules"], group) {
				return true
			}
		}
	}
	return false
}

func isBinding(key manifest.Key) bool {
	return key.Group == rbacv1.GroupName && strings.HasSuffix(key.Kind, "RoleBinding")
}

func bindsRole(binding, role *node) bool {
	return role.Group == rbacv1.GroupName && (role.Namespace == "" || role.Namespace == binding.Namespace) &&
		role.Kind == field(binding.object, "roleRef", "kind") && role.Name == field(binding.object, "roleRef", "name")
}

func bindsAccount(binding *node, namespace, account string) bool {
	typed, err := manifest.As[rbacv1.RoleBinding](binding.object) // A ClusterRoleBinding has the same fields.
	return err == nil && slices.ContainsFunc(typed.Subjects, func(s rbacv1.Subject) bool {
		return s.Kind == rbacv1.ServiceAccountKind && s.Name == account && cmp.Or(s.Namespace, binding.Namespace) == namespace
	})
}

// makersOf finds the custom resource that will make a missing object. Operators name what they make after the
// resource, as in db-app or db-rw, or as its spec says. Of several that fit equally, only known makers count.
func (g *graph) makersOf(missing manifest.Key) (makers []manifest.Key) {
	if g.objects[missing] != nil || g.live[missing] != nil {
		return nil
	}
	best := 0
	for _, n := range g.targets {
		score := 0
		switch {
		case !mayMakeObjects(n.Key) || n.Namespace != missing.Namespace:
			continue
		case n.Name == missing.Name, missing.Is(manifest.Secret) && namesSecret(n.object, missing.Name):
			score = 2 * len(missing.Name)
		case strings.HasPrefix(missing.Name, n.Name+"-"):
			score = 2 * len(n.Name)
		default:
			continue
		}
		if n.Traits().Effect == manifest.Provides {
			score++
		}
		if score > best {
			best, makers = score, nil
		}
		if score == best {
			makers = append(makers, n.Key)
		}
	}
	if len(makers) > 1 && makers[0].Traits().Effect != manifest.Provides {
		return nil
	}
	return makers
}
