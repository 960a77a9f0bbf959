package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship/builderpod"
)

const builderDeployment = "buildkit"

// right is one verb on one resource, which is written as kubectl takes it: deployments.apps, pods/log.
type right struct{ namespace, resource, verb string }

// rights maps each right to the feature that needs it, or to "" if `up` always needs it.
type rights map[right]string

func (r rights) need(namespace, resource, verbs string) { r.want(namespace, resource, verbs, "") }

func (r rights) want(namespace, resource, verbs, purpose string) {
	for verb := range strings.FieldsSeq(verbs) {
		if _, listed := r[right{namespace, resource, verb}]; !listed || purpose == "" {
			r[right{namespace, resource, verb}] = purpose
		}
	}
}

func (d *doctor) checkPermissions(ctx context.Context) {
	if d.session == nil {
		d.add(ctx, Finding{Check: "permissions", Status: Skipped, Detail: "needs the cluster"})
		return
	}
	all := d.rights(ctx)
	denied, err := d.denied(ctx, slices.Collect(maps.Keys(all)))
	if err != nil {
		d.add(ctx, failed("permissions", fmt.Errorf("checking your permissions: %w", err), "renew the kubeconfig's credentials"))
		return
	}
	if len(denied) == 0 && d.tree == nil {
		d.add(ctx, Finding{Check: "permissions", Status: Skipped, Detail: "needs the overlay"})
	} else if len(denied) == 0 {
		d.add(ctx, passed("permissions", "you have every permission that `up` needs"))
	}
	byPurpose := map[string][]right{}
	for _, r := range denied {
		byPurpose[all[r]] = append(byPurpose[all[r]], r)
	}
	for _, purpose := range slices.Sorted(maps.Keys(byPurpose)) {
		f := Finding{Check: "permissions", Status: Failed, Detail: "you lack permissions that `up` needs", Fix: grant(byPurpose[purpose])}
		if purpose != "" {
			f.Status, f.Detail = Warned, "you lack permissions for "+purpose
		}
		d.add(ctx, f)
	}
}

// rights lists what a deploy of this app asks of the API server. Listing nodes has its own check.
func (d *doctor) rights(ctx context.Context) rights {
	r, home := rights{}, d.session.Owner.Namespace
	r.need(home, "secrets", "get list create update delete")
	r.need(home, "leases.coordination.k8s.io", "get create update delete")
	d.needNamespace(ctx, r, home)
	if len(d.app.Config.Secrets) > 0 {
		r.need(home, "secrets", "patch")
	}
	hooks := slices.Concat(d.app.Config.Hooks.Pre, d.app.Config.Hooks.Post)
	podHooks := slices.ContainsFunc(hooks, func(h config.Hook) bool { return h.From != "" })
	for _, object := range d.draft {
		kind, err := d.session.Cluster.Kind(ctx, object.GroupVersionKind())
		if err != nil {
			continue // its CRD does not exist yet, or Normalize has reported it
		}
		key, resource := manifest.KeyOf(object), kind.Resource.GroupResource().String()
		namespace := ""
		if kind.Namespaced {
			namespace = cmp.Or(key.Namespace, home)
		}
		r.need(namespace, resource, "get create patch")
		if !key.Shared() {
			r.want(namespace, resource, "delete", "pruning, and `shipit down`")
			r.wantForDeletion(namespace, object)
		}
		if key.Awaited() {
			r.needForRollout(namespace, resource, key)
		}
		if key.RunsPods() {
			r.wantForPods(namespace, object, len(d.app.Config.Images) > 0)
		}
		reachesNodes := d.app.Config.Registry == "" && len(d.app.Config.Images) > 0
		if key.Awaited() && !key.Is(manifest.Job) && !manifest.SkipsWait(object) && !d.app.Config.SettleGiven && !reachesNodes {
			if template := manifest.Template(object); template != nil && rollout.MustListen(key.Namespace, template, d.draft) {
				r.need(namespace, "pods/proxy", "get")
			}
		}
		if plan.IsCustomResource(key) && kind.HasStatus && !manifest.SkipsWait(object) {
			r.want(namespace, resource, "list watch", "watching custom resources instead of polling them")
			r.want(cmp.Or(namespace, metav1.NamespaceDefault), "events", "list", "showing logs and explaining a failed rollout")
		}
		if plan.MakesClaims(object) && slices.ContainsFunc(hooks, func(h config.Hook) bool { return h.From != "" && plan.StopsSource(h, key) }) {
			r.need(namespace, "persistentvolumeclaims", "get create")
		}
		if slices.ContainsFunc(d.app.Config.Backups, func(b config.Backup) bool { return manifest.LongName(b.In) == key.String() }) {
			r.needExec(namespace)
		}
		if key.Awaited() && podHooks {
			r.need(namespace, "pods", "get create delete")
		}
	}
	if d.app.Config.Registry == "" && d.usesHelperPods() {
		d.needNamespace(ctx, r, transport.HelperNamespace)
		r.need(transport.HelperNamespace, "jobs.batch", "create delete")
		r.needExec(transport.HelperNamespace)
	}
	if d.app.Config.Builder == "cluster" {
		d.needNamespace(ctx, r, builderpod.Namespace)
		r.need(builderpod.Namespace, "deployments.apps", "get")
		if _, err := d.session.Cluster.Apps.Deployments(builderpod.Namespace).Get(ctx, builderDeployment, metav1.GetOptions{}); err != nil {
			r.need(builderpod.Namespace, "deployments.apps", "create patch")
		}
		r.needExec(builderpod.Namespace)
	}
	return r
}

