package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

// keeper takes, restores and removes the backups of one app. Its methods that take a history update that history's
// newest record, and store it. The caller holds the lock.
type keeper struct {
	session *target.Session
	// dir is deploy.yaml's backupDir.
	dir     string
	timeout time.Duration
}

func (k keeper) client() (backup.Client, error) {
	folder, err := k.session.BackupFolder(k.dir)
	return backup.Client{Objects: k.session.Objects, Folder: folder, Report: k.session.App.Console,
		Timeout: k.timeout}, err
}

// take takes one backup. ahead is the number of the release that needs it, or 0.
func (k keeper) take(
	ctx context.Context, history release.History, holder plan.Holder, reason release.Reason, ahead int,
) (release.Backup, error) {
	b := release.Backup{Reason: reason, Release: ahead, After: cmp.Or(ahead, history.Next()) - 1}
	b.HalfRestored = history.Restoring().Overwrites(holder.Name)
	client, err := k.client()
	if err == nil {
		b, err = client.Take(ctx, holder, b)
	}
	if err != nil {
		return b, err
	}
	a := k.session.App
	a.Console.Note(fmt.Sprintf("backed up %s (%s) to %s", b.Name, bytesize.Format(b.Size), b.Path))
	if root := a.Project.Repo.Root(); k.dir != "" && root != "" && realpath.Within(root, k.dir) {
		err = client.Folder.HideFromGit()
	}
	last := history.Last()
	if last == nil {
		return b, err
	}
	// Without this, a nightly backup would make the record grow for as long as nothing is deployed.
	last.Backups = slices.DeleteFunc(append(slices.Clone(last.Backups), b), func(old release.Backup) bool {
		_, here := client.Folder.Locate(old)
		return old.Reason == release.ByHand && old.Host == b.Host && !here
	})
	saving, cancel := kube.Afterwards(ctx)
	defer cancel()
	return b, cmp.Or(err, k.session.Records.Save(saving, last))
}

// takeDue takes a step's backups, except those that fail and may be left out. It tells the user of those.
func (k keeper) takeDue(
	ctx context.Context, history release.History, step plan.BackUp, reason release.Reason, ahead int,
) (taken []release.Backup, failure error) {
	last := history.Last()
	due := slices.DeleteFunc(slices.Clone(step.Holders), func(holder plan.Holder) bool {
		isTaken := func(b release.Backup) bool { return b.Name == holder.Name }
		return step.Again && slices.ContainsFunc(last.Backups, isTaken)
	})
	started, err := k.startStopped(ctx, history, due, "backup")
	defer func() { failure = errors.Join(failure, k.stopAgain(ctx, history, started)) }()
	if err != nil {
		return nil, err
	}
	for _, holder := range due {
		b, err := k.take(ctx, history, holder, reason, ahead)
		_, down := errors.AsType[*backup.DownError](err)
		// What an interrupted restore has left may not be fit for a dump, and must not block the restore that repairs it.
		repairs := reason == release.BeforeRestore && b.HalfRestored
		switch {
		case err == nil:
			taken = append(taken, b)
		case ctx.Err() != nil:
			return taken, ctx.Err()
		case !down && !step.Optional && !repairs:
			return taken, fmt.Errorf("backing up %s: %w", holder.Name, err)
		case !step.Early:
			k.session.App.Console.Warn(fmt.Sprintf("no backup of %s was taken: %v", holder.Name, err))
			if ahead > 0 && !slices.Contains(last.Missed, holder.Name) {
				last.Missed = append(slices.Clip(last.Missed), holder.Name)
				if err := k.session.Records.Save(ctx, last); err != nil {
					return taken, err
				}
			}
		}
	}
	return taken, nil
}

