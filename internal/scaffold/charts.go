package scaffold

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// chartFile has the fields of Chart.yaml that init needs.
type chartFile struct {
	Name, Type   string
	Dependencies []struct{ Repository string }
}

// charts returns a source for each chart with its default values, and one more for each of its values files.
func (p *project) charts() (sources []*source) {
	for _, dir := range p.found.charts {
		meta := readYAML[chartFile](filepath.Join(dir, "Chart.yaml"))
		if meta.Type == "library" || p.isDependency(dir) || p.underKustomization(dir) {
			continue
		}
		files := p.valuesFiles(dir)
		for _, file := range append([]string{""}, files...) {
			s := p.newSource(helmChart, dir, func(d tooling.Deploy) bool {
				return d.Path == dir && (slices.Contains(d.Values, file) || file == "" && !overlap(d.Values, files))
			})
			s.stated.Release = cmp.Or(config.Label(s.stated.Release), config.Label(meta.Name), p.folderName())
			s.stated.Values = without(s.stated.Values, []string{filepath.Join(dir, "values.yaml")})
			s.stated.Set = lastingSettings(s)
			if file != "" {
				s.label, s.stated.Values = p.valuesLabel(file), appendNew(s.stated.Values, file)
			} else {
				s.spare = len(files) > 1
			}
			s.stated.Values = appendNew(s.stated.Values, p.encryptedValues(dir, s.label)...)
			sources = append(sources, s)
		}
	}
	return sources
}

var passingSetting = tooling.Pattern(`(?i)tag$|digest$|pullpolicy$|password|secret|token|key$`)

// lastingSettings returns the --set values that belong in deploy.yaml. It leaves out the examples in docs,
// the image tags that shipit sets itself, and any value that may be secret.
func lastingSettings(s *source) map[string]string {
	set := maps.Clone(s.stated.Set)
	maps.DeleteFunc(set, func(path, _ string) bool {
		return s.evidence < scripted || passingSetting().MatchString(path)
	})
	return set
}

// underKustomization reports whether a chart belongs to a kustomization's helmCharts, which are kept in charts/.
func (p *project) underKustomization(dir string) bool {
	return slices.ContainsFunc(p.found.kustomizations, func(path string) bool {
		return filepath.Join(filepath.Dir(path), "charts") == filepath.Dir(dir) &&
			strings.Contains(tooling.ReadText(path), "helmCharts:")
	})
}

// isDependency reports whether another chart lists this one as a file:// dependency.
func (p *project) isDependency(dir string) bool {
	return slices.ContainsFunc(p.found.charts, func(other string) bool {
		meta := readYAML[chartFile](filepath.Join(other, "Chart.yaml"))
		return slices.ContainsFunc(meta.Dependencies, func(d struct{ Repository string }) bool {
			path, local := strings.CutPrefix(d.Repository, "file://")
			return local && filepath.Join(other, path) == dir
		})
	})
}

// valuesLabel names the environment of a values file: prod for values-prod.yaml, values/prod.yaml and prod/values.yaml.
func (p *project) valuesLabel(file string) string {
	name := words(stem(file))
	if own := environmentsIn(stem(file)); len(own) == 1 && name[0] != "values" {
		return own[0] // api-prod.yaml
	}
	return cmp.Or(config.Label(strings.Join(without(name, []string{"values", "enc", "sops", "encrypted"}), "-")),
		p.labelOf(filepath.Dir(file)))
}

// valuesFiles finds a chart's values files for environments.
func (p *project) valuesFiles(dir string) []string {
	return filter(p.found.yaml, func(file string) bool {
		name, folder := words(stem(file)), filepath.Base(filepath.Dir(file))
		if file == filepath.Join(dir, "values.yaml") || p.valuesLabel(file) == "" || p.isSide(filepath.Dir(file)) ||
			slices.Contains(p.found.encrypted, file) && !overlap(words(p.relative(file)), environmentWords) ||
			overlap(name, slices.Concat(exampleWords, []string{"secret", "secrets", "schema", "ci", "common"})) {
			return false
		}
		users := filter(p.stated.Deploys, func(d tooling.Deploy) bool { return slices.Contains(d.Values, file) })
		if len(users) > 0 {
			return slices.ContainsFunc(users, func(d tooling.Deploy) bool { return d.Path == dir })
		}
		if !slices.Contains(name, "values") && folder != "values" && !slices.Contains(environmentFolders, folder) {
			return false
		}
		return p.holdsValues(file, dir, topKeys(file))
	})
}

// holdsValues reports whether a file with these keys is in a chart's folder, or has mostly keys of its values.yaml.
func (p *project) holdsValues(file, chart string, keys []string) bool {
	if owner := p.chartOf(file); owner != "" {
		return owner == chart
	}
	named := len(p.found.charts) == 1 || strings.Contains(p.relative(file), filepath.Base(chart))
	return named && len(keys) > 0 && 4*len(without(keys, topKeys(filepath.Join(chart, "values.yaml")))) <= len(keys)
}

// chartOf returns the chart whose folder holds a file, or "".
func (p *project) chartOf(file string) string {
	return cmp.Or(filter(p.found.charts, func(chart string) bool { return realpath.Within(chart, file) })...)
}

func topKeys(file string) []string {
	return slices.Sorted(maps.Keys(readYAML[map[string]yaml.Node](file)))
}
