package nodeimage

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
)

// Use is the strongest hold that any container has on an image.
type Use int

const (
	Unused Use = iota
	// Stopped is a container of a pod that has ended. After a reboot, every pod looks so for a moment.
	Stopped
	Live
)

// Retain drops the owner's mark from every image but those in keep, and deletes shipit's images
// that have no owner left and that no container uses. It returns their names in short form.
func (o Owner) Retain(ctx context.Context, keep []string) (removed []string, err error) {
	kept := map[string]bool{}
	for _, ref := range keep {
		name, err := Name(ref)
		if err != nil {
			return nil, err
		}
		kept[name] = true
	}
	all, err := o.Store.List(ctx)
	if err != nil {
		return nil, err
	}
	var orphans []Record
	for _, record := range all {
		if !record.Ours() || kept[record.Name] {
			continue
		}
		if record.Labels[labelOwner+o.ID] != "" {
			record, err = o.Store.Label(ctx, record.Name, map[string]string{labelOwner + o.ID: ""})
			if errdefs.IsNotFound(err) {
				continue
			} else if err != nil {
				return nil, err
			}
		}
		if !record.others(labelOwner, "") {
			orphans = append(orphans, record)
		}
	}
	if len(orphans) == 0 {
		return nil, nil
	}
	inUse, err := o.Store.InUse(ctx)
	if err != nil {
		return nil, err
	}
	// Stopped containers do not hold an image if the owner keeps nothing. Such an owner will not call Retain again,
	// and the kubelet may take a minute to remove the containers of its deleted pods.
	holds := func(id string) bool { return inUse[id] == Live || (inUse[id] == Stopped && len(keep) > 0) }
	collect := !o.CollectLater || len(keep) == 0
	podImages := sync.OnceValues(func() ([]string, error) { return o.PodImages(ctx) })
	for i, record := range orphans {
		sameImage := func(r Record) bool { return r.Target.Digest == record.Target.Digest }
		busy := holds(record.Labels[labelConfig]) || slices.ContainsFunc(all, func(r Record) bool { return sameImage(r) && holds(r.Name) })
		// Another app may run the same content under its own name for good, as it does with a third party's image.
		sharedContent := busy && len(keep) == 0 && o.PodImages != nil && !record.mayBeAmong(podImages())
		if busy = busy && !sharedContent; busy && record.Labels[labelPinned] == "" {
			continue
		}
		// The records that CRI has added are deleted with the image's last name, and before it. If this process died
		// after deleting the name, nothing would show that those records were shipit's.
		aliases := slices.DeleteFunc(slices.Clone(all), func(r Record) bool { return !sameImage(r) || r.Name == record.Name })
		if sharedContent || slices.ContainsFunc(aliases, func(r Record) bool { return !r.isAliasOf(record) }) {
			aliases = nil
		}
		gone, err := o.remove(ctx, record.Name, aliases, busy, collect && i == len(orphans)-1)
		if err != nil && !errdefs.IsNotFound(err) {
			return removed, err
		}
		if gone {
			all = slices.DeleteFunc(all, func(r Record) bool { return r.Name == record.Name })
			removed = append(removed, shortName(record.Name))
		}
	}
	return removed, nil
}

// mayBeAmong is true if the references could not be listed.
func (r Record) mayBeAmong(refs []string, listErr error) bool {
	return listErr != nil || slices.ContainsFunc(refs, func(ref string) bool {
		name, err := Name(ref)
		return err == nil && name == r.Name
	})
}

// isAliasOf reports whether CRI has added a record for one with the same target: by ID or, in a pull from a mirror, by digest.
func (r Record) isAliasOf(named Record) bool {
	return r.Name == named.Labels[labelConfig] || (mirrorname.Is(r.Name) && strings.Contains(r.Name, "@") && !r.Ours())
}

// remove deletes an ownerless record. One that is busy only loses its pin, so that the kubelet can
// collect it even if shipit never comes back.
func (o Owner) remove(ctx context.Context, name string, aliases []Record, busy, collect bool) (gone bool, err error) {
	window, cancel := context.WithTimeout(ctx, removalTime)
	defer cancel()
	record, err := o.Store.Label(window, name, map[string]string{labelRemoving + o.ID: "true", labelPinned: ""})
	if err != nil {
		return false, err
	}
	owned := record.others(labelOwner, "")
	if busy || owned || !record.Ours() || record.others(labelRemoving, o.ID) {
		undo := map[string]string{labelRemoving + o.ID: ""}
		if owned {
			undo[labelPinned] = "pinned"
		}
		_, err = o.Store.Label(ctx, name, undo)
		return false, err
	}
	for _, alias := range aliases {
		if err := o.Store.Delete(window, alias.Name, false); err != nil && !errdefs.IsNotFound(err) {
			return false, err
		}
	}
	if err := window.Err(); err != nil {
		return false, err
	}
	// The record goes at once; only the collection that follows may outlast the window.
	err = o.Store.Delete(ctx, name, collect)
	return err == nil, err
}

func shortName(name string) string {
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		return reference.FamiliarString(named)
	}
	return name
}
