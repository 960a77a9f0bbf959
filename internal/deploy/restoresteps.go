package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/pause"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

func (r *stepRun) BackUp(ctx context.Context, step plan.BackUp) error {
	defer r.clock.lap("backup")
	_, err := r.data.takeDue(ctx, r.history, step, release.BeforeRelease, r.record.Number)
	if err == nil || ctx.Err() != nil {
		return err
	}
	if r.record.RollbackOf > 0 {
		return fmt.Errorf("%w\n  to go back without this backup, add --force", err)
	}
	return fmt.Errorf("%w\n  the deploy needs this backup: correct the cause, or take it out of `backups` in deploy.yaml", err)
}

func (r *stepRun) BeginRestore(ctx context.Context, restore plan.Restore) error {
	defer r.clock.lap("backup")
	_, err := r.data.beginRestore(ctx, r.history, restore, r.record.Number)
	return err
}

func (r *stepRun) LoadBackups(ctx context.Context, restore plan.Restore) error {
	defer r.clock.lap("restore")
	return r.data.load(ctx, r.history, restore)
}

func (r *stepRun) EndRestore(ctx context.Context, restore plan.Restore) error {
	// A workload that has left the manifests stays stopped, since it belongs to the release that is being undone.
	wanted := r.plan.Wanted()
	restore.Others = slices.DeleteFunc(slices.Clone(restore.Others), func(ref manifest.Ref) bool { return wanted[ref.Key] == nil })
	started, err := r.data.pauser(r.history).Start(ctx, restore.Others, manifest.StoppedForRestore)
	maps.Copy(r.written, manifest.SetOf(started))
	return err
}

func (k keeper) pauser(history release.History) pause.Client {
	return pause.Client{Objects: k.session.Objects, App: history.Last().Inventory()}
}

// beginRestore records the restore, stops the other workloads, and backs up the data that is to be overwritten.
// If it fails, it starts them again. ahead is the number of the release that restores, or 0.
func (k keeper) beginRestore(
	ctx context.Context, history release.History, restore plan.Restore, ahead int,
) ([]release.Backup, error) {
	last, earlier := history.Last(), history.Restoring()
	if earlier == nil || !earlier.Loading {
		earlier, last.Restoring = nil, &release.Restore{Started: time.Now().UTC(), Backups: backupsOf(restore.Loads)}
	}
	if err := k.session.Records.Save(ctx, last); err != nil {
		return nil, err
	}
	saved, err := k.stopAndBackUp(ctx, history, restore, ahead)
	if err == nil || earlier != nil { // Nothing may run on data that is partly restored.
		return saved, err
	}
	undoing, cancel := kube.Afterwards(ctx)
	defer cancel()
	if _, undoErr := k.pauser(history).Start(undoing, restore.Others, manifest.StoppedForRestore); undoErr != nil {
		return nil, errors.Join(err, undoErr)
	}
	last.Restoring = nil
	return nil, errors.Join(err, k.session.Records.Save(undoing, last))
}

func (k keeper) stopAndBackUp(
	ctx context.Context, history release.History, restore plan.Restore, ahead int,
) ([]release.Backup, error) {
	stopped, err := k.pauser(history).Stop(ctx, restore.Others, manifest.StoppedForRestore)
	if len(stopped) > 0 {
		k.session.App.Console.Note("stopping " + listRefs(manifest.RefsOf(stopped)) + " for the restore")
	}
	if err == nil {
		err = k.pauser(history).AwaitStopped(ctx, restore.Others, k.timeout)
	}
	if err != nil {
		return nil, err
	}
	step := plan.BackUp{Holders: restore.Holders(), Optional: restore.Optional}
	saved, err := k.takeDue(ctx, history, step, release.BeforeRestore, ahead)
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w\n  nothing was overwritten; to restore without a backup of today's data, add --force", err)
	}
	return saved, err
}

// load overwrites the data. Until it has succeeded, the record says that the data may be incomplete.
func (k keeper) load(ctx context.Context, history release.History, restore plan.Restore) error {
	err := k.overwrite(ctx, history, restore)
	if err == nil || ctx.Err() != nil || history.Restoring() == nil {
		return err
	}
	return fmt.Errorf("%w\n\n%s\n  the app's other workloads stay stopped until then", err,
		k.session.DescribeRestore(history))
}

func (k keeper) overwrite(ctx context.Context, history release.History, restore plan.Restore) error {
	client, err := k.client()
	for _, holder := range restore.Holders() {
		if err == nil {
			err = client.CheckUp(ctx, holder)
		}
	}
	if err != nil {
		return err
	}
	// An earlier restore may have left data unfinished that this one does not cover.
	last, earlier, loaded := history.Last(), history.Restoring(), backupsOf(restore.Loads)
	left := slices.DeleteFunc(slices.Clone(earlier.Backups), func(b release.Backup) bool {
		return slices.ContainsFunc(loaded, func(l release.Backup) bool { return l.Name == b.Name })
	})
	last.Restoring = &release.Restore{Started: earlier.Started, Backups: slices.Concat(left, loaded), Loading: true}
	forgetLaterHooks(history, loaded)
	if err := k.session.Records.Save(ctx, last); err != nil {
		return err
	}
	for _, load := range restore.Loads {
		b := load.Backup
		k.session.App.Console.Note(fmt.Sprintf("restoring %s (%s) in %s", b.Name, bytesize.Format(b.Size),
			load.Into.Workload))
		if err := client.Load(ctx, load); err != nil {
			return fmt.Errorf("restoring %s: %w", b.Name, err)
		}
	}
	finished := *last
	finished.Restoring = nil
	if len(left) > 0 {
		finished.Restoring = &release.Restore{Started: earlier.Started, Backups: left, Loading: true}
	}
	saving, cancel := kube.Afterwards(ctx)
	defer cancel()
	if err := k.session.Records.Save(saving, &finished); err != nil {
		return err
	}
	*last = finished
	return nil
}

// forgetLaterHooks makes the hooks that have run since the backups due again, since the data no longer has their work.
func forgetLaterHooks(history release.History, loaded []release.Backup) {
	last, then := history.Last(), history.Last()
	for _, b := range loaded {
		record := history.Find(b.After)
		if record == nil ||
			!slices.ContainsFunc(history.Backups(), b.Same) { // Its number may be one of another history.
			record = &release.Record{}
		}
		if record.Number < then.Number {
			then = record
		}
	}
	rollsBack := last.RollbackOf > 0 && last.Status == release.Deploying // Its code suits the data.
	last.HookSums, last.HooksDue = then.HookSums, !rollsBack && (last.HooksDue || then != last)
}

func backupsOf(loads []plan.Load) (backups []release.Backup) {
	for _, load := range loads {
		backups = append(backups, load.Backup)
	}
	return backups
}
