package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// readerKinds are the kinds among which the readers of a ConfigMap or Secret are looked for.
var readerKinds = []schema.GroupKind{manifest.Deployment, manifest.StatefulSet, manifest.DaemonSet, manifest.CronJob, manifest.Pod}

// sideEffects covers what a deploy or rollback does that its list of changes does not show. It warns of other apps'
// readers, and returns the claims that are left behind.
func sideEffects(ctx context.Context, s *target.Session, p plan.Plan) []plan.Explained {
	warnOfOtherReaders(ctx, s, p.ConfigEdits(), p.Wanted(), "leaves the manifests, and is to be pruned")
	return claimsLeftBehind(ctx, s, p)
}

func warnOfSideEffects(ctx context.Context, s *target.Session, p plan.Plan) {
	for _, claim := range sideEffects(ctx, s, p) {
		s.App.Console.Warn(fmt.Sprintf("%s is kept: %s", claim.Key, claim.Reason))
	}
}

// warnOfOtherReaders names the workloads of other apps that read what changes or goes. shipit does not roll those.
// ours has the objects that the app is about to take over, and goes says what happens to an object that goes.
func warnOfOtherReaders(ctx context.Context, s *target.Session, edits []plan.ConfigEdit, ours manifest.Set, goes string) {
	var edited []*manifest.Object
	for _, edit := range edits {
		edited = append(edited, edit.Live)
	}
	workloads, err := listWorkloads(ctx, s.Objects, apply.Namespaces(manifest.RefsOf(edited)))
	if err != nil && ctx.Err() == nil {
		s.App.Console.Warn(fmt.Sprintf("other apps may read a ConfigMap or Secret that changes: %v", err))
	}
	workloads = slices.DeleteFunc(workloads, func(w *manifest.Object) bool { return s.Owner.Owns(w) || ours[manifest.KeyOf(w)] != nil })
	for _, edit := range edits {
		var names, advice []string
		for _, workload := range workloads {
			if !edit.ReadBy(workload) {
				continue
			}
			name, restart := describeReader(s, workload)
			names = append(names, name)
			if manifest.KeyOf(workload).HasRevisions() {
				advice = append(advice, "\n  to give it the new data afterwards: "+restart)
			}
		}
		switch key, readers := manifest.KeyOf(edit.Live), strings.Join(names, ", "); {
		case names == nil:
		case edit.Wanted == nil:
			s.App.Console.Warn(fmt.Sprintf("%s %s, but is also read by %s\n  give that a copy of its own, or its new pods may not start",
				key, goes, readers))
		default:
			s.App.Console.Warn(fmt.Sprintf("%s changes, and is also read by %s\n  this deploy does not roll that%s",
				key, readers, strings.Join(advice, "")))
		}
	}
}

// describeReader names a workload with its app, and gives the command that restarts it.
func describeReader(s *target.Session, workload *manifest.Object) (name, restart string) {
	key := manifest.KeyOf(workload)
	owner, owned := manifest.OwnerOf(workload.GetLabels())
	if !owned {
		return key.String(), s.Cluster.Kubectl(key.Namespace, "rollout restart "+key.String())
	}
	other := s.App.Options
	other.File, other.App, other.Environment, other.Namespace = "", owner.App, owner.Environment, owner.Namespace
	other.Context = cmp.Or(other.Context, s.App.Config.KubeContext)
	name = fmt.Sprintf("%s of app %s", key, owner.App)
	if owner.Environment != "" {
		name += " (" + owner.Environment + ")"
	}
	return name, other.Command("restart " + key.String())
}

// listWorkloads leaves out the kinds that the user may not list.
func listWorkloads(ctx context.Context, objects apply.Client, namespaces []string) (workloads []*manifest.Object, err error) {
	for _, namespace := range namespaces {
		found := make([][]*manifest.Object, len(readerKinds))
		err := kube.Each(ctx, readerKinds, func(ctx context.Context, i int, kind schema.GroupKind) (err error) {
			if found[i], err = objects.List(ctx, kind.WithVersion("v1"), namespace, "!"+manifest.RoleLabel); apierrors.IsForbidden(err) {
				return nil
			}
			return err
		})
		if err != nil {
			return workloads, err
		}
		workloads = append(workloads, slices.Concat(found...)...)
	}
	return workloads, nil
}

// claimsLeftBehind lists the claims of the StatefulSets that leave the manifests, unless a workload mounts them by name.
// A claim has its StatefulSet's name in its own, so one that is renamed starts with empty volumes.
func claimsLeftBehind(ctx context.Context, s *target.Session, p plan.Plan) (left []plan.Explained) {
	for _, set := range p.Dropped() {
		claims, err := prune.Pruner{Objects: s.Objects}.ClaimsOf(ctx, set)
		if err != nil {
			continue // Pruning keeps a StatefulSet whose claims it cannot list, and says so.
		}
		for _, claim := range claims {
			if reason := p.LeavesBehind(manifest.KeyOf(set), manifest.KeyOf(claim)); reason != "" {
				left = append(left, plan.Explained{Key: manifest.KeyOf(claim), Reason: reason})
			}
		}
	}
	return left
}
