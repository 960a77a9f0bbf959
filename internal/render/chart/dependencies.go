package chart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// maxDependencyDepth ends a cycle of file:// dependencies.
const maxDependencyDepth = 16

// metadata is Chart.yaml, or a file that only lists dependencies.
type metadata struct {
	Name, Version string
	Dependencies  []dependency
}

type dependency struct{ Name, Version, Repository string }

func (f *files) metadata(names ...string) (m metadata) {
	for _, name := range names {
		_ = yaml.Unmarshal(f.content[name], &m) // Helm's loader reports what is wrong with it
	}
	return m
}

// loader reads charts from the working tree, the cache and their repositories.
type loader struct {
	cacheDir, configHome string
	skip                 func(path string) bool
}

// load reads a chart with all its dependencies.
func (l loader) load(ctx context.Context, source Source, depth int) (*files, error) {
	if source.Path == "" {
		return l.fetch(ctx, source)
	}
	if depth > maxDependencyDepth {
		return nil, errors.New("the charts depend on each other in a cycle")
	}
	f, err := readLocal(source.Path, l.skip)
	if err != nil {
		return nil, err
	}
	dir, locked := f.root, f.metadata("Chart.lock", "requirements.lock").Dependencies
	if sops.Recognize("values.yaml", f.content["values.yaml"]) != nil {
		if depth > 0 || len(f.dirs) == 0 {
			return nil, fmt.Errorf("the values.yaml of %s is encrypted, and only the top chart's can be decrypted\n  move those values to a file of their own, and list that under values", source.Path)
		}
		f.content["values.yaml"] = nil // the release reads it as a values file
	}
	for _, d := range f.metadata("Chart.yaml", "requirements.yaml").Dependencies {
		wanted := d.lockedBy(locked)
		// A folder under charts/ was put there on purpose. An archive is as old as the last `helm dependency build`.
		present := slices.ContainsFunc(f.subcharts(d.Name), func(sub string) bool {
			version := f.metadata(sub + "Chart.yaml").Version
			return wanted.allows(version) || d.allows(version) && slices.Contains(f.dirs, realpath.Resolve(filepath.Join(dir, sub)))
		})
		d = wanted
		if d.Repository == "" || present && !d.isLocal() {
			continue
		}
		sub, err := l.load(ctx, d.source(dir, source.PlainHTTP), depth+1)
		if d.isLocal() && err != nil && len(f.subcharts(d.Name)) > 0 && errors.Is(err, fs.ErrNotExist) {
			continue // a vendored chart, without the folder that it was built beside
		} else if err != nil {
			return nil, fmt.Errorf("its dependency %s: %w", d.Name, err)
		}
		f.replace(d, sub)
	}
	return f, nil
}

// lockedBy gives the dependency the version of Chart.lock, unless Chart.yaml has moved on.
func (d dependency) lockedBy(lock []dependency) dependency {
	for _, l := range lock {
		if l.Name == d.Name && l.Repository == d.Repository && d.allows(l.Version) && !d.isLocal() {
			return l
		}
	}
	return d
}

func (d dependency) isLocal() bool { return strings.HasPrefix(d.Repository, "file://") }

func (d dependency) allows(version string) bool {
	constraint, err := semver.NewConstraint(cmp.Or(d.Version, "*"))
	parsed, parseErr := semver.NewVersion(version)
	return err == nil && parseErr == nil && constraint.Check(parsed)
}

func (d dependency) source(dir string, plainHTTP bool) Source {
	if local, ok := strings.CutPrefix(d.Repository, "file://"); ok {
		if !filepath.IsAbs(local) {
			local = filepath.Join(dir, local)
		}
		return Source{Path: local, PlainHTTP: plainHTTP}
	}
	if !strings.Contains(d.Repository, "://") { // a name from `helm repo add`
		return Source{Remote: strings.TrimPrefix(strings.TrimPrefix(d.Repository, "@"), "alias:") + "/" + d.Name, Version: d.Version}
	}
	return Source{Remote: d.Name, Repo: d.Repository, Version: d.Version, PlainHTTP: plainHTTP}
}

// subcharts finds the folders under charts/ that hold a chart of this name. Each ends in a slash.
func (f *files) subcharts(chart string) (dirs []string) {
	for name := range f.content {
		if matches, _ := path.Match("charts/*/Chart.yaml", name); matches && f.metadata(name).Name == chart {
			dirs = append(dirs, strings.TrimSuffix(name, "Chart.yaml"))
		}
	}
	return dirs
}

// replace puts a dependency under charts/, in place of the versions that no alias of it asks for.
func (f *files) replace(d dependency, sub *files) {
	wanted, added := f.metadata("Chart.yaml", "requirements.yaml").Dependencies, sub.metadata("Chart.yaml").Version
	for _, dir := range f.subcharts(d.Name) {
		version := f.metadata(dir + "Chart.yaml").Version
		if !slices.ContainsFunc(wanted, func(w dependency) bool {
			return w.Name == d.Name && w.Version != d.Version && w.allows(version) && !w.allows(added)
		}) {
			maps.DeleteFunc(f.content, func(name string, _ []byte) bool { return strings.HasPrefix(name, dir) })
		}
	}
	dir := "charts/" + strings.ReplaceAll(d.Name+"-"+added, "/", "-") + "/"
	for name, content := range sub.content {
		f.content[dir+name] = content
	}
	f.paths, f.dirs = append(f.paths, sub.paths...), append(f.dirs, sub.dirs...)
}
