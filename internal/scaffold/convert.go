package scaffold

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// This file makes the environments of a project that has a skaffold.yaml. Nothing is guessed that the file states.

func (p *project) readSkaffold() {
	for _, name := range []string{"skaffold.yaml", "skaffold.yml"} {
		if path := filepath.Join(p.dir, name); p.skaffold == nil && exists(path) {
			p.skaffold, _ = skaffold.Read(path) // tooling has reported the error
		}
	}
}

// convertEnvironments makes an environment of each pipeline that deploys something, and reports whether any does.
func (p *project) convertEnvironments(ctx context.Context) bool {
	if p.skaffold == nil {
		return false
	}
	var taken takenNames
	for _, pipeline := range p.skaffold.Pipelines {
		e := &environment{pipeline: pipeline, sources: p.sourcesOf(ctx, pipeline)}
		isListed := func(m skaffold.Manifest) bool { return m.Key != nil }
		if !runPods(e.sources) && len(pipeline.Releases) == 0 && !slices.ContainsFunc(pipeline.Manifests, isListed) {
			p.skaffold.MarkProfile(pipeline.Profile, "the profile deploys nothing by itself, so it is no environment")
			continue
		}
		name := shortLabel(pipeline.Profile)
		if name == "" || name == "default" {
			name = "base"
		}
		if e.name = taken.add(name); pipeline.Profile != "" && e.name != pipeline.Profile {
			p.guess("the profile %s is the environment %s", pipeline.Profile, e.name)
		}
		p.chooseNamespace(e)
		p.checkSources(ctx, e)
		p.environments = append(p.environments, e)
	}
	// The default is what a plain `skaffold dev` deploys, unless that has no profile and runs no pods.
	activatedByDev := func(e *environment) bool { return e.pipeline == p.skaffold.Dev && e.pipeline.Profile != "" }
	slices.SortStableFunc(p.environments, func(a, b *environment) int {
		return cmp.Or(trueFirst(activatedByDev(a), activatedByDev(b)), trueFirst(runPods(a.sources), runPods(b.sources)),
			trueFirst(a.pipeline.Profile == "", b.pipeline.Profile == ""),
			trueFirst(a.pipeline == p.skaffold.Run, b.pipeline == p.skaffold.Run), cmp.Compare(risk(a.name), risk(b.name)))
	})
	if len(p.environments) == 0 {
		return false
	}
	if first := p.environments[0]; len(p.environments) == 1 && first.pipeline.Profile != "" {
		p.guess("only the profile %s deploys anything, so deploy.yaml has its settings", first.pipeline.Profile)
	}
	p.doubtSharedObjects()
	p.doubtUnlisted()
	p.reportEnvironments()
	return true
}

// otherDefaults names the environments, other than the default one, that Skaffold deploys when it is given no profile.
func (p *project) otherDefaults() (doubts []string) {
	const doubt = "a plain `shipit %s` deploys %s, where a plain `skaffold %s` deploys %s"
	first := p.environments[0]
	for _, e := range filter(p.environments, func(e *environment) bool { return e.pipeline != first.pipeline }) {
		if e.pipeline == p.skaffold.Dev {
			doubts = append(doubts, fmt.Sprintf(doubt, "dev", first.name, "dev", e.name))
		}
		if e.pipeline == p.skaffold.Run {
			doubts = append(doubts, fmt.Sprintf(doubt, "up", first.name, "run", e.name))
		}
	}
	return doubts
}

// sourcesOf renders what a pipeline deploys. Profiles share most of that, so it renders each source once.
func (p *project) sourcesOf(ctx context.Context, pipeline *skaffold.Pipeline) (sources []*source) {
	add := func(s *source) {
		s.evidence = configured
		at := slices.IndexFunc(p.converted, func(other *source) bool {
			return other.path == s.path && other.stated.Namespace == s.stated.Namespace &&
				skaffold.Same(other.release, s.release)
		})
		if at < 0 {
			at, p.converted = len(p.converted), append(p.converted, p.render(ctx, []*source{s})...)
		}
		if at < len(p.converted) { // else init has been interrupted
			sources = append(sources, p.converted[at])
		}
	}
	for _, m := range pipeline.Manifests {
		s := &source{kind: plainFile, path: m.Path, stated: tooling.Deploy{Namespace: m.Namespace}}
		if m.Kustomize {
			s.kind = kustomization
		}
		add(s)
	}
	for _, release := range pipeline.Releases {
		s := &source{kind: helmChart, path: cmp.Or(release.Path, release.Remote), release: release}
		s.stated = tooling.Deploy{
			Release: release.Name, Namespace: release.Namespace, Values: release.Values, Set: map[string]string{},
		}
		for path, value := range release.Set {
			s.stated.Set[path] = withDefaults(value.Text)
		}
		add(s)
	}
	return sources
}

var expansion = tooling.Pattern(`\$\$|\$\{\w+:-([^}]*)\}`)

// withDefaults returns a text in deploy.yaml's syntax as it is when no variable is set. One with no default stays.
func withDefaults(setting string) string {
	return expansion().ReplaceAllStringFunc(setting, func(match string) string {
		if match == "$$" {
			return "$"
		}
		return expansion().FindStringSubmatch(match)[1]
	})
}

