package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// RestoreOptions adjust a restore.
type RestoreOptions struct {
	// Number is the release ahead of which the backups were taken, and File is one dump. With neither, the newest are loaded.
	Number  int
	File    string
	Timeout time.Duration
	// Force overrides protect, the check of a file's environment, and a failure to back up what is overwritten.
	Force bool
	// Confirm is called once the files have been checked, and before anything changes.
	Confirm func(*Restoration) error
}

// Restoration is what a restore overwrites, and with what.
type Restoration struct {
	target.Where
	// Restored have the workload and the command with which they are loaded.
	Restored []release.Backup `json:"restored"`
	// Stopped are the workloads that do not run meanwhile.
	Stopped []manifest.Key `json:"stopped"`
	// Backups are of the data that was overwritten.
	Backups []release.Backup `json:"backups"`
	// HooksDue says that the data is from before the current release, whose hooks it may lack.
	HooksDue bool `json:"hooksDue,omitempty"`
}

// Restore loads backups into the running app. It records no release.
func Restore(ctx context.Context, opts target.Options, restore RestoreOptions) (*Restoration, error) {
	s, history, err := openToChange(ctx, opts, "restore")
	if err != nil {
		return nil, err
	}
	if len(history) == 0 {
		return nil, fmt.Errorf("%s is not deployed, so there is nothing to restore into\n  run `%s` first", s.Owner,
			opts.Command("up"))
	}
	r, err := newRestorer(s, history, restore)
	if err != nil {
		return nil, err
	}
	chosen, err := r.choose()
	if err != nil {
		return nil, err
	}
	steps, result, err := r.prepare(ctx, chosen, history.Deployed())
	if err == nil {
		err = r.checkUp(ctx, steps)
	}
	if err == nil {
		err = restore.Confirm(result)
	}
	if err != nil {
		return nil, err
	}
	s.MaskReleases(ctx)
	return withLock(ctx, s, lock.Self("restore"), func(ctx context.Context, now release.History) (_ *Restoration, failure error) {
		if err := checkSameRelease(history, now); err != nil {
			return nil, err
		}
		_, err := r.startStopped(ctx, now, steps.Holders(), "restore")
		defer func() { failure = errors.Join(failure, r.stopAgain(ctx, now, workloadsOf(steps.Holders()))) }()
		if err == nil {
			err = r.checkUp(ctx, steps)
		}
		if err != nil {
			return nil, err
		}
		saved, err := r.beginRestore(ctx, now, steps, 0)
		if err == nil {
			err = r.load(ctx, now, steps)
		}
		if err != nil {
			return nil, err
		}
		result.Backups = append(result.Backups, saved...)
		result.HooksDue = now.Last().HooksDue && len(s.App.Config.Hooks.Pre) > 0
		if err := r.startAndAwait(ctx, now, steps); err != nil {
			return result, fmt.Errorf("the data is restored, but the app has not started again: %w", err)
		}
		return result, nil
	})
}

// checkSameRelease refuses to go on with what the user agreed to before the lock was taken, if that may be out of date.
func checkSameRelease(before, now release.History) error {
	if now.Next() != before.Next() {
		return errors.New("the app was deployed meanwhile, and nothing was restored\n  run the command again")
	}
	return nil
}

// restorer works out a restore from the records as they were before the lock.
type restorer struct {
	keeper
	history  release.History
	declared plan.Backups
	folder   backup.Folder
	opts     RestoreOptions
}

func newRestorer(s *target.Session, history release.History, opts RestoreOptions) (restorer, error) {
	declared, err := s.Backups(history)
	if err != nil {
		return restorer{}, err
	}
	folder, err := s.BackupFolder(declared.Dir)
	k := keeper{s, declared.Dir, cmp.Or(opts.Timeout, s.App.Config.Timeout)}
	return restorer{k, history, declared, folder, opts}, err
}

func (r restorer) listAdvice() string {
	options := r.session.App.Options
	return fmt.Sprintf("`%s` lists the backups, and `%s` loads any of them", options.Command("backup --list"),
		options.Command("restore FILE"))
}

// choose finds the backups that the options name.
func (r restorer) choose() ([]release.Backup, error) {
	if r.opts.File != "" {
		b, err := r.describeFile()
		return []release.Backup{b}, err
	}
	if number := r.opts.Number; number > 0 {
		if record := r.history.Find(number); record != nil && len(backup.AheadOf(record)) > 0 {
			return backup.AheadOf(record), nil
		}
		return nil, fmt.Errorf("there is no backup from ahead of release %d\n  %s", number, r.listAdvice())
	}
	if unfinished := r.history.Restoring(); unfinished != nil {
		return unfinished.Backups, nil
	}
	stored, unusable, err := r.folder.List()
	if err = cmp.Or(err, errors.Join(unusable...)); err != nil { // The unreadable one may be the newest.
		return nil, fmt.Errorf("%w\n  %s", err, r.listAdvice())
	}
	newest := slices.DeleteFunc(backup.Newest(backup.Merge(r.history.Backups(), stored)), func(b release.Backup) bool {
		return len(r.declared.Sources) > 0 && !slices.ContainsFunc(r.declared.Sources, func(s release.Source) bool { return s.Name == b.Name })
	})
	if len(newest) == 0 {
		return nil, fmt.Errorf("%s has no backup to restore\n  %s", r.session.Owner, r.listAdvice())
	}
	return newest, nil
}

