package scaffold

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// asListed leaves out the files that Skaffold or Tilt does not list, in a folder from which it lists others.
// It keeps an unlisted file that runs no pods if the listed files need it, or if it routes traffic to them.
func (p *project) asListed(original *environment) *environment {
	e, tool := *original, original.sources[0].stated.File
	if e.sources[0].evidence != configured {
		return original
	}
	unlisted := filter(e.sources, func(s *source) bool {
		return s.kind == plainFile && s.evidence == unmentioned && slices.ContainsFunc(e.sources, func(other *source) bool {
			return other.kind == plainFile && other.evidence == configured && other.dir() == s.dir()
		})
	})
	for {
		kept := without(e.sources, unlisted)
		needed := filter(unlisted, func(s *source) bool { return !s.runsPods() && (provides(nil, s, kept) || exposes(s, kept)) })
		if len(needed) == 0 {
			break
		}
		unlisted = without(unlisted, needed)
	}
	switch {
	case len(unlisted) == 0:
	case slices.Contains(p.stated.PartlyRead, tool):
		e.doubt("only running %s would tell whether it deploys %s", p.relative(tool), p.list(pathsOf(unlisted)))
	default:
		e.sources = without(e.sources, unlisted)
		e.doubt("left out, since %s does not list them: %s", p.relative(tool), p.list(pathsOf(unlisted)))
	}
	return &e
}

func pathsOf(sources []*source) (paths []string) {
	for _, s := range sources {
		paths = append(paths, s.path)
	}
	return paths
}

// exposes reports whether a source has a Service for the app's pods, or a route to one of its Services.
func exposes(s *source, app []*source) bool {
	objects := objectsOf(app)
	return routesTo(s, app) || slices.ContainsFunc(s.objects, func(service *manifest.Object) bool {
		selector, _, _ := unstructured.NestedStringMap(service.Object, "spec", "selector") // a faulty selector selects nothing
		return service.GetKind() == "Service" && len(selector) > 0 && slices.ContainsFunc(objects, func(o *manifest.Object) bool {
			template := manifest.Template(o)
			return template != nil && labels.SelectorFromSet(selector).Matches(labels.Set(template.Labels))
		})
	})
}

func routesTo(s *source, app []*source) bool {
	services := filter(objectsOf(app), func(o *manifest.Object) bool { return o.GetKind() == "Service" })
	return slices.ContainsFunc(filter(s.objects, isRoute), func(route *manifest.Object) bool {
		return slices.ContainsFunc(services, func(service *manifest.Object) bool {
			return sameNamespace(route, service) && slices.Contains(backends("", route.Object["spec"]), service.GetName())
		})
	})
}

func isRoute(o *manifest.Object) bool {
	return strings.Contains(o.GetKind(), "Ingress") || strings.HasSuffix(o.GetKind(), "Route")
}

// backends finds the Services' names in the spec of an Ingress, or of a route of the Gateway API, Traefik or OpenShift.
func backends(field string, value any) (names []string) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			names = append(names, backends(field, item)...)
		}
	case map[string]any:
		if name, ok := v["name"].(string); ok && slices.Contains([]string{"service", "services", "backendRefs", "to"}, field) {
			names = append(names, name)
		}
		for key, item := range v {
			names = append(names, backends(key, item)...)
		}
	}
	return names
}

// missingParts returns doubts about remote charts and ConfigMaps that an environment needs and does not have.
func (p *project) missingParts(e *environment) (doubts []string) {
	for _, chart := range p.stated.RemoteCharts {
		if slices.ContainsFunc(e.sources, func(s *source) bool {
			return s.evidence == configured && s.stated.Origin == chart.Origin
		}) {
			doubts = appendNew(doubts, fmt.Sprintf("%s also installs the chart %s: add that under charts, or install it yourself", p.relative(chart.File), chart.Name))
		}
	}
	if slices.ContainsFunc(e.sources, func(s *source) bool { return s.err != nil }) {
		return doubts // a source that does not render may provide the ConfigMaps
	}
	objects := objectsOf(e.sources)
	var names []string
	for _, o := range filter(objects, func(o *manifest.Object) bool { return manifest.Template(o) != nil }) {
		for _, use := range manifest.ConfigUses(&manifest.Template(o).Spec) {
			defined := defines(objects, "ConfigMap/"+*use.Name)
			if use.Kind == manifest.ConfigMap && !use.Optional && !defined && *use.Name != "kube-root-ca.crt" &&
				!plan.HasMaker(use.Key(o.GetNamespace()), objects) {
				names = appendNew(names, *use.Name)
			}
		}
	}
	if len(names) > 0 {
		doubts = append(doubts, "the pods need a ConfigMap that no manifest provides: "+strings.Join(names, ", "))
	}
	return doubts
}