// chooseNamespace gives an environment the namespace of its manifests, or else the one that all its charts share.
// Skaffold leaves each source that names none in the context's namespace, and shipit puts it in the app's.
func (p *project) chooseNamespace(e *environment) {
	namespaceOf := func(s *source) string { return s.stated.Namespace }
	manifests := filter(e.sources, func(s *source) bool { return s.kind != helmChart })
	if all := appendNew(nil, mapped(e.sources, namespaceOf)...); len(all) == 1 {
		e.statedNamespace = all[0]
	} else {
		e.statedNamespace = cmp.Or(mapped(manifests, namespaceOf)...)
	}
	app := cmp.Or(e.statedNamespace, cmp.Or(mapped(manifests, func(s *source) string { return s.namespace })...))
	moved := filter(e.sources, func(s *source) bool {
		stated := s.stated.Namespace
		return cmp.Or(stated, "default") != cmp.Or(app, "default") && (s.kind != helmChart || stated == "") &&
			slices.ContainsFunc(s.objects, func(o *manifest.Object) bool {
				return o.GetNamespace() == "" && (manifest.Template(o) != nil || manifest.KeyOf(o).Is(manifest.Service))
			})
	})
	if len(moved) > 0 {
		e.doubt("objects of %s name no namespace and will go to %s, where Skaffold did not put them",
			p.list(pathsOf(moved)), app)
	}
}

// checkSources finds what Skaffold accepts and a deploy does not, and where a chart uses an image's tag by itself.
func (p *project) checkSources(ctx context.Context, e *environment) {
	if overlays := e.overlays(); len(overlays) > 0 && len(e.sources) > 1 && e.renders() {
		if _, err := p.loadConfig(ctx, &config.Config{Dir: p.dir, Overlays: overlays}); err != nil {
			p.warn("the manifests cannot be deployed together\n  %s", p.reason(err))
		}
	}
	for _, s := range filter(e.sources, func(s *source) bool { return s.release != nil }) {
		for _, o := range s.objects {
			if hasStandIn("", o.Object) {
				s.release.Key.Mark("the chart also uses an image's tag outside an image field, where it stays %s",
					skaffold.Tag)
			}
		}
	}
}

// hasStandIn reports whether the stand-in for a tag or a digest is in a field where shipit does not replace it.
func hasStandIn(field string, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for field, child := range value {
			if hasStandIn(field, child) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return hasStandIn("", item) })
	case string:
		return field != "image" && (strings.Contains(value, skaffold.Tag) || strings.Contains(value, skaffold.Digest))
	}
	return false
}

// doubtSharedObjects finds profiles that Skaffold deploys over each other, which environments cannot be.
func (p *project) doubtSharedObjects() {
	for at, e := range p.environments {
		workloads := filter(objectsOf(e.sources), func(o *manifest.Object) bool { return manifest.Template(o) != nil })
		for _, other := range p.environments[:at] {
			keys := mapped(objectsOf(other.sources), manifest.KeyOf)
			if e.pipeline.KubeContext == other.pipeline.KubeContext && e.namespace() == other.namespace() &&
				overlap(keys, mapped(workloads, manifest.KeyOf)) {
				e.doubt("%s has workloads of %s: give it its own namespace or kubeContext, "+
					"or take one down before you deploy the other", e.name, other.name)
				break
			}
		}
	}
}

// doubtUnlisted names the manifests that lie beside those which Skaffold lists.
func (p *project) doubtUnlisted() {
	folders := mapped(filter(p.converted, func(s *source) bool { return s.kind == plainFile }), (*source).dir)
	unlisted := filter(p.found.yaml, func(path string) bool {
		return slices.Contains(folders, filepath.Dir(path)) && !p.isRead(path) &&
			kindField().MatchString(withTopKeys(tooling.ReadText(path)))
	})
	if len(unlisted) > 0 {
		p.environments[0].doubt("left out, since Skaffold does not list them: %s", p.list(unlisted))
	}
}

// adoptPipeline gives the rest of a skaffold.yaml that deploys nothing to the environments that init has found itself.
func (p *project) adoptPipeline() {
	if p.skaffold == nil {
		return
	}
	for _, e := range p.environments {
		e.statedNamespace = cmp.Or(p.skaffold.Pipelines[0].Namespace, e.namespace())
		e.pipeline = p.skaffold.Pipelines[0]
	}
}

// gaps writes the keys of skaffold.yaml that are not carried over, those with the same reason together.
func (w *writer) gaps() {
	var converted, reasons []string
	keys := map[string][]string{}
	if w.environments[0].pipeline != nil {
		converted = w.skaffold.Files()
		for _, gap := range w.skaffold.Gaps() {
			reason := strings.ReplaceAll(gap.Reason, w.dir+"/", "")
			key := strings.TrimSpace(fmt.Sprintf("%s:%d %s", w.relative(gap.File), gap.Line, gap.Path))
			reasons, keys[reason] = appendNew(reasons, reason), appendNew(keys[reason], key)
		}
	}
	others := filter(without(w.found.tooling, converted), func(path string) bool {
		return strings.HasPrefix(filepath.Base(path), "skaffold") && isYAML(filepath.Base(path)) &&
			w.unreadable[path] == nil && !w.isSide(filepath.Dir(path))
	})
	if len(others) > 0 {
		const reason = "init converts only the skaffold.yaml of its own folder, and what that requires"
		reasons, keys[reason] = append(reasons, reason), mapped(others, w.relative)
	}
	if len(reasons) > 0 {
		w.section("These keys of Skaffold are not carried over, or not in full.")
	}
	for _, reason := range reasons {
		for _, key := range keys[reason] {
			w.comment("CHECK: " + key)
		}
		w.comment("  " + reason)
		w.doubts = append(w.doubts, strings.Join(keys[reason], ", ")+": not carried over, or not in full: "+reason)
	}
}
