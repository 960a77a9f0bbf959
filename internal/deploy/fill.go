package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Filled is what `fill` did for one app.
type Filled struct {
	target.Where
	Images []FilledImage `json:"filledImages"`
	// Bytes is what each node was sent.
	Bytes map[string]int64 `json:"bytes"`
	// Errors say why a node still lacks an image that a pod may need now.
	Errors []string `json:"errors"`
	// Warnings are about the other images, and the nodes that take no pods.
	Warnings []string `json:"warnings"`
}

// FilledImage is an image that a node lacked, and now has.
type FilledImage struct {
	Node string `json:"node"`
	Ref  string `json:"ref"`
}

// Fill gives the nodes the images that they lack, for every app that the options select. It records
// no release. An app that cannot be repaired stops no other: there are results along with the error.
func Fill(ctx context.Context, opts target.Options) ([]Filled, error) {
	sessions, err := target.OpenDeployed(ctx, opts)
	if err != nil {
		return nil, err
	}
	store, err := build.OpenStore(opts.CacheDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = store.Close() }()
	f := &filler{store: store, unreachable: map[string]error{}, warned: map[string]bool{}}
	var apps []*appFill
	for _, s := range sessions {
		apps = append(apps, newAppFill(f, s))
	}
	// Repair the running images of every app first, so that no earlier release uses up the time or disk space that
	// they need.
	for _, earlier := range []bool{false, true} {
		for _, a := range unlockedFirst(ctx, apps) {
			a.fill(ctx, earlier)
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
	}
	results := []Filled{}
	var failures []error
	for _, a := range apps {
		if a.moved {
			continue
		}
		results = append(results, a.result)
		for _, text := range a.result.Errors {
			failures = append(failures, fmt.Errorf("%s: %s", a.session.Owner, text))
		}
	}
	return results, errors.Join(failures...)
}

// unlockedFirst puts the apps that are being deployed last, so that waiting for their locks does not hold up the
// others.
func unlockedFirst(ctx context.Context, apps []*appFill) []*appFill {
	var free, locked []*appFill
	for _, a := range apps {
		if a.finished {
			continue
		}
		if _, held, _ := lock.Peek(ctx, a.session.Cluster.Leases, a.session.Owner); held {
			locked = append(locked, a)
		} else {
			free = append(free, a)
		}
	}
	return append(free, locked...)
}

// filler is the state that the apps of one `fill` share. The apps are filled one at a time.
type filler struct {
	store *build.Store
	nodes *ship.NodeList // nil until an app needs them
	// unreachable has each node's error, so that it is waited for only once.
	unreachable map[string]error

	warning sync.Mutex // held to add a warning, which nodes do side by side
	warned  map[string]bool
}

func (f *filler) listNodes(ctx context.Context, s *target.Session) (ship.NodeList, error) {
	if f.nodes == nil {
		nodes, err := s.Nodes().List(ctx)
		if err != nil {
			return nodes, err
		}
		f.nodes = &nodes
	}
	return *f.nodes, nil
}

// imageGroup is the images of one release, or the earlier ones that still run, with the nodes that need them.
type imageGroup struct {
	record   *release.Record
	subject  string
	requests []ship.Request
}

// groupOf places a release's images.
func (a *appFill) groupOf(ctx context.Context, record *release.Record, nodes ship.NodeList) (imageGroup, error) {
	group := imageGroup{record: record, subject: fmt.Sprintf("release %d: %s", record.Number, record.Message)}
	images := ship.Imported(record.Images)
	if len(images) == 0 {
		return group, nil
	}
	objects, err := a.session.Records.Manifests(ctx, record)
	if err != nil {
		return group, err
	}
	placed := nodes.Place(objects, ship.Refs(images))
	for _, name := range placed.NotReady {
		a.warn(name + " is NotReady, so it is skipped: run `shipit fill` again once it is Ready")
	}
	for _, image := range images {
		group.requests = append(group.requests, ship.Request{Name: image.Name, Targets: placed.Targets[image.Name], Restore: &image})
	}
	return group, nil
}

// liveGroups returns the images that pods may need now. It may return groups along with an error.
func (a *appFill) liveGroups(ctx context.Context, history release.History, nodes ship.NodeList) ([]imageGroup, error) {
	var groups []imageGroup
	var failure error
	if current := history.Current(); current != nil {
		group, err := a.groupOf(ctx, current, nodes)
		groups, failure = append(groups, group), err
	}
	inUse, err := ship.EarlierImagesInUse(ctx, a.session.Objects, history, nodes)
	if err != nil {
		return groups, errors.Join(failure, fmt.Errorf("looking for earlier images that still run: %w", err))
	}
	for _, r := range inUse.Requests() {
		record := history.Newest(func(record *release.Record) bool { return hasImage(record, *r.Restore) })
		groups = append(groups, imageGroup{record, fmt.Sprintf("release %d, which still runs: %s", record.Number, record.Message), []ship.Request{r}})
	}
	return groups, failure
}

// earlierGroups has the other kept releases, newest first.
func (a *appFill) earlierGroups(ctx context.Context, history release.History, nodes ship.NodeList) (groups []imageGroup, failure error) {
	for _, record := range slices.Backward(earlierKept(history)) {
		group, err := a.groupOf(ctx, record, nodes)
		groups, failure = append(groups, group), errors.Join(failure, err)
	}
	return groups, failure
}

func earlierKept(history release.History) release.History {
	return slices.DeleteFunc(history.Kept(), func(r *release.Record) bool { return r == history.Current() })
}

func hasImage(record *release.Record, image release.Image) bool {
	other, _ := record.Image(image.Name)
	return other.Ref == image.Ref
}

func hasImported(history release.History) bool {
	return len(ship.Imported(history.Kept().Images())) > 0
}

// withNodes adds nodes to a record, and saves it if that is a change.
func (a *appFill) withNodes(ctx context.Context, record release.Record, names []string) (release.Record, error) {
	if !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(record.Nodes, name) }) {
		return record, nil
	}
	record.Nodes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(record.Nodes, names))))
	err := a.session.Records.Save(ctx, &record)
	return record, err
}
