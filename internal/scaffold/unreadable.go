package scaffold

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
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

// warnOfSubmodules names the submodules whose folders are empty, since all that is in them is missing from the proposal.
func (p *project) warnOfSubmodules(ctx context.Context, repo *git.Repo) {
	if !exists(filepath.Join(p.top, ".gitmodules")) {
		return
	}
	state, _ := repo.State(ctx) // a deploy will report the error
	paths := mapped(state.MissingSubmodules, func(s git.Submodule) string { return s.Path })
	if paths = filter(paths, func(path string) bool { return realpath.Within(p.dir, path) }); len(paths) > 0 {
		p.warn("init could not read these submodules, which are not checked out: %s\n"+
			"  run `git submodule update --init --recursive`, remove deploy.yaml, and run init again", p.list(paths))
	}
}

// unreadableReasons gives one line for each file that was passed over.
func (p *project) unreadableReasons() (lines []string) {
	for _, path := range slices.Sorted(maps.Keys(p.unreadable)) {
		reason, _, _ := strings.Cut(p.reason(p.unreadable[path]), "\n")
		lines = append(lines, p.relative(path)+": "+reason)
	}
	return lines
}

// passedOver returns the doubts about files and builds that have no place in the proposal.
func (p *project) passedOver() (doubts []string) {
	for _, reason := range p.unreadableReasons() {
		doubts = append(doubts, "init could not read "+reason)
	}
	for _, b := range p.stated.LostBuilds {
		doubts = append(doubts, fmt.Sprintf("the build of %s in %s is left out, since init did not find %s",
			b.Name, p.relative(b.File), strings.ReplaceAll(p.relative(b.Dockerfile), tooling.Unknown, "${...}")))
	}
	about := func(paths []string, doubt string) {
		if len(paths) > 0 {
			doubts = append(doubts, doubt+p.list(paths))
		}
	}
	about(p.found.bake, "init does not read bake files, so compare the images with the targets of ")
	about(p.unusedEncrypted(), "these SOPS files are not used; name them under secrets, overlay or a chart's values: ")
	about(p.undeployedPaths(), "these do not seem to be part of the app, and are not deployed: ")
	return doubts
}
