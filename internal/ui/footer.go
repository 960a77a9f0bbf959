package ui

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// listRows keeps a long list from taking the logs' room.
const listRows = 3

// Layout says how the items of a FooterPart are put on rows.
type Layout int

// The layouts.
const (
	// Down gives each item a row, and cuts it at the terminal's edge.
	Down Layout = iota
	// Across puts as many items on a row as fit.
	Across
	// Wrapped gives each item the rows that it needs. The items must have no colours.
	Wrapped
)

// FooterPart is a list in the footer. Its items must be safe to print.
type FooterPart struct {
	Items  []string
	Layout Layout
	// Rows is how many rows it gets before any other part gets a second one. It may be 0.
	Rows int
}

// SetFooter keeps these parts at the bottom of a terminal until the next call or Close.
func (u *UI) SetFooter(parts ...FooterPart) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.live {
		u.footer = parts
		u.draw()
	}
}

// footerLines shares the room among the parts, so that a long list pushes no other out.
func (u *UI) footerLines(width, room int) []string {
	width, room = max(1, width-1), min(room, tallest/2)-1
	if len(u.footer) == 0 || room < 1 {
		return nil
	}
	rows, take := make([][]footerRow, len(u.footer)), make([]int, len(u.footer))
	grow := func(i, to int) {
		more := max(0, min(room, min(to, len(rows[i]))-take[i]))
		take[i], room = take[i]+more, room-more
	}
	for i := len(rows) - 1; i >= 0; i-- { // on a tiny terminal, the last parts stay
		rows[i] = u.footer[i].rows(width)
		grow(i, 1)
	}
	for to := 1; to <= listRows; to++ {
		for i, part := range u.footer {
			grow(i, max(to, part.Rows))
		}
	}
	lines := []string{u.colors.Dim(strings.Repeat("─", width))}
	for i, part := range u.footer {
		for j, row := range rows[i][:take[i]] {
			lines = append(lines, truncate(row.text, width))
			if j == take[i]-1 && take[i] < len(rows[i]) {
				lines[len(lines)-1] = u.cutShort(part, row, width)
			}
		}
	}
	return lines
}

// footerRow shows a part's items from first up to end.
type footerRow struct {
	text       string
	first, end int
}

func (p FooterPart) rows(width int) (rows []footerRow) {
	for i, item := range p.Items {
		switch last := len(rows) - 1; {
		case p.Layout == Across && last >= 0 && columns(rows[last].text+gap+item) <= width:
			rows[last].text, rows[last].end = rows[last].text+gap+item, i+1
		case p.Layout == Wrapped:
			for text := range strings.SplitSeq(ansi.Hardwrap(item, width, true), "\n") {
				rows = append(rows, footerRow{text, i, i + 1})
			}
		default:
			rows = append(rows, footerRow{item, i, i + 1})
		}
	}
	return rows
}

// cutShort is a part's last row, if there is no room for the next.
func (u *UI) cutShort(p FooterPart, row footerRow, width int) string {
	if p.Layout == Wrapped {
		return truncate(row.text+" …", width)
	}
	for ; ; row.end-- {
		text := strings.Join(p.Items[row.first:row.end], gap)
		rest := gap + u.colors.Dim(fmt.Sprintf("and %d more", len(p.Items)-row.end))
		if columns(text+rest) <= width || row.end == row.first+1 {
			return truncate(truncate(text, max(1, width-columns(rest)))+rest, width)
		}
	}
}
