package dev

import (
	"context"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/deploy"
)

// restart serves the request Restart. It leaves alone the workloads that run no built image, such as a database.
func (d *development) restart(ctx context.Context) {
	last := d.watcher.released
	if last == nil {
		return
	}
	var err error
	syncer := d.syncer.Load()
	if syncer != nil {
		err = syncer.Restart(ctx)
	}
	var refs, workloads []string
	for _, image := range last.Images {
		built := slices.Contains(last.Selected, image.Name) && !last.Session.App.Config.Images[image.Name].Pull
		if built && (syncer == nil || d.rebuilds[image.Name] == nil) {
			refs = append(refs, image.Ref)
		}
	}
	for _, object := range last.Objects {
		if key := manifest.KeyOf(object); key.HasRevisions() && manifest.Runs(object, refs) {
			workloads = append(workloads, key.String())
		}
	}
	if err == nil && len(workloads) > 0 {
		_, err = deploy.RestartWorkloads(ctx, d.watcher.opts, deploy.OperateOptions{Workloads: workloads})
	}
	if err != nil && ctx.Err() == nil {
		d.events.SyncFailed(err)
	}
}
