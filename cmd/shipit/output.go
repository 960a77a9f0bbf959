package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/shipit-k8s/shipit/internal/ui"
)

// page collects a result as text, so that only one write can fail.
type page struct {
	bytes.Buffer
	ui.Palette
}

// line adds a line. Text from elsewhere goes through ui.Text first.
func (p *page) line(format string, args ...any) {
	p.WriteString(ui.EscapeCommands(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) table(indent string, header []string, rows [][]string) {
	var text strings.Builder
	_ = ui.Table(&text, header, rows) // a Builder cannot fail
	for line := range strings.Lines(text.String()) {
		p.WriteString(indent + ui.EscapeCommands(line))
	}
}

// section adds a table under a title, unless it has no rows.
func (p *page) section(title string, rows [][]string) {
	if len(rows) > 0 {
		p.line("\n%s", title)
		p.table("  ", nil, rows)
	}
}

// print ends the progress display, and writes a result to standard output as JSON or as text.
func (c *cli) print(result any, text func(*page)) error {
	c.console().Close()
	if c.output == "json" {
		return ui.JSON(c.stdout, result)
	}
	p := &page{Palette: ui.Colors(c.stdout)}
	text(p)
	_, err := io.Copy(c.stdout, p)
	return err
}

// say writes a line to standard error, and ignores a failure, since there is nowhere left to report it.
func (c *cli) say(text string) { _, _ = fmt.Fprintln(c.stderr, ui.EscapeCommands(text)) }

func commitLabel(short string, dirty bool) string {
	if dirty {
		return short + " (dirty)"
	}
	return short
}

// brief is one line of at most n characters.
func brief(text string, n int) string {
	runes := []rune(ui.Text(text))
	if len(runes) > n {
		return string(runes[:n-1]) + "…"
	}
	return string(runes)
}

// shortenPaths makes the paths below the current folder relative to it.
func shortenPaths(text string) string {
	dir, err := os.Getwd()
	if err != nil || dir == "/" {
		return text
	}
	return strings.TrimPrefix(strings.ReplaceAll(" "+text, " "+dir+"/", " "), " ")
}
