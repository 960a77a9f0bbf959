package ui

import (
	"strings"
)

// longestBlock keeps a job's summary under the 1 MiB from which GitHub discards it.
const longestBlock = 60_000

// Markdown is a document for a job's summary. Text from elsewhere goes in only through Code and Block,
// which mask it. Neither escapes a character of it, but for a table's bars, so that GitHub still
// recognises its own secrets.
type Markdown struct {
	ui   *UI
	text strings.Builder
}

// Markdown starts a document in which the values given to Mask are hidden.
func (u *UI) Markdown() *Markdown { return &Markdown{ui: u} }

func (m *Markdown) String() string { return m.text.String() }

// Code is s as a code span, in which no markup acts.
func (m *Markdown) Code(s string) string {
	s = m.ui.text(s)
	if strings.TrimSpace(s) == "" {
		return ""
	}
	ticks := fence(s, "`")
	if len(ticks) > 1 {
		s = " " + s + " "
	}
	return ticks + s + ticks
}

// Paragraph adds markup as it is.
func (m *Markdown) Paragraph(markup string) { m.text.WriteString(markup + "\n\n") }

// Block adds text as a code block.
func (m *Markdown) Block(s string) {
	s = strings.TrimRight(m.ui.Safe(s), "\n")
	if len(s) > longestBlock {
		s = strings.ToValidUTF8(s[:longestBlock], "") + "\n… the rest is in the log"
	}
	ticks := fence(s, "```")
	m.Paragraph(ticks + "text\n" + s + "\n" + ticks)
}

// Table adds a table whose cells are markup, unless it has no rows.
func (m *Markdown) Table(header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	line := func(cells []string) {
		for _, cell := range cells {
			m.text.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
		}
		m.text.WriteString("|\n")
	}
	line(header)
	m.text.WriteString(strings.Repeat("|---", len(header)) + "|\n")
	for _, row := range rows {
		line(row)
	}
	m.text.WriteString("\n")
}

// fence is a run of backticks that s does not have.
func fence(s, shortest string) string {
	for strings.Contains(s, shortest) {
		shortest += "`"
	}
	return shortest
}
