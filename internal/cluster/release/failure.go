package release

// Log is the end of the output of the container or hook that failed a release, with secret values masked.
type Log struct {
	Source string   `json:"source"`
	Lines  []string `json:"lines"`
}

// Automatic reports whether --atomic made the release, in order to undo the one before it. Nothing else records two
// releases under one hold of the lock.
func (h History) Automatic(record *Record) bool {
	previous := h.Find(record.Number - 1)
	return previous != nil && previous.Status == Failed && record.Holder != "" && previous.Holder == record.Holder
}

// UndoOf is the release by which --atomic went back from a failed one, or nil.
func (h History) UndoOf(failed *Record) *Record {
	if next := h.Find(failed.Number + 1); next != nil && h.Automatic(next) {
		return next
	}
	return nil
}

// Unresolved is the last release that somebody asked for, unless that is healthy, or a later deploy has succeeded
// with nothing to change. It may still be under way.
func (h History) Unresolved() *Record {
	last := h.Newest(func(r *Record) bool { return !h.Automatic(r) })
	if last == nil || last.Status == Healthy {
		return nil
	}
	if current := h.Current(); current != nil && current.Resolves >= last.Number {
		return nil
	}
	return last
}
