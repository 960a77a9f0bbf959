package plan

import (
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// HistoryLength is how many releases stay in the history, besides those that are kept.
const HistoryLength = 100

// Kept is the releases whose manifests and images stay: the last keep healthy ones, one for each of the last keep
// distinct healthy states, the last healthy clean one, the current one and the newest. So does the one that
// --atomic has just gone back to, since the failed deploy advises `rollback N --restore` with its number.
func Kept(history release.History, keep int) release.History {
	clean := history.Newest(func(r *release.Record) bool { return r.Status == release.Healthy && !r.Dirty })
	states := distinctStates(history, keep)
	if current := history.Current(); current != nil && history.Automatic(current) {
		states = append(states, history.Find(current.RollbackOf))
	}
	var kept release.History
	for _, record := range slices.Backward(history) {
		recent := record.Status == release.Healthy && keep > 0
		if recent {
			keep--
		}
		recent = recent || slices.Contains(states, record)
		if record.Parts > 0 && (recent || record == clean || record == history.Current() || record == history.Last()) {
			kept = append(kept, record)
		}
	}
	slices.Reverse(kept)
	return kept
}

// distinctStates picks a release for each of the last n states that were healthy. It prefers a deploy to a rollback,
// since that is the number by which people know the state.
func distinctStates(history release.History, n int) (picked release.History) {
	for _, record := range slices.Backward(history) {
		if record.Status != release.Healthy || record.Parts == 0 {
			continue
		}
		i := slices.IndexFunc(picked, func(other *release.Record) bool { return sameState(history, record, other) })
		switch {
		case i < 0 && len(picked) < n:
			picked = append(picked, record)
		case i >= 0 && picked[i].RollbackOf > 0 && record.RollbackOf == 0:
			picked[i] = record
		}
	}
	return picked
}

// sameState reports whether a rollback to either release would restore the same. The manifests name the images.
func sameState(history release.History, a, b *release.Record) bool {
	original := func(record *release.Record) *release.Record {
		for record.RollbackOf < record.Number && record.RollbackOf > 0 && history.Find(record.RollbackOf) != nil {
			record = history.Find(record.RollbackOf)
		}
		return record
	}
	a, b = original(a), original(b)
	return a == b || a.Sum != "" && a.Sum == b.Sum
}

// leftovers lists every object that earlier releases may have made, and that is not wanted now.
func (p Plan) leftovers() []manifest.Ref {
	if last := p.Facts.History.Last(); last != nil {
		return unwanted(last.Inventory(), p.declared())
	}
	return nil
}

// Dropped is the objects that have left the manifests since the last deploy.
func Dropped(history release.History, wanted manifest.Set) []manifest.Ref {
	var refs []manifest.Ref
	for _, record := range []*release.Record{history.Current(), history.Last()} {
		if record != nil {
			for _, entry := range record.Objects {
				refs = append(refs, entry.Ref)
			}
		}
	}
	return unwanted(refs, wanted)
}

func unwanted(refs []manifest.Ref, wanted manifest.Set) []manifest.Ref {
	seen := map[manifest.Key]bool{}
	return slices.DeleteFunc(refs, func(ref manifest.Ref) bool {
		repeated := seen[ref.Key]
		seen[ref.Key] = true
		return repeated || ref.Shared() || wanted[ref.Key] != nil
	})
}
