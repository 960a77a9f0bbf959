package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Shown is one release in full.
type Shown struct {
	Release
	// ImageChanges is absent if a record by an earlier shipit has lost its manifests.
	ImageChanges []release.ImageChange `json:"imageChanges,omitzero"`
	// ComparedWith is the release that ImageChanges start from: that of --against, or else the one applied before.
	ComparedWith int         `json:"comparedWith,omitempty"`
	Against      *Comparison `json:"against,omitempty"`
}

// Comparison is what differs from another release.
type Comparison struct {
	Release Release      `json:"release"`
	Objects []ObjectDiff `json:"objects"`
	// Effects are those of the releases after the older of the two, up to the newer.
	release.Effects
	// Unknown lists what could not be compared, each with the reason.
	Unknown []string `json:"unknown"`
}

// ObjectDiff is an object in two releases, as YAML with no Secret's value in it. One side may be empty.
type ObjectDiff struct {
	manifest.Key
	Before string `json:"before"`
	After  string `json:"after"`
}

// Show describes a release, or with the number 0 the current one. It compares it with the release
// against, unless that is 0.
func Show(ctx context.Context, s *target.Session, number, against int) (Shown, error) {
	releases, stored, err := readHistory(ctx, s)
	if err != nil {
		return Shown{}, err
	}
	history := stored.History
	if number == 0 && len(history) == 0 {
		return Shown{}, fmt.Errorf("%s has no release yet%s", s.Owner, s.ElsewhereHint(ctx))
	}
	if number == 0 {
		number = cmp.Or(history.Current(), history.Last()).Number
	}
	for _, n := range []int{number, against} {
		if n > 0 && history.Find(n) == nil {
			return Shown{}, fmt.Errorf("there is no release %d\n  `%s` lists them", n, s.App.Options.Command("history"))
		}
	}
	record, other := history.Find(number), history.Find(against)
	if other == nil {
		other = history.Newest(func(r *release.Record) bool { return r.Number < number && r.Applied })
	}
	shown := Shown{Release: releases[slices.Index(history, record)]}
	before, after := []release.Container{}, containersOf(ctx, s, record)
	if other != nil {
		before, shown.ComparedWith = containersOf(ctx, s, other), other.Number
	}
	if before != nil && after != nil {
		shown.ImageChanges = release.ImageChanges(before, after)
	}
	if against == 0 {
		return shown, nil
	}
	shown.Against = &Comparison{
		Release: releases[slices.Index(history, other)], Objects: []ObjectDiff{}, Unknown: []string{},
		Effects: history.EffectsSince(history.Find(min(number, against)), max(number, against)),
	}
	if shown.ImageChanges == nil {
		shown.Against.Unknown = append(shown.Against.Unknown, "the images, which an earlier shipit did not record")
	}
	return shown, shown.Against.compareManifests(ctx, s, other, record)
}

// containersOf takes them from the manifests if an earlier shipit wrote the record. It returns nil if they are not known.
func containersOf(ctx context.Context, s *target.Session, record *release.Record) []release.Container {
	if record.Containers != nil || record.Parts == 0 {
		return record.Containers
	}
	objects, err := s.Records.Manifests(ctx, record)
	if err != nil { // the rest of the record can still be shown
		return nil
	}
	return release.ContainersOf(objects)
}

func (c *Comparison) compareManifests(ctx context.Context, s *target.Session, from, to *release.Record) error {
	var sides [2][]*manifest.Object
	for i, record := range []*release.Record{from, to} {
		if record.Parts == 0 {
			c.Unknown = append(c.Unknown, fmt.Sprintf("the manifests, since release %d is no longer kept", record.Number))
			return nil
		}
		var err error
		if sides[i], err = s.Records.Manifests(ctx, record); err != nil {
			return err
		}
	}
	s.MaskReleases(ctx)
	s.App.Secrets.MaskObjects(slices.Concat(sides[0], sides[1]))
	before, after := manifest.SetOf(sides[0]), manifest.SetOf(sides[1])
	both := manifest.SetOf(slices.Concat(sides[0], sides[1]))
	for _, key := range slices.SortedFunc(maps.Keys(both), manifest.Compare) {
		if manifest.YAML(before[key]) == manifest.YAML(after[key]) {
			continue
		}
		was, is := manifest.MaskedPair(s.App.Secrets.HideDecrypted(sides[1], before[key], after[key]))
		masked := s.App.Console.Masked
		c.Objects = append(c.Objects, ObjectDiff{key, masked(manifest.YAML(was)), masked(manifest.YAML(is))})
	}
	return nil
}
