package chart

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"helm.sh/helm/v4/pkg/ignore"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// maxChartSize is Helm's own limit on an unpacked chart.
const maxChartSize = 100 << 20

// files is a chart in memory, with its subcharts unpacked.
type files struct {
	content map[string][]byte // by the path in the chart, with slashes
	// root is the chart's folder or archive, and paths and dirs are what was read of the working tree.
	root        string
	paths, dirs []string
	size        int
}

// sum goes into the stored hash of a release's inputs, so it must stay as it is.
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

// buffered returns the files as Helm's loader takes them.
func (f *files) buffered() (buffered []*archive.BufferedFile) {
	for _, name := range slices.Sorted(maps.Keys(f.content)) {
		data := bytes.TrimPrefix(f.content[name], []byte("\uFEFF")) // as Helm does for a folder
		buffered = append(buffered, &archive.BufferedFile{Name: name, Data: data})
	}
	return buffered
}

func (f *files) add(name string, content []byte) error {
	f.size += len(content)
	if f.size > maxChartSize {
		return fmt.Errorf("with %s, the chart is larger than the limit of %d MiB\n  list what is no part of it in .helmignore",
			name, maxChartSize>>20)
	}
	if path.Base(path.Dir(name)) == "charts" && path.Ext(name) == ".tgz" {
		return f.addArchive(strings.TrimSuffix(name, ".tgz"), content)
	}
	f.content[name] = content
	return nil
}

// addArchive puts the content of the archive's top folder below prefix.
func (f *files) addArchive(prefix string, packed []byte) error {
	unpacked, err := archive.LoadArchiveFiles(bytes.NewReader(packed))
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", cmp.Or(prefix, f.root, "the chart"), err)
	}
	for _, file := range unpacked {
		if err := f.add(path.Join(prefix, file.Name), file.Data); err != nil {
			return err
		}
	}
	return nil
}

// readLocal reads a folder or an archive.
func readLocal(at string, skip func(path string) bool) (*files, error) {
	f := &files{content: map[string][]byte{}, root: at}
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
		packed, err := textfile.ReadBytes(at, maxChartSize)
		if err != nil {
			return nil, err
		}
		f.paths = []string{at}
		return f, f.addArchive("", packed)
	}
	if _, err := os.Stat(filepath.Join(at, "Chart.yaml")); err != nil {
		return nil, fmt.Errorf("%s has no Chart.yaml\n  a kustomization or a folder of manifests goes under overlay", at)
	}
	text, err := textfile.ReadBytes(filepath.Join(at, ignore.HelmIgnore), textfile.MaxSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rules, err := ignore.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", filepath.Join(at, ignore.HelmIgnore), err)
	}
	rules.AddDefaults()
	return f, f.addFolder(at, "", rules, skip)
}

// addFolder follows links, as Helm does.
func (f *files) addFolder(dir, prefix string, rules *ignore.Rules, skip func(path string) bool) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	f.dirs = append(f.dirs, realpath.Resolve(dir))
	for _, entry := range entries {
		at, name := filepath.Join(dir, entry.Name()), path.Join(prefix, entry.Name())
		info, err := os.Stat(at)
		if err != nil {
			info, _ = entry.Info() // a broken link is no fault if it is ignored
		}
		switch {
		case entry.Name() == ".git" || skip != nil && skip(at) || info != nil && rules.Ignore(name, info):
			continue
		case err == nil && info.IsDir():
			err = f.addFolder(at, name, rules, skip)
		case err == nil && (info.Mode().IsRegular() || isChartFile(name)):
			err = f.addFile(at, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isChartFile reports whether the chart would be another without the file. A socket beside it can be passed over.
func isChartFile(name string) bool {
	return strings.Contains("/"+name, "/templates/") || slices.Contains([]string{".yaml", ".json", ".tgz", ".lock"}, path.Ext(name))
}

func (f *files) addFile(at, name string) error {
	content, err := textfile.ReadBytes(at, textfile.MaxSize)
	if _, refused := errors.AsType[*textfile.Error](err); refused && !isChartFile(name) {
		return fmt.Errorf("%w\n  if it is no part of the chart, list it in .helmignore", err)
	} else if err != nil {
		return err
	}
	f.paths = append(f.paths, realpath.Resolve(at))
	return f.add(name, content)
}
