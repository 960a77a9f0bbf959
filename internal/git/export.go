package git

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Export fills an empty folder with a .git that holds the checkout and needs nothing outside itself.
// It has only the objects that HEAD and the tags reach, so no snapshot, stash or other branch.
func (c *Checkout) Export(ctx context.Context, dir string) error {
	if err := c.writeFiles(dir); err != nil {
		return err
	}
	// The new repository has no setting that runs a program, so git need not run as the source's owner.
	g := git{program: c.program, dir: dir, env: ownEnvironment()}.
		with("GIT_DIR="+dir, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	for _, s := range c.config {
		if _, err := g.run(ctx, nil, "config", "--add", "--", s.key, s.value); err != nil {
			return err
		}
	}
	if err := c.copyObjects(ctx, g); err != nil {
		return err
	}
	return c.writeIndex(ctx, g)
}

func (c *Checkout) writeFiles(dir string) error {
	config := "[core]\n\trepositoryformatversion = 0\n\tbare = false\n"
	if c.format == "sha256" {
		config = "[core]\n\trepositoryformatversion = 1\n\tbare = false\n[extensions]\n\tobjectformat = sha256\n"
	}
	files := map[string]string{"config": config, "HEAD": c.commit + "\n", "packed-refs": c.tags, "info/exclude": string(c.exclude)}
	if c.branch != "" {
		files["HEAD"] = "ref: " + c.branch + "\n"
		if c.commit != "" {
			files[c.branch] = c.commit + "\n"
		}
	}
	if len(c.shallow) > 0 {
		files["shallow"] = string(c.shallow)
	}
	for _, name := range []string{"objects/info", "objects/pack", "refs/heads", "refs/tags"} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o755); err != nil {
			return err
		}
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (c *Checkout) copyObjects(ctx context.Context, g git) error {
	if c.commit == "" && c.tags == "" {
		return nil
	}
	alternates := filepath.Join(g.dir, "objects", "info", "alternates")
	if err := os.WriteFile(alternates, []byte(filepath.Join(c.common, "objects")+"\n"), 0o644); err != nil {
		return err
	}
	// A partial clone lacks some objects, and so will the copy.
	objects, err := g.run(ctx, nil, "rev-list", "--objects", "--all", "--missing=allow-any")
	if err != nil {
		return err
	}
	// With several threads, the pack's bytes would differ from run to run.
	if _, err := g.run(ctx, objects, "pack-objects", "-q", "--threads=1", "--delta-base-offset", "objects/pack/pack"); err != nil {
		return err
	}
	return os.Remove(alternates)
}

// writeIndex lists a file that is added and not committed as empty, as `git add --intent-to-add` does.
func (c *Checkout) writeIndex(ctx context.Context, g git) error {
	out, err := g.run(ctx, []byte{}, "hash-object", "-w", "--stdin")
	if err != nil {
		return err
	}
	empty := string(bytes.TrimSpace(out))
	var entries, sparse []string
	for _, e := range c.index {
		entries = append(entries, fmt.Sprintf("%s %s\t%s", e.mode, cmp.Or(e.id, empty), e.path))
		if e.sparse || slices.Contains(c.omitted, e.path) {
			sparse = append(sparse, e.path)
		}
	}
	if err := g.update(ctx, entries, "--index-info"); err != nil {
		return err
	}
	return g.update(ctx, sparse, "--skip-worktree", "--stdin")
}
