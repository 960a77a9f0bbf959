package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Backups are the facts about the app's data.
type Backups struct {
	Sources []release.Source
	Dir     string
	// Loads are what `rollback --restore` restores.
	Loads []Load
	// Optional says that a backup which fails does not stop the release. Skip says that none is taken.
	Optional, Skip bool
	// Inheriting are the new workloads that get a claim which exists already, as after `down`.
	Inheriting []manifest.Key
}

// Holder is a source of backups, with the workload that it names.
type Holder struct {
	release.Source
	Workload manifest.Ref
}

// Load is a backup, and where and how it is restored.
type Load struct {
	Into   Holder
	Backup release.Backup
}

// FindHolder finds the workload that a source names. Its kind must keep a pod running.
func FindHolder(source release.Source, objects []manifest.Ref) (Holder, error) {
	var names []string
	var found []manifest.Ref
	for _, ref := range objects {
		if !ref.Scales() && !ref.Is(manifest.DaemonSet, manifest.Pod) || slices.Contains(found, ref) {
			continue
		}
		names = append(names, ref.String())
		if ref.String() == manifest.LongName(source.In) {
			found = append(found, ref)
		}
	}
	problem := fmt.Sprintf("the backup %s has `in: %s`, but", source.Name, source.In)
	switch len(found) {
	case 0:
		slices.Sort(names)
		return Holder{}, fmt.Errorf("%s the app has no such workload that keeps running\n  it has: %s",
			problem, strings.Join(slices.Compact(names), ", "))
	case 1:
		return Holder{source, found[0]}, nil
	}
	return Holder{}, fmt.Errorf("%s several namespaces have a workload of that name\n  give one of them another name",
		problem)
}

// BackUp takes backups ahead of a release. One whose workload is down is left out, and the user is told.
type BackUp struct {
	Holders []Holder
	// Optional says that a backup which fails is left out too.
	Optional bool
	// Early says that a later step tries again, since the deploy may start a database for its hooks.
	Early bool
	// Again marks that later step. It takes only the backups that are still missing.
	Again bool
}

func (s BackUp) String() string {
	var names []string
	for _, holder := range s.Holders {
		names = append(names, fmt.Sprintf("%s in %s", holder.Name, holder.Workload))
	}
	return "back up " + strings.Join(names, ", ")
}

// Run implements Step.
func (s BackUp) Run(ctx context.Context, x Executor) error { return x.BackUp(ctx, s) }

// Restore describes a restore, whose steps are BeginRestore, LoadBackups and EndRestore.
type Restore struct {
	Loads []Load
	// Others are the workloads that are stopped meanwhile.
	Others []manifest.Ref
	// Optional says that the restore goes on if the data that it overwrites cannot be backed up.
	Optional bool
}

// NewRestore stops all of the app's workloads but those that the backups are loaded into.
func NewRestore(loads []Load, objects []manifest.Ref, optional bool) Restore {
	r := Restore{Loads: loads, Optional: optional}
	for _, ref := range objects {
		holds := func(load Load) bool { return load.Into.Workload.Key == ref.Key }
		if ref.CanStop() && !slices.ContainsFunc(loads, holds) && !slices.Contains(r.Others, ref) {
			r.Others = append(r.Others, ref)
		}
	}
	return r
}

// Holders are where the backups are loaded.
func (r Restore) Holders() (holders []Holder) {
	for _, load := range r.Loads {
		holders = append(holders, load.Into)
	}
	return holders
}

// BeginRestore stops the other workloads, and then backs up the data that is to be overwritten, so that no write is lost.
type BeginRestore struct{ Restore }

func (s BeginRestore) String() string {
	return "stop the other workloads, and " + BackUp{Holders: s.Holders()}.String()
}

// Run implements Step.
func (s BeginRestore) Run(ctx context.Context, x Executor) error {
	return x.BeginRestore(ctx, s.Restore)
}

// LoadBackups overwrites the data. Rolling are the workloads among its holders that have just been changed.
type LoadBackups struct {
	Restore
	Rolling []Change
}

func (s LoadBackups) String() string {
	var names []string
	for _, load := range s.Loads {
		names = append(names, fmt.Sprintf("%s from %s", load.Into.Name, load.Backup.Path))
	}
	return "restore " + strings.Join(names, ", ")
}

// Run implements Step. A program that holds its own data may not become ready until it has the old data back.
func (s LoadBackups) Run(ctx context.Context, x Executor) error {
	stalled := len(s.Rolling) > 0 && x.Stalls(ctx, s.Rolling)
	if err := x.LoadBackups(ctx, s.Restore); err != nil || !stalled {
		return err
	}
	return x.RestartBlocked(ctx, s.Rolling)
}

// EndRestore starts the workloads that BeginRestore stopped.
type EndRestore struct{ Restore }

func (EndRestore) String() string { return "start the other workloads" }

