package project

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// WhenSums hashes each path that a hook's `when` names. The sums are the same in any checkout of the same files.
func (p *Project) WhenSums(ctx context.Context) (map[string]string, error) {
	sums := map[string]string{}
	for _, hook := range slices.Concat(p.Config.Hooks.Pre, p.Config.Hooks.Post) {
		for _, pattern := range hook.WhenPaths {
			matches, err := p.matchWhen(pattern)
			if err == nil {
				sums[pattern], err = p.hashPaths(ctx, matches)
			}
			if err != nil {
				return nil, &config.Error{File: p.Config.File, Line: hook.Line, Msg: "when: " + err.Error()}
			}
		}
	}
	return sums, nil
}

// matchWhen refuses a pattern that matches nothing: after a typing error, the hook would never run again.
func (p *Project) matchWhen(pattern string) ([]string, error) {
	if strings.Contains(pattern, "**") {
		return nil, fmt.Errorf("%s has **, which is not supported\n  name the folder: it stands for all files below it", pattern)
	}
	path := filepath.Join(p.Config.Dir, pattern)
	if exists(path) {
		return []string{path}, nil
	}
	escaped := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(p.Config.Dir)
	if matches, _ := filepath.Glob(filepath.Join(escaped, pattern)); len(matches) > 0 { // a malformed pattern matches nothing
		return matches, nil
	}
	advice := "paths are relative to deploy.yaml"
	if len(p.Config.Images) > 0 {
		advice += ", and its images are " + strings.Join(slices.Sorted(maps.Keys(p.Config.Images)), ", ")
	}
	return nil, fmt.Errorf("%s is neither an image nor a path that exists\n  %s", pattern, advice)
}

func (p *Project) hashPaths(ctx context.Context, paths []string) (string, error) {
	hash := digest.Canonical.Digester()
	for _, path := range paths {
		name, _ := filepath.Rel(p.Config.Dir, path) // both are absolute
		if err := p.hashTree(ctx, hash.Hash(), name, realpath.Resolve(path), map[string]bool{}); err != nil {
			return "", err
		}
	}
	return hash.Digest().Encoded(), nil
}

// hashTree writes the name and the hash of each file below root. It follows links to folders, and
// visits each folder once, so that a cycle of links ends.
func (p *Project) hashTree(ctx context.Context, out io.Writer, name, root string, visited map[string]bool) error {
	visited[root] = true
	files, err := p.filesBelow(ctx, root)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := filepath.Join(root, file)
		sum, err := hashFile(path)
		if errors.Is(err, fs.ErrNotExist) { // the file is deleted and still tracked, or it is a broken link
			continue
		} else if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(out, "%s\x00%s\x00", filepath.Join(name, file), sum) // writing to a hash cannot fail
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			continue
		}
		if target := realpath.Resolve(path); !visited[target] {
			if err := p.hashTree(ctx, out, filepath.Join(name, file), target, visited); err != nil {
				return err
			}
		}
	}
	return nil
}

// filesBelow leaves out what git ignores, such as __pycache__, unless that is all of the folder.
func (p *Project) filesBelow(ctx context.Context, root string) (files []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{"."}, nil //nolint:nilerr // hashFile reports the error
	}
	listed, err := p.Repo.Unignored(ctx, root)
	if err != nil {
		return nil, err
	}
	if len(listed) == 0 {
		listed = []string{"."}
	}
	// A submodule is listed as one entry.
	for _, entry := range listed {
		err := filepath.WalkDir(filepath.Join(root, entry), func(path string, d fs.DirEntry, err error) error {
			switch {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil:
				return err
			case d.Name() == ".git" && d.IsDir():
				return fs.SkipDir
			case d.Name() != ".git" && !d.IsDir() && !p.Owns(path):
				files = append(files, strings.TrimPrefix(path, root))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(files)
	return slices.Compact(files), nil
}

// hashFile follows a link to a file. For anything else that is no regular file, it goes by the link's text.
func hashFile(path string) (digest.Digest, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		target, _ := os.Readlink(path) // empty for a socket or a pipe
		return digest.FromString(target), err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return digest.FromReader(file)
}
