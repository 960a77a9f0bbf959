package dev

import (
	"context"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/deploy"
)

// restart serves the request Restart. It leaves alone the workloads that run no built image, such as a database.
func (d *development) restart(ctx context.Context) {
	if d.session == nil {
		return
	}
	var err error
	syncer := d.syncer.Load()
	if syncer != nil {
		err = syncer.Restart(ctx)
	}
	var refs, workloads []string
	for name, ref := range d.refs {
		if _, inPlace := d.rebuilds.latest[name]; syncer == nil || !inPlace {
			refs = append(refs, ref)
		}
	}
	for _, object := range d.objects {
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
