package ui

import (
	"io"
	"os"

	"golang.org/x/term"
)

const reset = "\x1b[0m"

// Palette styles text that is already safe to print.
type Palette struct {
	Bold, Dim, Red, Green, Yellow, Cyan func(string) string
}

// Colors returns the palette for w. It changes nothing unless w is a terminal that is not dumb and
// NO_COLOR is empty.
func Colors(w io.Writer) Palette {
	_, capable := terminal(w)
	return palette(capable && os.Getenv("NO_COLOR") == "")
}

func palette(on bool) Palette {
	style := func(code string) func(string) string {
		return func(s string) string {
			if !on || s == "" {
				return s
			}
			return "\x1b[" + code + "m" + s + reset
		}
	}
	return Palette{Bold: style("1"), Dim: style("2"), Red: style("31"), Green: style("32"), Yellow: style("33"), Cyan: style("36")}
}

// terminal returns w's descriptor if w understands escape sequences.
func terminal(w io.Writer) (fd int, ok bool) {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0, false
	}
	fd = int(file.Fd())
	return fd, term.IsTerminal(fd)
}