// describeFile finds a dump's checksum in the records, or else in the description beside it.
func (r restorer) describeFile() (release.Backup, error) {
	path, err := filepath.Abs(r.opts.File)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return release.Backup{}, target.Usage(fmt.Errorf("%q is neither a release's number nor a backup's file\n  %s",
			r.opts.File, r.listAdvice()))
	}
	for _, b := range r.history.Backups() {
		if filepath.Base(b.Path) == filepath.Base(path) {
			b.Path = path
			return b, nil
		}
	}
	found, err := backup.Describe(path)
	if err != nil {
		return found.Backup, fmt.Errorf("%w\n  keep a dump together with its .json file; `shipit exec` can load any other file", err)
	}
	owner := manifest.Owner{App: found.App, Environment: found.Environment, Namespace: found.Namespace}
	if owner != r.session.Owner && !r.opts.Force {
		return found.Backup, fmt.Errorf("this backup is of %s,\n  and not of %s\n  to load it here all the same, add --force",
			owner, r.session.Owner)
	}
	return found.Backup, nil
}

// prepare checks that the backups can be loaded into these objects, and that their files are whole.
func (r restorer) prepare(
	ctx context.Context, chosen []release.Backup, objects []manifest.Ref,
) (plan.Restore, *Restoration, error) {
	s := r.session
	if current := r.history.Current(); !r.opts.Force && (s.App.Config.Protect || current != nil && current.Protected) {
		return plan.Restore{}, nil, fmt.Errorf("%s is protected, and a restore overwrites its data\n  to restore it, add --force", s.Owner)
	}
	if err := s.CheckBackupFolder(r.dir); err != nil {
		return plan.Restore{}, nil, err
	}
	result := &Restoration{Where: s.Where(), Stopped: []manifest.Key{}, Backups: []release.Backup{}}
	var loads []plan.Load
	for _, b := range chosen {
		into, err := backup.Destination(b, r.declared.Sources, objects)
		if err != nil {
			return plan.Restore{}, nil, err
		}
		b, here := r.folder.Locate(b)
		if !here {
			return plan.Restore{}, nil, r.notHere(b)
		}
		if err := backup.Verify(ctx, b); err != nil {
			return plan.Restore{}, nil, fmt.Errorf("%w\n  nothing was changed\n  %s", err, r.listAdvice())
		}
		loads = append(loads, plan.Load{Into: into, Backup: b})
		b.Source = into.Source
		result.Restored = append(result.Restored, b)
	}
	steps := plan.NewRestore(loads, slices.Concat(objects, r.history.Last().Inventory()), r.opts.Force)
	deployed := r.history.Deployed()
	for _, ref := range steps.Others {
		if slices.Contains(deployed, ref) {
			result.Stopped = append(result.Stopped, ref.Key)
		}
	}
	return steps, result, nil
}

func (r restorer) notHere(b release.Backup) error {
	if host, _ := os.Hostname(); host == b.Host {
		return fmt.Errorf("the backup of %s is missing on %s\n  it was at %s\n  %s", b.Name, b.Host, b.Path, r.listAdvice())
	}
	return fmt.Errorf("the backup of %s is not on this machine, but on %s\n  it is at %s\n  run the command there, or copy the file to %s",
		b.Name, b.Host, b.Path, r.folder.Path())
}

// checkUp refuses a restore that has no pod to run in, before any workload is stopped for it. One that the user has
// stopped gets a pod for the restore.
func (r restorer) checkUp(ctx context.Context, steps plan.Restore) error {
	client, err := r.client()
	if err != nil {
		return err
	}
	for _, holder := range steps.Holders() {
		if err := client.CheckUp(ctx, holder); err != nil && !isStoppedByUser(err) {
			return fmt.Errorf("%s cannot be restored: %w\n  `%s` shows why", holder.Name, err,
				r.session.App.Options.Command("status"))
		}
	}
	return nil
}

func (r restorer) startAndAwait(ctx context.Context, history release.History, steps plan.Restore) error {
	if history.Restoring() != nil {
		return errors.New(r.session.DescribeRestore(history))
	}
	started, err := r.pauser(history).Start(ctx, steps.Others, manifest.StoppedForRestore)
	if err != nil || len(started) == 0 {
		return err
	}
	return r.await(ctx, history, started)
}
