package main

import (
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// widthOf is a terminal's width, or 0 for output that is not to be wrapped.
func widthOf(w io.Writer) int {
	if file, ok := w.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			return width
		}
	}
	return 0
}

// hanging puts text beside a label, and wraps it between words so that it stays there.
func hanging(label, text string, width int) string {
	margin := "\n" + strings.Repeat(" ", len(label))
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		words := strings.Split(line, " ")
		line = words[0]
		for _, word := range words[1:] {
			if width > 0 && strings.TrimSpace(line) != "" && len(label)+utf8.RuneCountInString(line+" "+word) > width {
				lines, line = append(lines, line), word
			} else {
				line += " " + word
			}
		}
		lines = append(lines, line)
	}
	return label + strings.Join(lines, margin)
}