// Run implements Step.
func (s EndRestore) Run(ctx context.Context, x Executor) error { return x.EndRestore(ctx, s.Restore) }

// holders are the sources whose workloads the plan has. --only may leave a new one out.
func (p Plan) holders(keep func(Holder, Change) bool) (holders []Holder) {
	for _, source := range p.Facts.Backups.Sources {
		holder, err := FindHolder(source, RefsOf(p.Changes))
		if c, _ := p.find(holder.Workload.Key); err == nil && !p.Facts.Backups.Skip && keep(holder, c) {
			holders = append(holders, holder)
		}
	}
	return holders
}

// NewHolders are the sources whose workloads this deploy creates.
func (p Plan) NewHolders() []Holder {
	return p.holders(func(_ Holder, c Change) bool { return c.Live == nil })
}

// hooksMeetOldData reports whether a pre hook runs although a new workload's volume may have data already.
func (p Plan) hooksMeetOldData(c Change) bool {
	return p.HasPreHooks() && slices.Contains(p.Facts.Backups.Inheriting, c.Key)
}

// MountsLiveClaim reports whether a workload names one of the app's claims that exists.
func (p Plan) MountsLiveClaim(workload *manifest.Object) bool {
	return slices.ContainsFunc(podRefs(workload), func(key manifest.Key) bool {
		return key.Is(manifest.Claim) && p.Facts.Live[key] != nil
	})
}

// dueBackups are all of them if a pre hook runs, and otherwise those whose workload gets another image.
func (p Plan) dueBackups() []Holder {
	return p.holders(func(holder Holder, c Change) bool {
		if slices.ContainsFunc(p.Facts.Backups.Loads, func(l Load) bool { return l.Into.Name == holder.Name }) {
			return false
		}
		if c.Live == nil {
			return p.hooksMeetOldData(c)
		}
		after := c.After // An admission webhook may have rewritten the live image.
		if after == nil {
			after = c.Wanted
		}
		return p.HasPreHooks() || c.Action != Keep &&
			!maps.Equal(manifest.ContainerImages(c.Live), manifest.ContainerImages(after))
	})
}

// BacksUp reports whether the release begins with a backup.
func (p Plan) BacksUp() bool { return len(p.dueBackups())+len(p.Facts.Backups.Loads) > 0 }

// backupSteps returns the first step of a release that needs backups, or with again the one ahead of its hooks.
func (p Plan) backupSteps(again bool) []Step {
	due := slices.DeleteFunc(p.dueBackups(), func(holder Holder) bool { // A new workload has no pod at first.
		return !again && slices.Contains(p.Facts.Backups.Inheriting, holder.Workload.Key)
	})
	if len(due) == 0 {
		return nil
	}
	return []Step{BackUp{Holders: due, Optional: p.Facts.Backups.Optional, Early: !again &&
		p.HasPreHooks(), Again: again}}
}

// restoreSteps returns the steps of `rollback --restore` before and after the usual apply, and what is left to apply.
// The holders go back first, since the data belongs in the database that the restored release has.
func (p Plan) restoreSteps() (before, after []Step, rest Plan) {
	if len(p.Facts.Backups.Loads) == 0 {
		return nil, nil, p
	}
	objects := RefsOf(p.Changes)
	if last := p.Facts.History.Last(); last != nil {
		objects = append(objects, last.Inventory()...)
	}
	restore := NewRestore(p.Facts.Backups.Loads, objects, p.Facts.Backups.Optional)
	var holders, needed []manifest.Key
	for _, holder := range restore.Holders() {
		c, _ := p.find(holder.Workload.Key)
		holders, needed = append(holders, c.Key), append(needed, podRefs(c.Wanted)...)
	}
	first := p.where(func(c Change) bool { return slices.Contains(holders, c.Key) || slices.Contains(needed, c.Key) })
	rolling := p.where(func(c Change) bool { return slices.Contains(holders, c.Key) && c.Action != Keep })
	before = []Step{BeginRestore{restore}, MarkApplied{p.Configs, true}, Apply{Changes: first},
		LoadBackups{restore, rolling}}
	return before, []Step{EndRestore{restore}}, p.after(first)
}

// data is what the release's record says of the data at first.
func (p Plan) data() release.Data {
	data := release.Data{Sources: p.Facts.Backups.Sources, BackupDir: p.Facts.Backups.Dir}
	if unfinished := p.Facts.History.Restoring(); unfinished != nil && unfinished.Loading {
		data.Restoring = unfinished
	}
	last := p.Facts.History.Last()
	data.HooksDue = last != nil && last.HooksDue && p.Facts.Hooks == nil // A rollback runs no hooks.
	return data
}

// dataNeedsRelease reports whether the data is a reason for a release, even if no object changes.
func (p Plan) dataNeedsRelease() bool {
	last := p.Facts.History.Last()
	return len(p.Facts.Backups.Loads) > 0 || last != nil && last.HooksDue && len(p.Facts.Hooks.Running(Pre)) > 0
}
