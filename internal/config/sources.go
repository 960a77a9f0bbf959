package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Chart is one Helm release. Exactly one of Path and Remote is set.
type Chart struct {
	Path string // a folder or an archive
	// Remote is an oci:// reference, the URL of an archive, or a name in Repo.
	Remote, Repo, Version string
	PlainHTTP             bool
	Namespace             string
	Values                []string
	Set                   []ChartValue // sorted by path
}

// ChartValue is one entry of a chart's set.
type ChartValue struct {
	Path, Value string
	// Typed says that Value is a boolean, a whole number or null, and not a string.
	Typed bool
}

// HasSources reports whether the environment names any manifests.
func (c *Config) HasSources() bool { return len(c.Overlays)+len(c.Charts) > 0 }

func (r *resolver) overlays(specs paths) (overlays []string) {
	for _, t := range specs {
		if strings.Contains(t.Value, "://") {
			r.fail(t.Line, "overlay must be a local path\n  list the URL under resources in a local kustomization")
		}
		if path := r.path(t); slices.Contains(overlays, path) {
			r.fail(t.Line, "overlay lists %s twice", printable(t.Value))
		} else if path != "" {
			overlays = append(overlays, path)
		}
	}
	return overlays
}

const maxReleaseName = 53

// typedValue matches the values that helm --set does not take as strings.
var typedValue = regexp.MustCompile(`^(?i:true|false|null|0|-?[1-9][0-9]{0,17})$`)

func (r *resolver) charts(specs map[string]chartSpec) (charts map[string]Chart) {
	for name, s := range sorted(specs) {
		if len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > maxReleaseName {
			r.fail(s.Line, "a release cannot be called %q\n  use lower-case letters, digits and hyphens, at most %d", name, maxReleaseName)
		}
		key := "charts." + printable(name)
		chart := r.chartSource(key, s)
		chart.Namespace, chart.PlainHTTP = r.label("namespace", s.Namespace), r.boolean(key+".plainHTTP", s.PlainHTTP)
		for _, t := range s.Values {
			if strings.Contains(t.Value, "://") {
				r.fail(t.Line, "%s.values must be local files", key)
			} else if t.Value != "" {
				chart.Values = append(chart.Values, r.path(t))
			}
		}
		for path, t := range sorted(s.Set) {
			if path == "" || strings.ContainsAny(path, "=,") {
				r.fail(t.Line, "%s.set has a key that is not the path of a value\n  write one value for each key, as in ingress.host: shop.lan", key)
			}
			if !t.Set {
				t.Value = "null"
			}
			chart.Set = append(chart.Set, ChartValue{Path: path, Value: t.Value, Typed: !t.Quoted && typedValue.MatchString(t.Value)})
		}
		if charts == nil {
			charts = map[string]Chart{}
		}
		charts[name] = chart
	}
	return charts
}

func (r *resolver) chartSource(key string, s chartSpec) Chart {
	r.chartURL(key+".repo", s.Repo)
	switch isURL := strings.Contains(s.Chart.Value, "://"); {
	case !s.Chart.given():
		r.fail(s.Line, "%s.chart is missing\n  name a folder, an oci:// reference, or a chart in repo", key)
	case isURL && s.Repo.given():
		r.fail(s.Repo.Line, "%s has both a URL as its chart and a repo\n  with repo, chart is only the chart's name", key)
	case isURL:
		r.chartURL(key+".chart", s.Chart)
		return Chart{Remote: s.Chart.Value, Version: s.Version.Value}
	case s.Repo.given():
		return Chart{Remote: r.word(key+".chart", s.Chart), Repo: s.Repo.Value, Version: s.Version.Value}
	case s.Version.given() && s.Chart.Unknown == nil:
		r.fail(s.Version.Line, "%s has a version, but its chart is a local path\n  add the repository's URL as repo, or remove version", key)
	}
	return Chart{Path: r.path(s.Chart)}
}

// chartURL does not quote the value back, since it may hold a password.
func (r *resolver) chartURL(key string, t text) {
	if t.Value == "" {
		return
	}
	if u, err := url.Parse(t.Value); err != nil || u.Host == "" || u.Scheme == "" {
		r.fail(t.Line, "%s must be a URL, such as https://charts.example or oci://registry.example/charts", key)
	} else if u.User != nil {
		r.fail(t.Line, "%s must not hold a user or password\n  credentials come from `helm repo add` or `helm registry login`", key)
	}
}

func (r *resolver) regenerate(items paths) (objects []string) {
	for _, item := range items {
		if kind, name, _ := strings.Cut(item.Value, "/"); item.given() && (kind == "" || name == "") {
			r.fail(item.Line, "regenerate: %q does not name an object\n  write its kind and name, as in secret/db", item.Value)
		}
		objects = append(objects, strings.ToLower(item.Value))
	}
	return objects
}
