package ui

import (
	"bytes"
	"io"
	"os"
)

// Foreign returns text from a pod, a build or a hook as it may be printed: masked, with no escape codes,
// and under GitHub Actions with no workflow commands.
func (u *UI) Foreign(text string) string { return EscapeCommands(u.Safe(text)) }

// LogWriter passes a pod's log on to w, line by line. Each line goes through Foreign if a terminal or a GitHub
// Actions runner may read w. Otherwise a program or a file takes the lines, and they are only masked.
// Close writes a last line that has no line end.
func (u *UI) LogWriter(w io.Writer) io.WriteCloser {
	if _, isTerminal := terminal(w); isTerminal || InGitHubActions() && !isRegularFile(w) {
		return &lineWriter{out: w, clean: u.Foreign}
	}
	return &lineWriter{out: w, clean: u.Masked}
}

func isRegularFile(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// lineWriter cleans whole lines, since a value or an escape code may be split between two writes.
type lineWriter struct {
	out     io.Writer
	clean   func(string) string
	pending bytes.Buffer
}

func (w *lineWriter) Write(p []byte) (int, error) {
	end := bytes.LastIndexByte(p, '\n') + 1
	w.pending.Write(p[:end])
	if end > 0 {
		if err := w.Close(); err != nil {
			return 0, err
		}
	}
	w.pending.Write(p[end:])
	return len(p), nil
}

func (w *lineWriter) Close() error {
	defer w.pending.Reset()
	if w.pending.Len() == 0 {
		return nil
	}
	_, err := io.WriteString(w.out, w.clean(w.pending.String()))
	return err
}
