package deploy

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Result is what came of `up` or `rollback`.
type Result struct {
	target.Where
	Release int `json:"release"`
	// Changed is false when the release was live already, and no new one was recorded.
	Changed   bool             `json:"changed"`
	Status    release.Status   `json:"status"`
	Commit    string           `json:"commit"`
	Dirty     bool             `json:"dirty"`
	Cause     string           `json:"cause"`
	Images    []target.Image   `json:"images"`
	Changes   []release.Change `json:"changes"`
	Workloads []rollout.Result `json:"workloads"`
	Addresses []string         `json:"addresses"`
	Seconds   float64          `json:"seconds"`
	Phases    []Phase          `json:"phases"`

	CustomResources []rollout.ResourceResult `json:"customResources"`
	// UndoneBy is the release by which --atomic went back.
	UndoneBy int `json:"undoneBy,omitempty"`
	// NotUndone is set for a rollback, and for --atomic's.
	NotUndone *release.Effects `json:"notUndone,omitempty"`

	// Only is the argument of --only, and HooksSkipped says that a hook was due and did not run.
	Only         []string `json:"only,omitempty"`
	HooksSkipped bool     `json:"hooksSkipped,omitempty"`
	// Backups were taken ahead of the release, and Restored were loaded by it.
	Backups  []release.Backup `json:"backups,omitempty"`
	Restored []release.Backup `json:"restored,omitempty"`
	// RestoreCommand would also undo what the hooks of NotUndone did to the data. It is empty if there is no backup for that.
	RestoreCommand string `json:"-"`

	// Selected are the images that come from the working tree: with --only, not all of them.
	Selected []string `json:"-"`
	// Taken are the objects that --only takes from it. It is nil without --only.
	Taken map[manifest.Key]bool `json:"-"`
	// Objects are the app's, as the cluster has them.
	Objects []*manifest.Object `json:"-"`
	Session *target.Session    `json:"-"`

	// secretKeys are the keys of `secrets:` that the release has changed.
	secretKeys []release.SecretKey
}

// Took is how long the command ran.
func (r *Result) Took() time.Duration { return time.Duration(r.Seconds * float64(time.Second)) }

// CanForward reports whether `shipit forward` has a port to listen on.
func (r *Result) CanForward() bool {
	return len(r.Session.App.Config.Ports) > 0 || slices.ContainsFunc(r.Objects, func(o *manifest.Object) bool {
		if !manifest.KeyOf(o).Is(manifest.Service) {
			return false
		}
		service, err := manifest.As[corev1.Service](o)
		isTCP := func(port corev1.ServicePort) bool { return port.Protocol == corev1.ProtocolTCP }
		return err == nil && len(service.Spec.Selector) > 0 && slices.ContainsFunc(service.Spec.Ports, isTCP)
	})
}

func (r releaser) result(p plan.Plan, done outcome) *Result {
	record := done.record
	result := &Result{
		Where: r.session.Where(), Release: record.Number, Changed: done.changed, Status: done.status,
		Commit: record.Commit, Dirty: record.Dirty, Cause: record.Cause, Images: target.ImagesOf(p.Facts.Images),
		Changes: []release.Change{}, Taken: p.Facts.Taken, Only: record.Only, HooksSkipped: record.HooksSkipped,
		Objects: done.objects, Addresses: r.session.App.Addresses(done.objects, r.nodeList.Ready()),
		Seconds: target.Seconds(time.Since(r.clock.start)), Phases: r.clock.phases, Session: r.session,
	}
	result.Workloads, result.CustomResources = rollout.Split(done.workloads)
	if done.changed {
		result.Changes = append(result.Changes, record.Changes...)
		result.secretKeys = record.SecretKeys
		result.Backups = record.Backups
	}
	if record.Applied && record.Restoring == nil {
		result.Restored = backupsOf(p.Facts.Backups.Loads)
	}
	return result
}
