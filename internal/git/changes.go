package git

import (
	"context"
	"path/filepath"
	"strings"
)

const submoduleMode = "160000"

// changes is how a working tree and the repositories inside it differ from a commit.
type changes struct {
	// paths is false for a file that git no longer tracks. It may still be on disk, and ignored.
	paths map[string]bool
	// nested has the commit that each changed inner repository is compared with, or "" for a new one.
	nested map[string]string
}

func newChanges() *changes {
	return &changes{paths: map[string]bool{}, nested: map[string]string{}}
}

type head struct{ commit, branch string }

// statusFields is the number of fields in each kind of record of `git status --porcelain=v2`.
var statusFields = map[byte]int{'#': 3, '1': 9, 'u': 11, '?': 2}

// collect adds what differs from HEAD.
func (c *changes) collect(ctx context.Context, g git) (head, error) {
	var h head
	records, err := g.records(ctx, "status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind",
		"--untracked-files=all", "--no-renames", "--ignore-submodules=none")
	if err != nil {
		return h, err
	}
	for _, record := range records {
		fields := strings.SplitN(record, " ", statusFields[record[0]])
		if len(fields) == 0 || len(fields) != statusFields[record[0]] {
			return h, unreadableOutput("status", g.dir, record)
		}
		last := fields[len(fields)-1]
		switch {
		case record[0] == '#' && fields[1] == "branch.oid" && last != "(initial)":
			h.commit = last
		case record[0] == '#' && fields[1] == "branch.head" && last != "(detached)":
			h.branch = last
		case record[0] == '1':
			err = c.add(ctx, g, last, fields[1][0] != 'D', recordedCommit(fields[3], fields[6]), fields[2][0] == 'S')
		case record[0] != '#':
			err = c.add(ctx, g, last, true, "", strings.HasSuffix(last, "/"))
		}
		if err != nil {
			return h, err
		}
	}
	return h, nil
}

func recordedCommit(mode, id string) string {
	if mode == submoduleMode {
		return id
	}
	return ""
}

// add notes one path. For an inner repository it notes the files that differ from its recorded commit.
func (c *changes) add(ctx context.Context, g git, name string, tracked bool, recorded string, repository bool) error {
	path := filepath.Join(g.dir, name)
	if _, done := c.nested[path]; done {
		return nil
	}
	if !repository || !isTree(path) {
		c.paths[path] = c.paths[path] || tracked
		return nil
	}
	inner := g.in(path)
	if _, err := inner.run(ctx, nil, "cat-file", "-e", recorded+"^{commit}"); err != nil {
		recorded = "" // the submodule is new, or a shallow clone lacks the commit, so every file counts as changed
	}
	c.nested[path] = recorded
	before := len(c.paths)
	if err := c.since(ctx, inner, recorded); err != nil {
		return err
	}
	if len(c.paths) == before { // the submodule is at another commit that has the same files
		delete(c.nested, path)
		c.paths[path] = true
	}
	return nil
}

// since adds what differs from base, which need not be HEAD. With no base, that is every file.
func (c *changes) since(ctx context.Context, g git, base string) error {
	h, err := c.collect(ctx, g)
	if err != nil || h.commit == base || h.commit == "" {
		return err
	}
	if base == "" {
		if base, err = g.line(ctx, "hash-object", "-t", "tree", "--stdin"); err != nil {
			return err
		}
	}
	records, err := g.records(ctx, "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", base, h.commit)
	if err != nil {
		return err
	}
	for i := 0; i+1 < len(records); i += 2 {
		fields := strings.Fields(strings.TrimPrefix(records[i], ":")) // two modes, two ids, a letter
		if _, known := c.paths[filepath.Join(g.dir, records[i+1])]; known || len(fields) != 5 {
			continue
		}
		if err := c.add(ctx, g, records[i+1], fields[4] != "D", recordedCommit(fields[0], fields[2]), fields[1] == submoduleMode); err != nil {
			return err
		}
	}
	return nil
}
