package dev

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/target"
)

const healthInterval = 2 * time.Second

// Workload is how one workload is doing between deploys.
type Workload struct {
	manifest.Key
	Ready, Wanted int32
	// Problem is "" if it is healthy.
	Problem string
}

// followHealth calls changed with the workloads that keep running, at first and after each change.
func followHealth(ctx context.Context, s *target.Session, objects []*manifest.Object, changed func([]Workload)) (stop func()) {
	objects = slices.DeleteFunc(slices.Clone(objects), func(o *manifest.Object) bool { return !manifest.ReplacesPods(o) })
	targets := rollout.WorkloadTargets(objects, objects, nil)
	for i := range targets { // a restart changes the template, and is no problem
		targets[i].Generation, targets[i].Template = 0, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	var checking sync.WaitGroup
	checking.Go(func() {
		var last []Workload
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			results, err := rollout.Check(ctx, s.Cluster.Config, s.Cluster.HTTP, targets, rollout.Options{})
			if ctx.Err() != nil {
				return
			}
			now := make([]Workload, len(objects))
			for i, object := range objects {
				now[i].Key = manifest.KeyOf(object)
				if err != nil {
					now[i].Problem = "unknown: " + err.Error()
					continue
				}
				now[i].Ready, now[i].Wanted = results[i].Ready, results[i].Wanted
				if !results[i].Healthy {
					now[i].Problem = results[i].Detail
				}
			}
			if !slices.Equal(now, last) {
				changed(now)
			}
			last = now
		}, healthInterval)
	})
	return func() { cancel(); checking.Wait() }
}
