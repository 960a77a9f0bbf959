package scaffold

import (
	"path/filepath"
	"slices"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// This file finds the place of each file that SOPS has encrypted. SOPS leaves the keys readable, so init needs no key.

// encrypted returns nil unless SOPS has encrypted the file.
func encrypted(path string) *sops.File { return sops.Recognize(path, []byte(tooling.ReadText(path))) }

func isEncryptedManifest(path string) bool {
	file := encrypted(path)
	return file != nil && slices.Contains(file.Names(), "apiVersion") && slices.Contains(file.Names(), "kind")
}

// encryptedValues returns the encrypted values files of a chart that suit an environment, the general ones first.
func (p *project) encryptedValues(chart, label string) []string {
	files := filter(p.found.encrypted, func(file string) bool {
		return isYAML(filepath.Base(file)) && !isEncryptedManifest(file) && !p.isSide(filepath.Dir(file)) &&
			p.isFor(file, label) && p.holdsValues(file, chart, encrypted(file).Names())
	})
	slices.SortStableFunc(files, func(a, b string) int { return trueFirst(p.isFor(a, ""), p.isFor(b, "")) })
	return files
}

// isFor reports whether a file's path names that environment, or names none.
func (p *project) isFor(file, label string) bool {
	named := environmentsIn(p.relative(file))
	if folder := p.labelOf(filepath.Dir(file)); folder != "" {
		named = append(named, folder)
	}
	return len(named) == 0 || slices.ContainsFunc(named, func(name string) bool { return sameEnvironment(name, label) })
}

// addEncryptedManifests gives an environment the encrypted manifests that no kustomization lists, because the project
// applies them with `sops -d | kubectl apply`. A manifest is added if the pods need it, or if even its name is
// encrypted and it lies among the environment's manifests.
func (p *project) addEncryptedManifests(e *environment, manifests []*source) {
	for _, s := range manifests {
		onlyUnnamed := len(p.environments) == 1 && e.sources[0].label == ""
		if e.reads(s.path) || s.err != nil || !onlyUnnamed && !p.isFor(s.path, e.name) || conflicts(e.sources, s) {
			continue
		}
		nearby := slices.ContainsFunc(e.sources, func(other *source) bool { return p.rootOf(other) == p.rootOf(s) })
		if provides(nil, s, e.sources) || len(s.objects) == 0 && nearby {
			e.sources = append(e.sources, s)
			p.guess("%s is encrypted with SOPS, and is deployed with the other manifests", p.relative(s.path))
		}
	}
}

// encryptedManifests returns a source, not yet rendered, for each encrypted manifest outside tests and examples.
func (p *project) encryptedManifests() (sources []*source) {
	for _, path := range filter(p.found.encrypted, isEncryptedManifest) {
		if !p.isSide(filepath.Dir(path)) && !isExample(path, tooling.ReadText(path)) {
			sources = append(sources, &source{kind: plainFile, path: path})
		}
	}
	return sources
}

// hasOpaqueManifest reports whether an environment has a manifest whose kind or name is encrypted.
// Any Secret that the pods need may then be in it.
func (e *environment) hasOpaqueManifest() bool {
	return slices.ContainsFunc(e.sources, func(s *source) bool {
		return slices.ContainsFunc(append([]string{s.path}, s.files...), func(path string) bool {
			if !isEncryptedManifest(path) {
				return false
			}
			_, complete := encrypted(path).StandIn()
			return !complete
		})
	})
}

// unusedEncrypted returns the encrypted files that no environment reads.
func (p *project) unusedEncrypted() []string {
	return filter(p.found.encrypted, func(file string) bool {
		return !p.isSide(filepath.Dir(file)) && !slices.ContainsFunc(p.environments, func(e *environment) bool {
			// A kustomization that does not render has no list of files, and may well read those below it.
			return e.reads(file) || slices.ContainsFunc(e.sources, func(s *source) bool {
				return s.err != nil && s.kind == kustomization && realpath.Within(s.path, file)
			})
		})
	})
}
