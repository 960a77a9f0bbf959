package ui

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// Table writes aligned columns. Every cell passes through Text, and so loses any colour.
func Table(w io.Writer, header []string, rows [][]string) error {
	if len(header) > 0 {
		rows = append([][]string{header}, rows...)
	}
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], columns(Text(cell)))
		}
	}
	var b strings.Builder
	for n, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = pad(Text(cell), widths[i])
		}
		line := strings.TrimRight(strings.Join(cells, gap), " ")
		if n == 0 && len(header) > 0 {
			line = Colors(w).Bold(line)
		}
		b.WriteString(line + "\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// Diff writes a unified diff, coloured on a terminal, or nothing if the texts are equal.
func Diff(w io.Writer, label, before, after string) error {
	return LabelledDiff(w, label+" (live)", label+" (new)", before, after)
}

// LabelledDiff is Diff with a label for each side.
func LabelledDiff(w io.Writer, beforeLabel, afterLabel, before, after string) error {
	colors := Colors(w)
	var b strings.Builder
	n := 0
	for line := range strings.Lines(udiff.Unified(Text(beforeLabel), Text(afterLabel), before, after)) {
		line = Lines(strings.TrimSuffix(line, "\n"))
		switch n++; {
		case n <= 2:
			line = colors.Bold(line)
		case strings.HasPrefix(line, "@@"):
			line = colors.Cyan(line)
		case strings.HasPrefix(line, "-"):
			line = colors.Red(line)
		case strings.HasPrefix(line, "+"):
			line = colors.Green(line)
		}
		b.WriteString(line + "\n")
	}
	_, err := io.WriteString(w, EscapeCommands(b.String()))
	return err
}

// JSON writes v indented. Strings keep their exact value, with whatever a terminal or a
// GitHub Actions runner acts on escaped.
func JSON(w io.Writer, v any) error {
	var encoded, safe bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(v); err != nil {
		return err
	}
	for _, r := range strings.ReplaceAll(encoded.String(), "##[", `##\u005b`) {
		if r != '\n' && dangerous(r) {
			_, _ = fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err := w.Write(safe.Bytes())
	return err
}
