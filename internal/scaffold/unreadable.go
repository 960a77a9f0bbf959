package scaffold

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// noteUnreadable records a file that init had to pass over, so that the user learns what the proposal may lack.
func (p *project) noteUnreadable(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == path {
		err = pathErr.Err // the message names the file already
	}
	p.unreadable[path] = err
}

// checkReadable reports whether a file can be read as text, and records it if not.
func (p *project) checkReadable(path string) bool {
	_, err := tooling.ReadFile(path)
	if err != nil {
		p.noteUnreadable(path, err)
	}
	return err == nil
}

// unreadableReasons gives one line for each file that was passed over.
func (p *project) unreadableReasons() (lines []string) {
	for _, path := range slices.Sorted(maps.Keys(p.unreadable)) {
		reason, _, _ := strings.Cut(p.reason(p.unreadable[path]), "\n")
		lines = append(lines, p.relative(path)+": "+reason)
	}
	return lines
}
