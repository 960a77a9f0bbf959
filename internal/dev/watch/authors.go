package watch

// maxEditsDuringHooks is the number of hook runs in a row in which a file's change counts as a person's save.
const maxEditsDuringHooks = 3

// Authors tells a person's saves from what hooks write, when both happen while the hooks run. A
// change is put down to a person only so many times in a row, so that no hook can cause a loop.
type Authors struct{ editsLeft map[Key]int }

// Edited notes files that changed while no hook ran.
func (a *Authors) Edited(keys []Key) {
	for _, key := range keys {
		a.set(key, maxEditsDuringHooks)
	}
}

// MaybeEdited returns those of the files that changed during a run of the hooks which a person may
// have saved. A file that has not changed before counts only with includeNew.
func (a *Authors) MaybeEdited(keys []Key, includeNew bool) (edited []Key) {
	for _, key := range keys {
		left, known := a.editsLeft[key]
		if left > 0 || !known && includeNew {
			edited = append(edited, key)
		}
		a.set(key, max(left-1, 0))
	}
	return edited
}

func (a *Authors) set(key Key, left int) {
	if a.editsLeft == nil {
		a.editsLeft = map[Key]int{}
	}
	a.editsLeft[key] = left
}
