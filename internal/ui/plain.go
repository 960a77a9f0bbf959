package ui

import (
	"fmt"
	"strings"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// slowTransfer is the smallest transfer whose start gets a line in a log.
const slowTransfer = 10_000_000

// once prints a line unless something with the same key was printed for this row before.
func (u *UI) once(in section, said map[string]bool, key, line string) {
	if !said[key] {
		said[key] = true
		u.screen.print(in, indent+line)
	}
}

func (u *UI) plainImage(r *imageRow) {
	switch {
	case r.settled():
		u.once(sectionImages, r.said, fmt.Sprint(r.Stage, r.Tag), u.imageLine(r))
	case r.Stage == progress.Building:
		u.once(sectionImages, r.said, "building", u.row(r.Name, u.board.imageWidth, r.verb("building", "pulling")))
	}
}

func (u *UI) plainTransfer(r *imageRow) {
	for _, t := range r.transfers {
		if !t.Done && t.Total >= slowTransfer {
			u.once(sectionImages, r.said, "sending", u.row(r.Name, u.board.imageWidth, "sending"))
		}
	}
}

func (u *UI) plainWorkload(r *workloadRow) {
	key := fmt.Sprint(r.Revision, r.Ready, r.Wanted, r.Done, r.Failed)
	switch {
	case !r.busy():
		key += r.Detail
	// The counts already say that pods are not ready.
	case r.Detail != "" && (r.NoPods || !strings.HasSuffix(r.Detail, " not ready")):
		r.said[key], key = true, r.Detail // this line gives the counts as well
	case r.Revision == 0 && r.Ready == 0, r.Ready == r.Wanted:
		return // the controller has yet to say anything, or the line that says "done" is about to follow
	}
	u.once(sectionWorkloads, r.said, key, u.finalWorkloadLine(r))
}