func (r rights) needForRollout(namespace, resource string, key manifest.Key) {
	r.need(namespace, resource, "list watch")
	r.need(namespace, "pods", "list watch")
	r.want(namespace, "pods/log", "get", "showing logs and explaining a failed rollout")
	r.want(namespace, "events", "list watch", "showing logs and explaining a failed rollout")
	switch {
	case key.Is(manifest.Deployment):
		r.need(namespace, "replicasets.apps", "list watch")
	case key.HasRevisions():
		r.need(namespace, "controllerrevisions.apps", "list watch patch")
	case key.Is(manifest.Job, manifest.Pod):
		r.need(namespace, resource, "delete") // the object is changed by replacing it
	case key.Is(manifest.ReplicaSet, manifest.ReplicationController):
		r.need(namespace, "pods", "delete") // the controller does not replace outdated pods
	}
	if key.Is(manifest.StatefulSet) {
		r.want(namespace, "pods", "delete", "replacing a StatefulSet's broken pod")
	}
	if key.Is(manifest.Deployment, manifest.StatefulSet) {
		r.want(namespace, "horizontalpodautoscalers.autoscaling", "list", "keeping the replicas that an autoscaler has set")
	}
}

// wantForPods adds what the liveness check, `status` and the retention of built images use.
func (r rights) wantForPods(namespace string, workload *manifest.Object, buildsImages bool) {
	const liveness, retention = "trying liveness probes before a deploy is called healthy", "seeing which earlier images still run, so that the others can be removed"
	key, template := manifest.KeyOf(workload), manifest.Template(workload)
	if template != nil && key.Awaited() && !manifest.SkipsWait(workload) {
		for _, c := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
			if c.ReadinessProbe == nil && c.StartupProbe == nil && !key.Is(manifest.Job) {
				const listening = "checking that a container without a readiness probe listens"
				r.want(namespace, "pods/portforward", "create", listening)
				r.want(namespace, "pods/proxy", "get", listening)
				r.want(namespace, "services", "list", listening)
				r.want(namespace, "networkpolicies.networking.k8s.io", "list", listening)
			}
			if probe := c.LivenessProbe; probe != nil && probe.Exec != nil {
				r.want(namespace, "pods/exec", "create", liveness)
			} else if probe != nil {
				r.want(namespace, "pods/portforward", "create", liveness)
				r.want(namespace, "pods/proxy", "get", liveness)
			}
		}
	}
	if buildsImages { // the ReplicaSets and StatefulSets that it lists are needed for the rollout too
		r.want(namespace, "pods", "list", retention)
		if key.Is(manifest.StatefulSet) {
			r.want(namespace, "controllerrevisions.apps", "get", retention)
		}
		if key.Is(manifest.CronJob) {
			r.want(namespace, "jobs.batch", "list", retention)
		}
	}
	if key.Is(manifest.CronJob) {
		r.want(namespace, "cronjobs.batch", "list", "showing a CronJob's last run")
		r.want(namespace, "jobs.batch", "list", "showing a CronJob's last run")
	}
}

