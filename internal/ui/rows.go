package ui

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

const (
	indent = "  "
	gap    = "   "
	// From manyRows rows on, the final frame counts the unchanged rows instead of listing them.
	manyRows = 8
	// From manyNodes nodes on, an image's transfers are shown as one sum.
	manyNodes = 4
	// stageWidth fits "built 1.2s".
	stageWidth = 10
	// narrowestName is the least width of the name column, so that a log's rows, which are printed one by one, usually
	// line up.
	narrowestName = 11
)

func (u *UI) row(name string, nameWidth int, cells ...string) string {
	cells = slices.DeleteFunc(cells, func(cell string) bool { return cell == "" })
	return strings.TrimRight(pad(u.text(briefName(name)), max(nameWidth, narrowestName))+gap+strings.Join(cells, gap), " ")
}

// briefName shortens the digest with which the manifests may name a pulled image.
func briefName(name string) string {
	if before, sum, pinned := strings.Cut(name, "@sha256:"); pinned {
		return before + "@" + sum[:min(len(sum), 8)]
	}
	return name
}

// imageLine is the row of an image that is finished, or whose deploy has ended.
func (u *UI) imageLine(r *imageRow) string {
	var stage string
	switch r.Stage {
	case progress.Building:
		stage = u.colors.Dim("stopped")
	case progress.Built:
		stage = u.colors.Green(r.verb("built", "pulled")) + " " + Duration(r.Took)
	case progress.Unchanged:
		stage = u.colors.Dim("unchanged")
	case progress.Reused:
		stage = u.colors.Green("reused")
	case progress.BuildFailed:
		return u.row(r.Name, u.board.imageWidth, pad(u.colors.Red("failed"), stageWidth), u.text(r.Step))
	}
	return u.row(r.Name, u.board.imageWidth, pad(stage, stageWidth), u.text(r.Tag), u.sent(r))
}

func (r *imageRow) verb(ofBuild, ofPull string) string {
	if r.Pull {
		return ofPull
	}
	return ofBuild
}

// sent says what went to which node.
func (u *UI) sent(r *imageRow) string {
	var each []string
	var total, saved int64
	for _, t := range r.transfers {
		if t.Sent > 0 {
			each = append(each, u.text(t.Node)+" "+bytesize.Format(t.Sent)+deltaOf(t.Sent, t.Saved))
			total, saved = total+t.Sent, saved+t.Saved
		}
	}
	if len(each) >= manyNodes {
		return bytesize.Format(total) + " to " + Plural(len(each), "node") + deltaOf(total, saved)
	}
	return strings.Join(each, ", ")
}

func deltaOf(sent, saved int64) string {
	if saved <= 0 {
		return ""
	}
	return " (delta of " + bytesize.Format(sent+saved) + ")"
}

func (u *UI) busyImageLine(r *imageRow, now time.Time) string {
	if r.Stage == progress.Building {
		stage := fmt.Sprintf("%s %.0fs", r.verb("building", "pulling"), now.Sub(r.began).Seconds())
		return u.row(r.Name, u.board.imageWidth, stage, u.colors.Dim(u.text(r.Step)))
	}
	var sent, total int64
	var rate float64
	var busy []string
	for _, t := range r.transfers {
		sent, total = sent+t.Sent, total+max(t.Total, t.Sent)
		if !t.Done {
			busy = append(busy, t.Node)
		}
		if took := now.Sub(t.began); !t.Done && t.Sent < t.Total && took > frameTime {
			rate += float64(t.Sent-t.ahead) / took.Seconds()
		}
	}
	nodes := Plural(len(busy), "node")
	if len(busy) < manyNodes {
		nodes = u.text(strings.Join(busy, ", "))
	}
	if sent == total {
		return u.row(r.Name, u.board.imageWidth, pad("unpacking", stageWidth), u.colors.Dim(nodes))
	}
	amount := bytesize.Format(sent) + " of " + bytesize.Format(total)
	if rate >= 1 {
		amount += ", " + bytesize.Format(int64(rate)) + "/s"
	}
	return u.row(r.Name, u.board.imageWidth, pad("sending", stageWidth), amount, u.colors.Dim(nodes))
}

// workloadLine leaves out the detail, which may need a line of its own.
func (u *UI) workloadLine(r *workloadRow) string {
	var revision string
	if r.Revision > 0 {
		revision = fmt.Sprintf("revision %d", r.Revision)
	}
	word := "ready"
	if strings.HasPrefix(r.Name, "job/") {
		word = "done"
	}
	ready := fmt.Sprintf("%d/%d %s", r.Ready, r.Wanted, word)
	switch {
	case r.NoPods && r.Failed:
		ready = u.colors.Red("failed")
	case r.NoPods && r.onlyDone():
		ready = u.colors.Green(r.Detail)
	case r.NoPods:
		ready = ""
	case r.Failed:
		ready += gap + u.colors.Red("failed")
	case r.onlyDone():
		ready = u.colors.Green("completed")
	case r.Done && r.Ready == r.Wanted:
		ready = u.colors.Green(ready)
	}
	return u.row(r.Name, u.board.workloadWidth, revision, ready)
}

// onlyDone is true if the detail is one word that takes the place of the counts.
func (r *workloadRow) onlyDone() bool {
	return r.Done && (r.Detail == "completed" || r.Detail == "ready")
}

// detail is empty for a failure, whose details follow in the error.
func (u *UI) detail(r *workloadRow) string {
	if r.Failed || r.onlyDone() {
		return ""
	}
	return u.text(r.Detail)
}

func (u *UI) finalWorkloadLine(r *workloadRow) string {
	if r.NoPods && u.detail(r) != "" {
		return u.row(r.Name, u.board.workloadWidth, u.detail(r))
	}
	return strings.TrimRight(u.workloadLine(r)+gap+u.detail(r), " ")
}

func (u *UI) finalImages() []string {
	var lines []string
	quiet := 0
	for _, r := range u.board.images {
		switch line := u.imageLine(r); {
		case len(u.board.images) > manyRows && r.Stage == progress.Unchanged && u.sent(r) == "" && u.live:
			quiet++
		case u.live || !r.settled():
			lines = append(lines, indent+line)
		}
	}
	if quiet > 0 {
		lines = append(lines, indent+u.colors.Dim(Plural(quiet, "image")+" unchanged"))
	}
	return lines
}

func (u *UI) finalWorkloads() []string {
	if !u.live {
		return nil
	}
	width, _ := u.screen.size()
	var lines []string
	quiet := 0
	for _, r := range u.board.workloads {
		switch line := indent + u.finalWorkloadLine(r); {
		case len(u.board.workloads) > manyRows && !r.rolled && (r.Detail == "" || r.Detail == "ready"):
			quiet++
		case columns(line) > width && u.detail(r) != "":
			lines = append(lines, indent+u.workloadLine(r), indent+indent+u.detail(r))
		default:
			lines = append(lines, line)
		}
	}
	if quiet > 0 {
		lines = append(lines, indent+u.colors.Dim(Plural(quiet, "workload")+" already ready"))
	}
	return lines
}
