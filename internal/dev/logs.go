package dev

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/logs"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
)

// LogOptions says whose logs are shown. The zero value shows all of them.
type LogOptions struct{}

// podLogs has a function that ends each running stream, by cluster, workload and selector. A stream outlasts
// deploys, so that no line is lost or repeated between two.
type podLogs map[string]func()

func newPodLogs(LogOptions) podLogs { return podLogs{} }

func (running podLogs) follow(ctx context.Context, s *target.Session, objects []*manifest.Object, since time.Time) {
	a, cluster := s.App, s.Cluster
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
			opts := logs.Options{Follow: true, Tail: -1, Since: since, Warn: a.Console.Warn}
			err := logs.Stream(streaming, cluster.Core, []logs.Source{source}, opts, a.Console.Output)
			if streaming.Err() == nil {
				a.Console.Warn(err.Error())
			}
		})
	}
	obsolete.stop()
	maps.DeleteFunc(running, func(id string, _ func()) bool { return obsolete[id] != nil })
}

func (running podLogs) stop() {
	for _, stop := range running {
		stop()
	}
}
