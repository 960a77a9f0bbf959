package tooling

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// skaffoldPipeline has the fields of every schema version: manifests were under deploy before v3.
type skaffoldPipeline struct {
	Build struct {
		Artifacts []skaffoldArtifact
	}
	Manifests, Deploy skaffoldSources
	Profiles          []skaffoldPipeline
}

type skaffoldArtifact struct {
	Image, Context string
	Docker         struct {
		Dockerfile, Target, SSH string
		BuildArgs               map[string]*string `yaml:"buildArgs"`
		Secrets                 []yaml.Node
	}
	Requires                         []struct{ Image, Alias string }
	Sync, Jib, Ko, Buildpacks, Bazel yaml.Node
}

type skaffoldSources struct {
	RawYaml []string `yaml:"rawYaml"`
	Kubectl struct {
		Manifests        []string
		DefaultNamespace string `yaml:"defaultNamespace"`
	}
	Kustomize struct {
		Path  string
		Paths []string
	}
	Helm struct {
		Releases []struct {
			Name, Namespace string
			ChartPath       string               `yaml:"chartPath"`
			RemoteChart     string               `yaml:"remoteChart"`
			ValuesFiles     []string             `yaml:"valuesFiles"`
			SetValues       map[string]yaml.Node `yaml:"setValues"`
		}
	}
}

var goTemplate = Pattern(`\{\{.*?\}\}`)

func untemplated(text string) string { return goTemplate().ReplaceAllString(text, Unknown) }

func (r reader) skaffold(text string) error {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var config skaffoldPipeline
		if err := decoder.Decode(&config); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.pipeline(config)
		optional := r
		optional.Tool = Docs // a profile is optional, so it counts no more than a README
		for _, profile := range config.Profiles {
			optional.pipeline(profile)
		}
	}
}

func (r reader) pipeline(p skaffoldPipeline) {
	for _, artifact := range p.Build.Artifacts {
		r.artifact(artifact)
	}
	for _, s := range []skaffoldSources{p.Manifests, p.Deploy} {
		paths := slices.Concat(s.RawYaml, s.Kubectl.Manifests, s.Kustomize.Paths)
		for _, path := range append(paths, s.Kustomize.Path) {
			r.addDeploy(r.dir(), untemplated(path), Deploy{Namespace: untemplated(p.Deploy.Kubectl.DefaultNamespace)})
		}
		for _, release := range s.Helm.Releases {
			d := Deploy{
				Release: untemplated(release.Name), Namespace: untemplated(release.Namespace),
				Values: existing(r.dir(), release.ValuesFiles), Set: map[string]string{},
			}
			for path, value := range release.SetValues {
				if value.Kind == yaml.ScalarNode {
					d.Set[path] = value.Value
				}
			}
			r.addDeploy(r.dir(), release.ChartPath, d)
			r.addRemoteChart(untemplated(release.RemoteChart))
		}
	}
}

func (r reader) artifact(a skaffoldArtifact) {
	b := r.newBuild("", a.Image)
	b.Context, b.Target, b.Sync = under(r.dir(), a.Context), untemplated(a.Docker.Target), !a.Sync.IsZero()
	if !a.Jib.IsZero() || !a.Ko.IsZero() || !a.Buildpacks.IsZero() || !a.Bazel.IsZero() {
		r.facts.Builds = append(r.facts.Builds, b)
		return
	}
	// Skaffold looks for the Dockerfile in the context first, and then beside its own file.
	name := cmp.Or(a.Docker.Dockerfile, "Dockerfile")
	b.Dockerfile = under(b.Context, name)
	if !exists(b.Dockerfile) && a.Docker.Dockerfile != "" {
		b.Dockerfile = under(r.dir(), name)
	}
	for name, value := range a.Docker.BuildArgs {
		b.Args[name] = nil
		if value != nil {
			b.setArg(name, untemplated(*value))
		}
	}
	for _, base := range a.Requires {
		b.setArg(cmp.Or(base.Alias, base.Image), base.Image)
	}
	b.noteUnread("secrets", len(a.Docker.Secrets) > 0)
	b.noteUnread("ssh", a.Docker.SSH != "")
	r.addBuild(b)
}
