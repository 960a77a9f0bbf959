package chart

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// maxChartSize is Helm's own limit on an unpacked chart.
const maxChartSize = 100 << 20

// files is a chart in memory, with its subcharts unpacked.
type files struct {
	content map[string][]byte // by the path in the chart, with slashes
	// paths and dirs are what was read of the working tree.
	paths, dirs []string
	// original is a path at which helm finds the same chart, or "".
	original string
	size     int
}

func (f *files) sum(tags TagPlaces) digest.Digest {
	digester := digest.Canonical.Digester()
	for _, name := range slices.Sorted(maps.Keys(f.content)) {
		content := f.content[name]
		if name == "values.yaml" {
			content = tags.Neutral(content)
		}
		_, _ = fmt.Fprintf(digester.Hash(), "%q %d %s", name, len(content), content) // a hash takes any write
	}
	return digester.Digest()
}

func (f *files) add(name string, content []byte) error {
	f.size += len(content)
	if f.size > maxChartSize {
		return fmt.Errorf("the chart is larger than %d MiB\n  list what is no part of it in .helmignore", maxChartSize>>20)
	}
	if path.Base(path.Dir(name)) == "charts" && path.Ext(name) == ".tgz" {
		return f.addArchive(strings.TrimSuffix(name, ".tgz"), content)
	}
	f.content[name] = content
	return nil
}

// addArchive puts the content of the archive's top folder below prefix.
func (f *files) addArchive(prefix string, packed []byte) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	for archive := tar.NewReader(unzipped); err == nil; {
		var header *tar.Header
		header, err = archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || header.Typeflag != tar.TypeReg {
			continue
		}
		_, name, _ := strings.Cut(path.Clean(header.Name), "/")
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the chart's archive has the file %q, which is outside the chart", header.Name)
		}
		var content []byte
		if content, err = io.ReadAll(io.LimitReader(archive, maxChartSize+1)); err == nil {
			err = f.add(path.Join(prefix, name), content)
		}
	}
	return fmt.Errorf("unpacking %s: %w", cmp.Or(prefix, "the chart"), err)
}

// readLocal reads a folder or an archive.
func readLocal(at string, skip func(path string) bool) (*files, error) {
	f := &files{content: map[string][]byte{}, original: at}
	info, err := os.Stat(at)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w\n  name a chart's folder, or give the URL of its repository as repo", at, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	if filepath.Base(at) == "Chart.yaml" {
		return readLocal(filepath.Dir(at), skip)
	}
	if !info.IsDir() {
		packed, err := os.ReadFile(at)
		f.paths = []string{at}
		if err != nil {
			return nil, err
		}
		return f, f.addArchive("", packed)
	}
	if _, err := os.Stat(filepath.Join(at, "Chart.yaml")); err != nil {
		return nil, fmt.Errorf("%s has no Chart.yaml\n  a kustomization or a folder of manifests goes under overlay", at)
	}
	rules, _ := os.ReadFile(filepath.Join(at, ".helmignore")) // most charts can do without
	return f, f.addFolder(at, "", ignoreRules(string(rules)), skip)
}

// addFolder follows links, as helm does.
func (f *files) addFolder(dir, prefix string, rules []string, skip func(path string) bool) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	f.dirs = append(f.dirs, realpath.Resolve(dir))
	for _, entry := range entries {
		at, name := filepath.Join(dir, entry.Name()), path.Join(prefix, entry.Name())
		info, err := os.Stat(at)
		switch {
		case entry.Name() == ".git" || skip(at) || ignored(rules, name, err == nil && info.IsDir()) || prefix == "templates" && entry.Name()[0] == '.':
			continue
		case err == nil && info.IsDir():
			err = f.addFolder(at, name, rules, skip)
		case err == nil && info.Mode().IsRegular():
			var content []byte
			if content, err = os.ReadFile(at); err == nil {
				f.paths, err = append(f.paths, realpath.Resolve(at)), f.add(name, content)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ignoreRules gives none if one is negated. helm still applies them, so that only costs time.
func ignoreRules(text string) (rules []string) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "!") {
			return nil
		} else if line != "" && line[0] != '#' {
			rules = append(rules, line)
		}
	}
	return rules
}

func ignored(rules []string, name string, isDir bool) bool {
	return slices.ContainsFunc(rules, func(rule string) bool {
		rule, onlyDirs := strings.CutSuffix(rule, "/")
		subject := name
		if !strings.Contains(rule, "/") {
			subject = path.Base(name)
		}
		matches, _ := path.Match(strings.TrimPrefix(rule, "/"), subject) // helm reports a bad pattern
		return matches && (isDir || !onlyDirs)
	})
}

// onDisk returns a path for helm: the original, or a temporary copy if the chart has to differ from that.
func (f *files) onDisk(rewrite func([]byte) []byte) (at string, cleanUp func(), err error) {
	content, same := maps.Clone(f.content), f.original != ""
	for name, text := range f.content {
		if (strings.Contains("/"+name, "/templates/") || path.Base(name) == "values.yaml") &&
			(bytes.Contains(text, []byte("now")) || bytes.Contains(text, []byte("Revision"))) {
			content[name] = rewrite(text)
			same = same && bytes.Equal(content[name], text)
		}
	}
	if same {
		return f.original, func() {}, nil
	}
	dir, err := os.MkdirTemp("", "shipit-chart-")
	if err != nil {
		return "", nil, err
	}
	cleanUp = func() { _ = os.RemoveAll(dir) }
	if rules := content[".helmignore"]; ignoreRules(string(rules)) != nil {
		delete(content, ".helmignore") // it has been applied, and must not hide the dependencies
	}
	for name, text := range content {
		at := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(at), 0o700), os.WriteFile(at, text, 0o600)); err != nil {
			cleanUp()
			return "", nil, err
		}
	}
	return dir, cleanUp, nil
}
