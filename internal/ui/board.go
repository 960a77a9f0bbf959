package ui

import (
	"slices"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// board is what is known of the images and workloads that are on display. It holds text as it came,
// to be masked when it is printed.
type board struct {
	images    []*imageRow
	workloads []*workloadRow
	// These remember the lines that are already printed, so that a repeated report prints nothing.
	pastImages    map[string]progress.Image
	pastWorkloads map[string]progress.Workload
	// Columns only ever widen, so that rows that come at different times line up if they can.
	imageWidth, workloadWidth int
}

type imageRow struct {
	progress.Image
	began     time.Time
	transfers []*transferRow // in order of node
	said      map[string]bool
}

type transferRow struct {
	progress.Transfer
	// The rate is measured from the first report, which may include bytes sent ahead.
	began time.Time
	ahead int64
}

type workloadRow struct {
	progress.Workload
	rolled bool // the workload was reported at least once before it was done
	said   map[string]bool
}

func newBoard() board {
	return board{pastImages: map[string]progress.Image{}, pastWorkloads: map[string]progress.Workload{}}
}

func (b *board) image(name string, now time.Time) *imageRow {
	i, found := slices.BinarySearchFunc(b.images, name, func(r *imageRow, name string) int { return strings.Compare(r.Name, name) })
	if !found {
		row := &imageRow{Image: progress.Image{Name: name, Stage: progress.Unchanged}, began: now, said: map[string]bool{}}
		b.images = slices.Insert(b.images, i, row)
		b.imageWidth = max(b.imageWidth, columns(Text(briefName(name))))
	}
	return b.images[i]
}

func (b *board) setImage(image progress.Image, now time.Time) *imageRow {
	if past, ok := b.pastImages[image.Name]; ok && past == image {
		return nil
	}
	delete(b.pastImages, image.Name)
	row := b.image(image.Name, now)
	if image.Stage == progress.Building && row.Stage != progress.Building {
		row.began = now
	}
	row.Image = image
	return row
}

func (b *board) setTransfer(t progress.Transfer, now time.Time) *imageRow {
	row := b.image(t.Image, now)
	i, found := slices.BinarySearchFunc(row.transfers, t.Node, func(r *transferRow, node string) int { return strings.Compare(r.Node, node) })
	if !found {
		row.transfers = slices.Insert(row.transfers, i, &transferRow{began: now, ahead: t.Sent})
	}
	row.transfers[i].Transfer = t
	return row
}

func (b *board) setWorkload(w progress.Workload) *workloadRow {
	if past, ok := b.pastWorkloads[w.Name]; ok && past == w {
		return nil
	}
	delete(b.pastWorkloads, w.Name)
	i := slices.IndexFunc(b.workloads, func(r *workloadRow) bool { return r.Name == w.Name })
	if i < 0 {
		i, b.workloads = len(b.workloads), append(b.workloads, &workloadRow{said: map[string]bool{}})
		b.workloadWidth = max(b.workloadWidth, columns(Text(w.Name)))
	}
	row := b.workloads[i]
	row.Workload, row.rolled = w, row.rolled || !w.Done
	return row
}

func (r *imageRow) sending() bool {
	return r.Tag == "" && r.Stage != progress.BuildFailed && slices.ContainsFunc(r.transfers, func(t *transferRow) bool { return !t.Done })
}

func (r *imageRow) busy() bool    { return r.Stage == progress.Building || r.sending() }
func (r *imageRow) settled() bool { return r.Tag != "" || r.Stage == progress.BuildFailed }
func (r *workloadRow) busy() bool { return !r.Done && !r.Failed }

func (b *board) busy() bool {
	return slices.ContainsFunc(b.images, (*imageRow).busy) || slices.ContainsFunc(b.workloads, (*workloadRow).busy)
}

func (b *board) imagesSettled() bool {
	return !slices.ContainsFunc(b.images, func(r *imageRow) bool { return !r.settled() })
}

func (b *board) workloadsSettled() bool {
	return !slices.ContainsFunc(b.workloads, (*workloadRow).busy)
}

func (b *board) retireImages() {
	for _, row := range b.images {
		b.pastImages[row.Name] = row.Image
	}
	b.images = nil
}

func (b *board) retireWorkloads() {
	for _, row := range b.workloads {
		b.pastWorkloads[row.Name] = row.Workload
	}
	b.workloads = nil
}
