package inspect

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/preflight"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
)

var verdicts = map[preflight.Certainty]Verdict{
	preflight.Certain: Failed, preflight.Possible: Warned, preflight.Unchecked: Skipped,
}

// checkBlockers finds what the app needs, and neither the working tree nor the cluster has.
func (d *doctor) checkBlockers(ctx context.Context) {
	if d.session == nil || d.tree == nil {
		return
	}
	// checkSecrets has reported the errors of these two.
	live, _ := d.session.ReadLive(ctx, nil, nil, d.app.Secrets.Names())
	made, _, _ := d.app.Secrets.Make(ctx, d.session.Owner.Namespace, secrets.Deployed{Live: live}, false)
	var nodes ship.NodeList
	if list, err := d.session.Cluster.Core.Nodes().List(ctx, metav1.ListOptions{}); err == nil { // checkNodes reports it
		for i := range list.Items {
			nodes.Items = append(nodes.Items, &list.Items[i])
		}
	}
	blockers, err := preflight.Find(ctx, preflight.App{
		Session: d.session, Objects: d.draft, Secrets: made, Built: slices.Collect(maps.Values(d.tree.DraftRefs())),
		Nodes: nodes, Thorough: true, NoLogin: d.usesHelperPods(), // their namespace would stay behind
	})
	if err != nil {
		d.add(ctx, failed("overlay", err, "correct that manifest"))
		return
	}
	for _, b := range blockers {
		f := Finding{Check: b.Check, Status: verdicts[b.Certainty], Detail: b.Detail, Fix: b.Fix}
		if f.Status != Skipped {
			f = d.unprepared(f)
		}
		d.add(ctx, f)
	}
	runsPods := slices.ContainsFunc(d.draft, func(o *manifest.Object) bool { return manifest.KeyOf(o).RunsPods() })
	if runsPods && !slices.ContainsFunc(blockers, func(b preflight.Blocker) bool { return b.Check == "references" }) {
		d.add(ctx, passed("references", "each Secret and ConfigMap that the pods need is provided"))
	}
}
