package tooling

import (
	"strings"

	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
)

// skaffold takes a file's builds and deploys as evidence, for a project that is not converted from that file.
func (r reader) skaffold(string) error {
	project, err := skaffold.Read(r.File)
	if err != nil {
		return err
	}
	for _, pipeline := range project.Pipelines {
		for _, a := range pipeline.Artifacts {
			b := r.newBuild("", a.Image)
			b.Context, b.Dockerfile, b.Target = a.Context, a.Dockerfile, a.Target
			b.Args = a.Args
			b.noteUnread("secrets", len(a.Secrets) > 0)
			b.noteUnread("ssh", a.SSH != "")
			r.facts.Builds = append(r.facts.Builds, b)
		}
		for _, m := range pipeline.Manifests {
			r.addDeploy(r.dir(), m.Path, Deploy{Namespace: fixed(m.Namespace)})
		}
		for _, release := range pipeline.Releases {
			d := Deploy{
				Release: release.Name, Namespace: fixed(release.Namespace),
				Values: existing(r.dir(), release.Values), Set: map[string]string{},
			}
			for path, value := range release.Set {
				if known(fixed(value.Text)) {
					d.Set[path] = value.Text
				}
			}
			r.addDeploy(r.dir(), release.Path, d)
			r.addRemoteChart(fixed(release.Remote))
		}
		r.Tool = Docs // a profile is optional, so it counts no more than a README
	}
	return nil
}

// fixed returns a text in deploy.yaml's syntax if nothing in it is expanded, and otherwise Unknown.
func fixed(setting string) string {
	if strings.Contains(setting, "$") {
		return Unknown
	}
	return setting
}
