package scaffold

import (
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// keepListed leaves out the files that Skaffold or Tilt does not list, in a folder from which it lists others.
// It keeps an unlisted file that runs no pods if the listed files need it.
func (p *project) keepListed(e *environment) {
	tool := e.sources[0].stated.File
	if e.sources[0].evidence != configured {
		return
	}
	listed := filter(e.sources, func(s *source) bool { return s.kind == plainFile && s.evidence == configured })
	listedIn := mapped(listed, (*source).dir)
	unlisted := filter(e.sources, func(s *source) bool {
		return s.kind == plainFile && s.evidence == unmentioned && slices.Contains(listedIn, s.dir())
	})
	for {
		kept := without(e.sources, unlisted)
		needed := filter(unlisted, func(s *source) bool { return !s.runsPods() && provides(nil, s, kept) })
		if len(needed) == 0 {
			break
		}
		unlisted = without(unlisted, needed)
	}
	if len(unlisted) > 0 {
		e.sources = without(e.sources, unlisted)
		e.doubt("left out, since %s does not list them: %s", p.relative(tool), p.list(pathsOf(unlisted)))
	}
}

// leaveOutUnscripted leaves out the Jobs and Secrets that the scripts pass over, in a folder whose workloads they apply
// by name. Such a Job may restore a backup, and such a Secret may have placeholders for the live values.
func (p *project) leaveOutUnscripted(e *environment) {
	has := func(s *source, is func(manifest.Key) bool) bool {
		return s.kind == plainFile && slices.ContainsFunc(mapped(s.objects, manifest.KeyOf), is)
	}
	listed := filter(e.sources, func(s *source) bool {
		return s.evidence == scripted && s.stated.Path == s.path && has(s, manifest.Key.CanStop)
	})
	passedOver := filter(e.sources, func(s *source) bool {
		return s.evidence < scripted && slices.Contains(mapped(listed, (*source).dir), s.dir()) &&
			has(s, func(key manifest.Key) bool { return key.Is(manifest.Job, manifest.Secret) })
	})
	if len(passedOver) > 0 {
		e.sources = without(e.sources, passedOver)
		e.doubt("left out, since they have Jobs or Secrets and %s does not apply them: %s",
			p.relative(listed[0].stated.File), p.list(pathsOf(passedOver)))
	}
}

func pathsOf(sources []*source) []string {
	return mapped(sources, func(s *source) string { return s.path })
}

func isRoute(o *manifest.Object) bool {
	return strings.Contains(o.GetKind(), "Ingress") || strings.HasSuffix(o.GetKind(), "Route")
}

// doubtMissingParts marks the remote charts and ConfigMaps that an environment needs and does not have.
func (p *project) doubtMissingParts(e *environment) {
	for _, chart := range p.stated.RemoteCharts {
		if e.isDeployedBy(chart.Origin) {
			e.doubt("%s also installs the chart %s: add that under charts, or install it yourself",
				p.relative(chart.File), chart.Name)
		}
	}
	if !e.renders() {
		return // a source that does not render may provide the ConfigMaps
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
		e.doubt("the pods need a ConfigMap that no manifest provides: %s", strings.Join(names, ", "))
	}
}