// trim removes this machine's backups that no kept release needs.
func (k keeper) trim(ctx context.Context, history, kept release.History) error {
	expired := backup.Expired(history, kept)
	if len(expired) == 0 {
		return nil
	}
	folder, err := k.session.BackupFolder(k.dir)
	if err != nil {
		return err
	}
	host, _ := os.Hostname()
	for _, record := range history {
		left := slices.DeleteFunc(slices.Clone(record.Backups), func(b release.Backup) bool {
			if err != nil || !slices.ContainsFunc(expired, b.Same) {
				return false
			}
			_, here := folder.Locate(b)
			var removed bool
			removed, err = folder.Remove(b)
			return removed || !here && b.Host == host
		})
		if len(left) < len(record.Backups) {
			record.Backups = left
			err = cmp.Or(err, k.session.Records.Save(ctx, record))
		}
	}
	return err
}

// Backup takes the backups of these names now, or with none all of them. It returns those taken, with an error too.
func Backup(ctx context.Context, opts target.Options, names []string) ([]release.Backup, error) {
	s, history, err := openToChange(ctx, opts, "backup")
	if err != nil {
		return nil, err
	}
	if len(history) == 0 {
		return nil, fmt.Errorf("%s is not deployed, so there is nothing to back up", s.Owner)
	}
	declared, err := s.Backups(history)
	if err != nil {
		return nil, err
	}
	sources, err := backup.Select(declared.Sources, names)
	if err != nil {
		return nil, target.Usage(err)
	}
	k := keeper{s, declared.Dir, s.App.Config.Timeout}
	if err := s.CheckBackupFolder(k.dir); err != nil {
		return nil, err
	}
	s.MaskReleases(ctx)
	return withLock(ctx, s, lock.Self("backup"), func(ctx context.Context, history release.History) (taken []release.Backup, _ error) {
		var failures []error
		for _, source := range sources { // One database that is down must not cost the others their backups.
			var b release.Backup
			holder, err := plan.FindHolder(source, history.Deployed())
			if err == nil {
				b, err = k.take(ctx, history, holder, release.ByHand, 0)
			}
			if isStoppedByUser(err) { // It is not started, since this may be cron in the middle of the user's maintenance.
				err = fmt.Errorf("%w\n  `%s` starts only that", err, s.App.Options.Command("start "+holder.Workload.String()))
			}
			if err == nil {
				taken = append(taken, b)
			} else {
				failures = append(failures, fmt.Errorf("backing up %s: %w", source.Name, err))
			}
		}
		return taken, errors.Join(failures...)
	})
}

func isStoppedByUser(err error) bool {
	down, ok := errors.AsType[*backup.DownError](err)
	return ok && down.StoppedByUser
}

// warnOfNoBackup precedes the question of `down --volumes`, which the user may answer in the belief that one is taken.
func warnOfNoBackup(ctx context.Context, s *target.Session, history release.History) {
	declared, _ := s.Backups(history) // backUpBeforeDown reports the error.
	for _, source := range declared.Sources {
		reason := source.In + " is not deployed"
		if holder, err := plan.FindHolder(source, history.Deployed()); err == nil {
			err = backup.Client{Objects: s.Objects}.CheckUp(ctx, holder)
			if _, down := errors.AsType[*backup.DownError](err); !down || isStoppedByUser(err) {
				continue
			}
			reason = err.Error()
		}
		s.App.Console.Warn(fmt.Sprintf("%s cannot be backed up before its data is deleted: %s", source.Name, reason))
	}
}

// backUpBeforeDown precedes `down --volumes`.
func backUpBeforeDown(ctx context.Context, s *target.Session, history release.History) ([]release.Backup, error) {
	declared, err := s.Backups(history)
	if err != nil {
		return nil, err
	}
	var step plan.BackUp
	for _, source := range declared.Sources {
		if holder, err := plan.FindHolder(source, history.Deployed()); err == nil {
			step.Holders = append(step.Holders, holder)
		}
	}
	if len(step.Holders) == 0 {
		return nil, nil
	}
	k := keeper{s, declared.Dir, s.App.Config.Timeout}
	if err := s.CheckBackupFolder(k.dir); err != nil {
		return nil, err
	}
	s.MaskReleases(ctx)
	taken, err := k.takeDue(ctx, history, step, release.BeforeDown, 0)
	if err != nil {
		return nil, fmt.Errorf("%w\n  nothing was removed; to delete the data with no backup, run `%s` first",
			err, s.App.Options.Command("down"))
	}
	return taken, nil
}
