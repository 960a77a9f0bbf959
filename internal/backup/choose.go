package backup

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// Newest picks the newest backup of each name from a list that is oldest first. It leaves out the data that a restore
// has overwritten, so that a second restore does not undo the first.
func Newest(all []release.Backup) (newest []release.Backup) {
	for _, b := range slices.Backward(all) {
		if b.Reason != release.BeforeRestore && !b.HalfRestored && !hasName(newest, b.Name) {
			newest = append(newest, b)
		}
	}
	slices.SortFunc(newest, func(a, b release.Backup) int { return cmp.Compare(a.Name, b.Name) })
	return newest
}

func hasName(backups []release.Backup, name string) bool {
	return slices.ContainsFunc(backups, func(b release.Backup) bool { return b.Name == name })
}

// AheadOf returns the backups that were taken ahead of a release.
func AheadOf(record *release.Record) []release.Backup {
	return slices.DeleteFunc(slices.Clone(record.Backups), func(b release.Backup) bool { return b.Release != record.Number })
}

// Replaced returns the data as it was when a release was replaced: for each source that fits it, the first backup ahead
// of a later release. That one may have failed, since a hook that fails may have changed the data too. The error names
// a release that came first and had no backup, after which the data may not suit the wanted release.
func Replaced(history release.History, wanted int, fits func(release.Source) bool) (first []release.Backup, err error) {
	gap := func(record *release.Record, name string) error {
		return fmt.Errorf("release %d was deployed with no backup of %s, and may have changed the data", record.Number, name)
	}
	later := slices.DeleteFunc(slices.Clone(history), func(r *release.Record) bool { return r.Number <= wanted })
	for i, record := range later {
		for _, b := range AheadOf(record) {
			if hasName(first, b.Name) || !fits(b.Source) {
				continue
			}
			first = append(first, b)
			undeclared := later[:i].Newest(func(r *release.Record) bool {
				return mayHaveRunHooks(r) && !slices.ContainsFunc(r.Sources, func(s release.Source) bool { return s.Name == b.Name })
			})
			if undeclared != nil {
				err = gap(undeclared, b.Name)
			} else if b.HalfRestored {
				err = fmt.Errorf("the backup of %s ahead of release %d is of data that was only partly restored",
					b.Name, b.Release)
			}
		}
		for _, source := range record.Sources {
			if slices.Contains(record.Missed, source.Name) && !hasName(first, source.Name) && fits(source) {
				err = gap(record, source.Name)
			}
		}
	}
	return first, err
}

func anySource(release.Source) bool { return true }

// mayHaveRunHooks allows for the records of an earlier shipit, which do not say.
func mayHaveRunHooks(r *release.Record) bool {
	return len(r.HooksRun) > 0 || r.HooksRun == nil && r.RollbackOf == 0
}

// Expired returns the backups that deploys have taken, and that nothing needs any more. Needed are those of the kept
// releases, those that a rollback to one would restore, the newest, and those of an unfinished restore.
func Expired(history, kept release.History) []release.Backup {
	all := history.Backups()
	needed := slices.Concat(kept.Backups(), Newest(all))
	for _, record := range kept {
		replaced, _ := Replaced(history, record.Number, anySource)
		needed = append(needed, replaced...)
	}
	if unfinished := history.Restoring(); unfinished != nil {
		needed = append(needed, unfinished.Backups...)
	}
	return slices.DeleteFunc(all, func(b release.Backup) bool {
		return b.Reason != release.BeforeRelease || slices.ContainsFunc(needed, b.Same)
	})
}

// Select picks the sources of these names, or with none all of them.
func Select(sources []release.Source, names []string) ([]release.Source, error) {
	if len(sources) == 0 {
		return nil, errors.New("the app has no backups\n  declare them under `backups` in deploy.yaml")
	}
	var known []string
	for _, source := range sources {
		known = append(known, source.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no backup %q\n  the app has %s; an environment is named with -e", name,
				strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(sources), func(s release.Source) bool {
		return len(names) > 0 && !slices.Contains(names, s.Name)
	}), nil
}

// Destination says where among the objects a backup is loaded, and how. Today's source of its name comes first, since
// the data may have moved. Its restore command is used only if its dump is the same, and so has the same format.
func Destination(b release.Backup, today []release.Source, objects []manifest.Ref) (plan.Holder, error) {
	for _, source := range today {
		if source.Name != b.Name {
			continue
		}
		if source.Dump != b.Dump {
			source.Dump, source.Restore = b.Dump, b.Restore
		}
		if holder, err := plan.FindHolder(source, objects); err == nil {
			return holder, nil
		}
	}
	return plan.FindHolder(b.Source, objects)
}

// CheckSources refuses a backup whose workload or container the manifests lack.
func CheckSources(sources []release.Source, manifests []*manifest.Object) error {
	refs, wanted := manifest.RefsOf(manifests), manifest.SetOf(manifests)
	for _, source := range sources {
		holder, err := plan.FindHolder(source, refs)
		if err != nil {
			return err
		}
		if template := manifest.Template(wanted[holder.Workload.Key]); template != nil {
			containers := slices.Concat(template.Spec.Containers, template.Spec.InitContainers)
			if _, err := podstream.ChooseContainer(containers, template.Annotations, source.Container); err != nil {
				return fmt.Errorf("the backup %s is in %s, which %w", source.Name, holder.Workload, err)
			}
		}
	}
	return nil
}
