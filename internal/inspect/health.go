package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Health is how a release's objects are doing now.
type Health struct {
	// Healthy is true if every object could be checked, and none has a problem.
	Healthy bool `json:"healthy"`
	// Stopped is true if shipit has stopped all the workloads that can be stopped.
	Stopped         bool                     `json:"stopped,omitempty"`
	Workloads       []WorkloadStatus         `json:"workloads"`
	CustomResources []rollout.ResourceResult `json:"customResources"`
	Claims          []ClaimStatus            `json:"claims"`
	MissingConfig   []MissingConfig          `json:"missingConfig"`
	// Problems has each unhealthy item of the lists above, and each missing object.
	Problems []Problem `json:"problems"`

	unchecked []string
}

// WorkloadStatus is one workload as it runs.
type WorkloadStatus struct {
	rollout.Result
	Images []string `json:"images"`
}

// Problem is an object that does not work.
type Problem struct {
	manifest.Key
	Detail string `json:"detail"`
	// Stopped says that shipit has stopped the object.
	Stopped bool `json:"stopped,omitempty"`
}

func terminating(namespace string) Problem {
	return Problem{Key: manifest.Key{Kind: manifest.Namespace.Kind, Name: namespace}, Detail: "it is being deleted"}
}

// newHealth starts with empty lists, so that the JSON has [] and not null.
func newHealth() Health {
	return Health{
		Workloads: []WorkloadStatus{}, CustomResources: []rollout.ResourceResult{}, Claims: []ClaimStatus{},
		MissingConfig: []MissingConfig{}, Problems: []Problem{},
	}
}

func readHealth(ctx context.Context, s *target.Session, facts plan.Facts) (Health, error) {
	h, live := newHealth(), facts.LiveManifests()
	if s.Objects.NamespaceTerminating(ctx) {
		h.Problems = append(h.Problems, terminating(s.Owner.Namespace))
	}
	h.noteHalfRestored(facts)
	resources, err := rollout.ResourceTargets(ctx, s.Cluster, live, facts.Manifests, nil, nil)
	if err != nil {
		return h, err
	}
	targets := rollout.WorkloadTargets(live, facts.Manifests, nil)
	results, err := rollout.Check(ctx, s.Cluster.Config, s.Cluster.HTTP, slices.Concat(targets, resources), rollout.Options{Built: rollout.BuiltDigests(facts.Images)})
	if err != nil {
		return h, err
	}
	results, h.CustomResources = rollout.Split(s.App.MaskResults(results))
	workloads := slices.DeleteFunc(slices.Clone(live), func(o *manifest.Object) bool { return !manifest.KeyOf(o).RunsPods() })
	for i, result := range results {
		result = withoutPods(result, workloads[i], facts)
		key := manifest.KeyOf(workloads[i])
		if ended, err := endedProgram(ctx, s.Cluster.Core, workloads[i]); err != nil {
			h.unchecked = append(h.unchecked, fmt.Sprintf("whether the program of %s runs: %v", key, err))
		} else if ended != "" {
			result.Healthy, result.Detail = false, ended
		}
		workload := WorkloadStatus{Result: result}
		for _, container := range targets[i].Template.Spec.Containers {
			workload.Images = append(workload.Images, container.Image)
		}
		h.Workloads = append(h.Workloads, workload)
		h.note(key, result.Healthy, result.Detail)
		if key.Is(manifest.CronJob) && result.LastRun == nil {
			h.unchecked = append(h.unchecked, fmt.Sprintf("the last run of %s: this user may not list cronjobs", key))
		}
	}
	for _, r := range h.CustomResources {
		h.note(r.Key, r.Healthy, r.Detail)
	}
	for _, o := range plan.Ordinary(facts.Manifests) {
		key := manifest.KeyOf(o)
		h.note(key, facts.Live[key] != nil || key.Is(manifest.Job), "it is missing") // a Job may remove itself
	}
	workloads = slices.DeleteFunc(workloads, manifest.Finished)
	claims, unreadClaims := readClaims(ctx, s, live, workloads)
	for _, c := range claims {
		h.Claims = append(h.Claims, c)
		h.note(c.Key, c.Healthy, c.Detail)
	}
	missing, unreadConfig := findMissingConfig(ctx, s, workloads, facts.Live)
	for _, m := range missing {
		h.MissingConfig = append(h.MissingConfig, m)
		h.note(m.Key, false, m.Detail())
	}
	h.unchecked = slices.Concat(h.unchecked, unreadClaims, unreadConfig)
	h.markStopped(live)
	h.Healthy = len(h.Problems)+len(h.unchecked) == 0
	return h, nil
}

func (h *Health) note(key manifest.Key, healthy bool, detail string) {
	if !healthy && !slices.ContainsFunc(h.Problems, func(p Problem) bool { return p.Key == key }) {
		h.Problems = append(h.Problems, Problem{Key: key, Detail: detail})
	}
}

// checkHealth only warns, since the next deploy may be the fix.
func (d *doctor) checkHealth(ctx context.Context) {
	if d.session == nil {
		return
	}
	history, err := d.session.Records.History(ctx)
	if err != nil || history.Current() == nil {
		return // the permissions check reports a refusal
	}
	var health Health
	facts, err := d.session.FactsOf(ctx, history, history.Current())
	if err == nil {
		health, err = readHealth(ctx, d.session, facts)
	}
	if err != nil {
		health.unchecked = []string{err.Error()}
	}
	for _, p := range health.Problems {
		d.add(ctx, Finding{Check: "health", Status: Warned, Detail: p.String() + ": " + p.Detail, Fix: "`" + d.app.Options.Command("status") + "` shows the whole app"})
	}
	for _, what := range health.unchecked {
		d.add(ctx, Finding{Check: "health", Status: Skipped, Detail: what})
	}
	if health.Healthy {
		d.add(ctx, passed("health", "release %d has no problem", history.Current().Number))
	}
}