// wantForDeletion adds what shipit reads to make sure that deleting the object deletes no volume and breaks no pod.
func (r rights) wantForDeletion(namespace string, object *manifest.Object) {
	const purpose = "checking what is safe to delete (pruning and `shipit down` keep what they cannot check)"
	key := manifest.KeyOf(object)
	if key.Is(manifest.ConfigMap, manifest.Secret, manifest.ServiceAccount) {
		r.want(namespace, "pods", "list", purpose)
	}
	if namespace != "" || plan.IsCustom(key) {
		r.want(namespace, "persistentvolumeclaims", "list", purpose)
	}
	if plan.MakesClaims(object) {
		r.want(namespace, "persistentvolumeclaims", "patch", "pruning, and `shipit down`")
		r.want(namespace, "persistentvolumeclaims", "delete", "`shipit down --volumes`")
	}
	if plan.IsCustom(key) && namespace != "" { // the usual link between an operator's resource and its claims
		r.want(namespace, "statefulsets.apps", "get", purpose)
	}
	if plan.IsCustom(key) && namespace == "" {
		r.want("", "persistentvolumes", "list", purpose)
		r.want("", "namespaces", "get", purpose)
	}
}

func (r rights) needExec(namespace string) {
	r.need(namespace, "pods", "list")
	r.need(namespace, "pods/exec", "create")
}

func (d *doctor) needNamespace(ctx context.Context, r rights, name string) {
	if d.lacksNamespace(ctx, name) {
		r.need("", "namespaces", "create")
	}
}

func (d *doctor) lacksNamespace(ctx context.Context, name string) bool {
	_, err := d.session.Cluster.Core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

// denied finds the missing rights with SelfSubjectAccessReviews, which change nothing in the cluster.
func (d *doctor) denied(ctx context.Context, asked []right) (denied []right, err error) {
	allowed := make([]bool, len(asked))
	err = kube.Each(ctx, asked, func(ctx context.Context, i int, r right) (err error) {
		allowed[i], err = d.session.Cluster.Allows(ctx, r.namespace, r.verb, r.resource)
		return err
	})
	for i, r := range asked {
		if !allowed[i] {
			denied = append(denied, r)
		}
	}
	return denied, errors.Join(err, ctx.Err())
}

// grant writes rights as the rules of roles.
func grant(missing []right) string {
	slices.SortFunc(missing, func(a, b right) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.resource, b.resource), cmp.Compare(a.verb, b.verb))
	})
	var text strings.Builder
	for i, r := range missing {
		newRole := i == 0 || r.namespace != missing[i-1].namespace
		if newRole && r.namespace == "" {
			text.WriteString("\nask for a ClusterRole with:")
		} else if newRole {
			text.WriteString("\nask for a Role in namespace " + r.namespace + " with:")
		}
		if newRole || r.resource != missing[i-1].resource {
			text.WriteString("\n  " + r.resource + ": " + r.verb)
		} else {
			text.WriteString(", " + r.verb)
		}
	}
	return strings.TrimPrefix(text.String(), "\n")
}
