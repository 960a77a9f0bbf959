package main

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/shipit-k8s/shipit/internal/ui"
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
	return label + strings.Join(ui.Wrap(text, max(0, width-len(label))), margin)
}
