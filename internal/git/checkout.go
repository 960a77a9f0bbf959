package git

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// ErrNoCheckout means that a folder is not the top of a working tree that git can read.
var ErrNoCheckout = errors.New("not the top of a git working tree")

// Checkout is the part of a repository that a build gets: HEAD, its branch, the tags, and which
// files are tracked. Fetching, stashing, collecting garbage and taking a snapshot do not change it.
type Checkout struct {
	program string
	format  string // sha1 or sha256
	private string // the git folder of this working tree
	common  string // the one that all working trees share

	commit  string // "" before the first one
	branch  string // in full; "" with a detached HEAD
	tags    string // a line of "ID REF" for each
	shallow []byte
	index   []indexEntry

	config  []setting
	exclude []byte
	omitted []string
}

// indexEntry is a tracked file, as HEAD has it. One that HEAD lacks has no id.
type indexEntry struct {
	path, mode, id string
	sparse         bool
}

type setting struct{ key, value string }

// copiedSettings are those that decide whether a file counts as modified, and those that builds read.
const copiedSettings = `^(core\.(filemode|symlinks|autocrlf|eol)|(remote|submodule)\..*\.url)$`

// ReadCheckout reads the repository whose .git, a folder or a file, is in dir. It writes nothing.
func ReadCheckout(ctx context.Context, dir string) (*Checkout, error) {
	repo, err := Open(ctx, dir)
	if refused(err) || err == nil && repo.Root() != realpath.Resolve(dir) {
		return nil, fmt.Errorf("%s is %w", dir, ErrNoCheckout)
	}
	if err != nil {
		return nil, err
	}
	g := repo.git
	c := &Checkout{program: g.program}
	if err := c.locate(ctx, g); err != nil {
		return nil, err
	}
	if c.branch, err = g.optional(ctx, "symbolic-ref", "--quiet", "HEAD"); err != nil {
		return nil, err
	}
	if c.commit, err = g.optional(ctx, "rev-parse", "--quiet", "--verify", "HEAD"); err != nil {
		return nil, err
	}
	tags, err := g.run(ctx, nil, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
	if err != nil {
		return nil, err
	}
	c.tags = string(tags)
	c.shallow, _ = os.ReadFile(filepath.Join(c.common, "shallow")) // most repositories have neither file
	c.exclude, _ = os.ReadFile(filepath.Join(c.common, "info", "exclude"))
	if c.config, err = g.copiedSettings(ctx); err != nil {
		return nil, err
	}
	if c.index, err = g.trackedFiles(ctx, c.commit); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Checkout) locate(ctx context.Context, g git) error {
	out, err := g.line(ctx, "rev-parse", "--show-object-format", "--git-dir", "--git-common-dir")
	if err != nil {
		return err
	}
	lines := strings.Split(out, "\n")
	if len(lines) != 3 {
		return unreadableOutput("rev-parse", g.dir, out)
	}
	absolute := func(path string) string {
		if !filepath.IsAbs(path) {
			path = filepath.Join(g.dir, path)
		}
		return realpath.Resolve(path)
	}
	c.format, c.private, c.common = lines[0], absolute(lines[1]), absolute(lines[2])
	return nil
}

// optional is line for a command that exits with 1 when it has no answer.
func (g git) optional(ctx context.Context, args ...string) (string, error) {
	out, err := g.line(ctx, args...)
	if failure, ok := errors.AsType[*gitError](err); ok && failure.status == 1 {
		return "", nil
	}
	return out, err
}

func (g git) copiedSettings(ctx context.Context) ([]setting, error) {
	out, err := g.optional(ctx, "config", "-z", "--get-regexp", copiedSettings)
	var settings []setting
	for record := range strings.SplitSeq(out, "\x00") {
		if key, value, ok := strings.Cut(record, "\n"); ok {
			settings = append(settings, setting{key, withoutCredentials(value)})
		}
	}
	return settings, err
}

// withoutCredentials drops the token that CI systems put in a remote's URL.
func withoutCredentials(address string) string {
	if !strings.Contains(address, "://") {
		return address
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	if parsed.Scheme == "ssh" && parsed.User != nil {
		parsed.User = url.User(parsed.User.Username())
	} else {
		parsed.User = nil
	}
	return parsed.String()
}

// trackedFiles has the index's paths with the commit's content, so that staging an edit changes nothing.
func (g git) trackedFiles(ctx context.Context, commit string) ([]indexEntry, error) {
	committed := map[string]indexEntry{}
	if commit != "" {
		records, err := g.records(ctx, "ls-tree", "-r", "-z", commit)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			info, path, _ := strings.Cut(record, "\t")
			if fields := strings.Fields(info); len(fields) == 3 { // mode, type, id
				committed[path] = indexEntry{path: path, mode: fields[0], id: fields[2]}
			}
		}
	}
	records, err := g.records(ctx, "ls-files", "-z", "-t", "--stage")
	var entries []indexEntry
	for _, record := range records {
		info, path, _ := strings.Cut(record, "\t")
		fields := strings.Fields(info) // status, mode, id, stage
		if len(fields) != 4 {
			return nil, unreadableOutput("ls-files", g.dir, record)
		}
		entry, known := committed[path]
		if !known {
			entry = indexEntry{path: path, mode: fields[1]}
			if entry.mode == submoduleMode {
				entry.id = fields[2]
			}
		}
		entry.sparse = fields[0] == "S"
		entries = append(entries, entry)
	}
	// A file with a merge conflict is listed once for each side.
	return slices.CompactFunc(entries, func(a, b indexEntry) bool { return a.path == b.path }), err
}

// Sum is a hash of the checkout. Clones at the same commit and branch, with the same tags, have the same.
func (c *Checkout) Sum() string {
	h := sha256.New()
	_, _ = fmt.Fprintf(h, "v1 %q %q %q %q\n", c.commit, c.branch, c.tags, c.shallow)
	for _, e := range c.index {
		_, _ = fmt.Fprintln(h, e.mode, e.id, e.sparse, e.path+"\x00")
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

// Omit names files, relative to the working tree, that a build does not get. In the export they are
// marked skip-worktree, so that `git describe --dirty` does not take them for deleted.
func (c *Checkout) Omit(paths []string) {
	for _, e := range c.index {
		if slices.Contains(paths, e.path) {
			c.omitted = append(c.omitted, e.path)
		}
	}
}

// ExportKey changes whenever what Export writes does. Unlike Sum, it covers this clone's settings.
func (c *Checkout) ExportKey() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q %q %q", c.Sum(), c.config, c.exclude, c.omitted)))
}

// Dirs lists the folders that git writes to when the checkout changes. Some may not exist.
func (c *Checkout) Dirs() []string {
	dirs := []string{c.private, c.common, filepath.Join(c.common, "refs", "tags"), filepath.Join(c.common, "reftable")}
	if c.branch != "" {
		dirs = append(dirs, filepath.Dir(filepath.Join(c.common, c.branch)))
	}
	return dirs
}
