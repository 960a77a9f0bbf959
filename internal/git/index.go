package git

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Index is what git tracks in a working tree and its submodules, including what `git status` does
// not report. All paths are absolute.
type Index struct {
	// Sparse lists the tracked files that are absent from the disk without being reported as deleted,
	// as in a sparse checkout.
	Sparse []string
	// MissingSubmodules lists the submodules that are not checked out.
	MissingSubmodules []Submodule

	tracked []string // sorted
	// hiddenEdits lists the edited files that are marked assume-unchanged or skip-worktree.
	hiddenEdits []string
}

// Submodule is an entry of .gitmodules.
type Submodule struct {
	Name, Path string
	// Parent is the top of the working tree that has the submodule.
	Parent string
}

// Tracks reports whether a path is a tracked file or a submodule.
func (ix Index) Tracks(path string) bool {
	_, found := slices.BinarySearch(ix.tracked, path)
	return found
}

func readIndex(ctx context.Context, g git) (Index, error) {
	var ix Index
	err := ix.add(ctx, g)
	slices.Sort(ix.tracked)
	return ix, err
}

func (ix *Index) add(ctx context.Context, g git) error {
	records, err := g.records(ctx, "ls-files", "-z", "-v", "--stage")
	if err != nil {
		return err
	}
	var emptyLinks []string
	unwatched := map[string]string{} // the blob of each file that git does not look at, by path
	for _, record := range records {
		info, name, _ := strings.Cut(record, "\t")
		fields := strings.Fields(info) // status, mode, id, stage
		if len(fields) != 4 {
			return unreadableOutput("ls-files", g.dir, record)
		}
		path := filepath.Join(g.dir, name)
		ix.tracked = append(ix.tracked, path)
		switch {
		case fields[1] == submoduleMode && isTree(path):
			if err := ix.add(ctx, g.in(path)); err != nil {
				return err
			}
		case fields[1] == submoduleMode:
			if entries, _ := os.ReadDir(path); len(entries) == 0 {
				emptyLinks = append(emptyLinks, path)
			}
		case fields[0] != "H" && fields[0] != "M": // H is an ordinary file, and M has a merge conflict
			unwatched[path] = fields[2]
		}
	}
	if err := ix.addMissingSubmodules(ctx, g, emptyLinks); err != nil {
		return err
	}
	return ix.compareUnwatched(ctx, g, unwatched)
}

// addMissingSubmodules skips what `git submodule update --init` would not fetch either: a link that
// .gitmodules lacks, and a submodule whose update setting is "none".
func (ix *Index) addMissingSubmodules(ctx context.Context, g git, emptyLinks []string) error {
	if len(emptyLinks) == 0 {
		return nil
	}
	settings := map[string]string{}
	for _, source := range []string{"--file=.gitmodules", "--includes"} { // git's own configuration wins
		out, err := g.optional(ctx, "config", source, "-z", "--get-regexp", `^submodule\..*\.(path|update)$`)
		if err != nil {
			return err
		}
		for record := range strings.SplitSeq(out, "\x00") {
			key, value, _ := strings.Cut(record, "\n")
			settings[strings.TrimPrefix(key, "submodule.")] = value
		}
	}
	for _, path := range emptyLinks {
		for key, value := range settings {
			name, isPath := strings.CutSuffix(key, ".path")
			if isPath && filepath.Join(g.dir, value) == path && settings[name+".update"] != "none" {
				ix.MissingSubmodules = append(ix.MissingSubmodules, Submodule{Name: name, Path: path, Parent: g.dir})
			}
		}
	}
	return nil
}

func (ix *Index) compareUnwatched(ctx context.Context, g git, blobs map[string]string) error {
	var files []string
	for path := range blobs {
		info, err := os.Lstat(path)
		if err != nil {
			ix.Sparse = append(ix.Sparse, path)
		} else if info.Mode().IsRegular() {
			files = append(files, path)
		}
	}
	slices.Sort(ix.Sparse)
	const filesPerCommand = 200 // keeps the command line short
	for batch := range slices.Chunk(files, filesPerCommand) {
		out, err := g.line(ctx, append([]string{"hash-object", "--"}, batch...)...)
		if err != nil {
			return err
		}
		for i, id := range strings.Fields(out) {
			if id != blobs[batch[i]] {
				ix.hiddenEdits = append(ix.hiddenEdits, batch[i])
			}
		}
	}
	return nil
}
