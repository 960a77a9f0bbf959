package dev

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/logs"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
)

// LogOptions says whose logs are shown. The zero value shows all of them.
type LogOptions struct {
	// Workloads are named as for `shipit logs`. Nil means all, and an empty list none.
	Workloads []string
	// Line, if set, takes the lines in place of the console.
	Line func(source, text string)
	// SkippedProbe, if set, is called in place of each line that only repeats that a probe has succeeded.
	SkippedProbe func()
}

// Check refuses a name that the manifests lack. If they cannot be known yet, that is left to a warning after the deploy.
func (o LogOptions) Check(ctx context.Context, opts target.Options) error {
	if len(o.Workloads) == 0 {
		return nil
	}
	a, err := target.Open(ctx, opts)
	if err != nil || len(a.Config.Hooks.Prepare) > 0 { // a hook may write manifests
		return err
	}
	if tree, err := a.ReadTreeOffline(ctx); err == nil {
		objects, renderErr := tree.Manifests.Objects(ctx, tree.DraftRefs())
		if s, err := a.Session(tree.Manifests); err == nil && renderErr == nil {
			_, err = o.choose(s, objects)
			return err
		}
	}
	return nil
}

// choose returns the objects whose logs are wanted, along with an error for the names that none has.
func (o LogOptions) choose(s *target.Session, objects []*manifest.Object) (chosen []*manifest.Object, unknown error) {
	if o.Workloads == nil {
		return objects, nil
	}
	objects = slices.DeleteFunc(slices.Clone(objects), func(o *manifest.Object) bool { return !manifest.KeyOf(o).RunsPods() })
	refs := manifest.RefsOf(objects)
	for _, name := range o.Workloads {
		before := len(chosen)
		for i, object := range objects { // one name may mean several kinds
			if _, err := inspect.ChooseOne(s, refs[i:i+1], "workload", name); err == nil {
				chosen = append(chosen, object)
			}
		}
		if len(chosen) == before {
			_, err := inspect.ChooseOne(s, refs, "workload", name)
			unknown = fmt.Errorf("--logs: %w", err)
		}
	}
	return chosen, unknown
}

// podLogs has a function that ends each running stream, by cluster, workload and selector. A stream outlasts
// deploys, so that no line is lost or repeated between two.
type podLogs struct {
	opts    LogOptions
	running map[string]func()
}

func newPodLogs(opts LogOptions) podLogs { return podLogs{opts, map[string]func(){}} }

func (p podLogs) follow(ctx context.Context, s *target.Session, objects []*manifest.Object, since time.Time) {
	a, cluster, running, line := s.App, s.Cluster, p.running, p.opts.Line
	if line == nil {
		line = a.Console.Output
	}
	objects, err := p.opts.choose(s, objects)
	if err != nil {
		a.Console.Warn(err.Error())
	}
	obsolete := maps.Clone(running)
	for _, object := range objects {
		source, ok := inspect.LogSource(object)
		if !ok {
			continue
		}
		id := cluster.ID + " " + manifest.KeyOf(object).ID()
		if source.Selector != nil {
			id += " " + source.Selector.String()
		}
		delete(obsolete, id)
		if running[id] != nil {
			continue
		}
		streaming, cancel := context.WithCancel(ctx)
		var stream sync.WaitGroup
		running[id] = func() { cancel(); stream.Wait() }
		stream.Go(func() {
			opts := logs.Options{Follow: true, Tail: -1, Since: since, Warn: a.Console.Warn, SkippedProbe: p.opts.SkippedProbe}
			err := logs.Stream(streaming, cluster.Core, []logs.Source{source}, opts, line)
			if streaming.Err() == nil {
				a.Console.Warn(err.Error())
			}
		})
	}
	for id, stop := range obsolete {
		stop()
		delete(running, id)
	}
}

func (p podLogs) stop() {
	for _, stop := range p.running {
		stop()
	}
}
