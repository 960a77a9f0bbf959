package deploy

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// clusterRollouts waits for the workloads and custom resources of one plan.
type clusterRollouts struct {
	session *target.Session
	nodes   *ship.Nodes
	facts   plan.Facts
	opts    applyOptions
	newPods map[manifest.Key]bool
	pending map[manifest.Key]bool // custom resources
	changes []plan.Change
	// checked has the generation at which an earlier Wait of this deploy found a workload healthy.
	checked map[manifest.Key]checkedVersion
}

type checkedVersion struct {
	uid        types.UID
	generation int64
}

func newClusterRollouts(s *target.Session, nodes *ship.Nodes, p plan.Plan, opts applyOptions) clusterRollouts {
	return clusterRollouts{
		session: s, nodes: nodes, facts: p.Facts, opts: opts, changes: p.Changes,
		newPods: p.WithNewPods(), pending: p.ChangedResources(), checked: map[manifest.Key]checkedVersion{},
	}
}

func configStamp(workload *manifest.Object) string {
	return manifest.TemplateAnnotation(workload, manifest.ConfigAnnotation)
}

func (w clusterRollouts) WaitAsTheyAre(ctx context.Context, workloads []*manifest.Object) ([]rollout.Result, error) {
	live := manifest.SetOf(workloads)
	others := slices.DeleteFunc(slices.Clone(w.facts.Manifests), func(o *manifest.Object) bool { return live[manifest.KeyOf(o)] != nil })
	w.facts.Manifests = slices.Concat(others, workloads)
	w.newPods, w.pending, w.checked = map[manifest.Key]bool{}, nil, map[manifest.Key]checkedVersion{}
	for key := range live {
		w.newPods[key] = true
	}
	return w.Wait(ctx, workloads)
}

func (w clusterRollouts) Wait(ctx context.Context, objects []*manifest.Object) ([]rollout.Result, error) {
	s := w.session
	versions, changed := map[manifest.Key]checkedVersion{}, map[manifest.Key]bool{}
	for _, o := range objects {
		key := manifest.KeyOf(o)
		versions[key] = checkedVersion{o.GetUID(), o.GetGeneration()}
		// The plan cannot know of a roll for the data that an operator writes during the deploy.
		restamped := configStamp(o) != configStamp(w.facts.Live[key])
		// A version that an earlier wait has checked is not watched for `settle` again.
		changed[key] = (w.newPods[key] || w.pending[key] || restamped) && w.checked[key] != versions[key]
	}
	resources, err := rollout.ResourceTargets(ctx, s.Cluster, objects, w.facts.Manifests, w.pending, changed)
	if err != nil {
		return nil, err
	}
	ours := slices.Concat(w.facts.Manifests, w.facts.Secrets)
	s.App.Secrets.MaskForeign(ctx, s.Objects, ours)
	targets := append(rollout.WorkloadTargets(objects, w.facts.Manifests, changed), resources...)
	for i, t := range targets {
		targets[i].Untouched = !slices.ContainsFunc(w.changes, func(c plan.Change) bool {
			// A workload that was scaled to zero by hand is worth its line at every deploy.
			isThis := c.Kind == t.Kind && c.Namespace == t.Namespace && c.Name == t.Name
			return isThis && (c.Action != plan.Keep || w.facts.MissingReplicas(c.Live) > 0)
		})
	}
	opts := rollout.Options{
		Timeout: w.opts.timeout, Settle: s.App.Config.Settle,
		Services: rollout.Services(ctx, s.Cluster.Core, s.Owner, w.facts.Manifests, targets),
		Built:    rollout.BuiltDigests(w.facts.Images), Exposed: rollout.ExposedPorts(w.facts.Images),
		Report: s.App.Console, OnChange: w.opts.onRollout, DeletePods: true, Exited: w.nodes.Exited, HasImage: w.nodes.HasImage,
		Sockets: w.nodes.Sockets, ExposedBy: w.nodes.ExposedBy,
		Command: s.App.Options.Command,
		Kubectl: s.Cluster.KubectlPrefix(),
	}
	if !s.App.Config.SettleGiven {
		opts.StayUp = rollout.DefaultStayUp
	}
	results, err := w.replacingSyncedPods(ctx, objects, func() ([]rollout.Result, error) {
		return rollout.Wait(ctx, s.Cluster.Config, s.Cluster.HTTP, targets, opts)
	})
	if err == nil {
		maps.Copy(w.checked, versions)
	}
	s.App.Secrets.MaskForeign(ctx, s.Objects, ours) // an operator may have created one meanwhile
	return s.App.MaskResults(results), err
}
