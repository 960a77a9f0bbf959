package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// CheckAccess refuses, before anything is applied, a deploy that Wait would fail because the user may not
// connect to a container that has to listen. It is for deploys that reach no node. changed marks the workloads that
// get new pods.
func CheckAccess(
	ctx context.Context, cluster *kube.Cluster, owner manifest.Owner, manifests []*manifest.Object, changed map[manifest.Key]bool,
) error {
	denied := map[string]bool{} // by namespace
	unreachable := slices.DeleteFunc(WorkloadTargets(manifests, manifests, changed), func(t Target) bool {
		if !t.Changed || t.Skip || t.Template == nil || t.Kind == kindJob || t.Kind == kindCronJob ||
			!slices.ContainsFunc(longRunning(&t.Template.Spec), func(c corev1.Container) bool { return !hasStartProbe(&c) }) {
			return true
		}
		if _, asked := denied[t.Namespace]; !asked {
			denied[t.Namespace] = deniesConnections(ctx, cluster, t.Namespace)
		}
		return !denied[t.Namespace]
	})
	if len(unreachable) == 0 {
		return nil
	}
	services := Services(ctx, cluster.Core, owner, manifests, unreachable)
	var names []string
	for _, t := range unreachable {
		if mustListen(t.Namespace, t.Template, services) {
			names = append(names, t.String())
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("shipit cannot tell whether the new pods of %s listen for their Service: "+
		"they have no readiness probe, and this user may not connect to their addresses\n"+
		"  allow `get` on pods/proxy, or %s", strings.Join(names, ", "), adviceCannotCheck)
}

// deniesConnections is false if the API server does not answer, since Wait then finds out.
func deniesConnections(ctx context.Context, cluster *kube.Cluster, namespace string) bool {
	denies := func(verb, resource string) bool {
		allowed, err := cluster.Allows(ctx, namespace, verb, resource)
		return err == nil && !allowed
	}
	return denies("get", "pods/proxy") && denies("create", "pods/exec")
}
