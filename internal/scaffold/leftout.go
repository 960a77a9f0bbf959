package scaffold

import (
	"slices"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// omission is a group of sources that one step did not take. A later step may still take one of them in another form,
// such as the same chart with other values, so omissions are reported only at the end.
type omission struct {
	sources  []*source
	reason   string
	doubtful bool // it also gets a CHECK
}

func (p *project) leaveOut(sources []*source, reason string) {
	p.omissions = append(p.omissions, omission{sources: sources, reason: reason})
}

func (p *project) leaveOutUnneeded(sources []*source) {
	p.omissions = append(p.omissions, omission{sources, "the app does not seem to need them", true})
}

func (p *project) reportOmissions() {
	for _, o := range p.omissions {
		var paths []string
		for _, s := range o.sources {
			paths = append(paths, p.unusedPaths(s)...)
		}
		if len(paths) > 0 {
			p.guess("left out, since %s: %s", o.reason, p.list(paths))
		}
	}
}

// unusedPaths returns a source's own path. For a chart that is deployed with other values, it returns the values files.
func (p *project) unusedPaths(s *source) []string {
	if !p.isRead(s.path) {
		return []string{s.path}
	}
	return filter(s.stated.Values, func(file string) bool { return !p.isRead(file) })
}

// undeployedPaths names the doubtful omissions: folders with pods or routes, and files in a deployed folder.
func (p *project) undeployedPaths() (paths []string) {
	for _, o := range filter(p.omissions, func(o omission) bool { return o.doubtful }) {
		for _, s := range filter(o.sources, func(s *source) bool { return !p.isRead(s.path) }) {
			folderIsDeployed := slices.ContainsFunc(p.environments, func(e *environment) bool {
				return slices.Contains(e.folders(), s.dir())
			})
			if folderIsDeployed {
				paths = append(paths, s.path)
			} else if s.runsPods() || slices.ContainsFunc(s.objects, isRoute) {
				paths = append(paths, s.dir())
			}
		}
	}
	return paths
}

func (p *project) isRead(path string) bool {
	return slices.ContainsFunc(p.environments, func(e *environment) bool { return e.reads(path) })
}

// reads reports whether deploying the environment reads a file, a chart or a kustomization.
func (e *environment) reads(path string) bool {
	isPath := func(file string) bool {
		return file == path || realpath.Within(path, file) && marksFolder(file[len(path)+1:])
	}
	return slices.ContainsFunc(e.secrets, func(s secret) bool { return s.envFile == path }) ||
		slices.ContainsFunc(e.sources, func(s *source) bool {
			return s.path == path || slices.Contains(s.stated.Values, path) || slices.ContainsFunc(s.files, isPath)
		})
}

// marksFolder reports whether a file of that name makes its folder a chart or a kustomization.
func marksFolder(name string) bool { return name == "Chart.yaml" || isKustomizationFile(name) }
