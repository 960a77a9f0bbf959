package scaffold

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
)

// proposeManifests writes a kustomization for a project that has Dockerfiles and nothing to deploy them with.
func (p *project) proposeManifests() error {
	compose := cmp.Or(p.stated.ComposeFiles...)
	for _, file := range p.stated.ComposeFiles {
		if len(file) < len(compose) {
			compose = file
		}
	}
	kompose := fmt.Sprintf("`kompose convert -f %s -o k8s/`", p.relative(compose))
	dockerfiles := p.deployedDockerfiles()
	switch {
	case len(dockerfiles) == 0 && compose != "":
		return fmt.Errorf("%s has a Compose file, but no Kubernetes manifests\n  write them with %s (see https://kompose.io), and run init again", p.dir, kompose)
	case len(dockerfiles) == 0:
		return fmt.Errorf("%s has no Kubernetes manifests to deploy, and no Dockerfile\n"+
			"  run init in the project's folder; it needs a Dockerfile, or a kustomization, chart or manifest with a workload", p.dir)
	}
	dir := "k8s"
	for n := 2; exists(filepath.Join(p.dir, dir)); n++ {
		dir = fmt.Sprint("k8s-", n)
	}
	e := &environment{sources: []*source{{kind: kustomization, path: filepath.Join(p.dir, dir)}}}
	resources := "resources:\n"
	for _, d := range dockerfiles {
		name := workloadName(d.labels[0])
		for n := 2; strings.Contains(resources, " "+name+".yaml\n") || name == "kustomization"; n++ {
			name = fmt.Sprint(workloadName(d.labels[0]), "-", n)
		}
		i := &image{name: p.folderName() + "/" + name, commands: []string{""}}
		if name == p.folderName() {
			i.name = name
		}
		b := p.usualBuild(d, "")
		b.reason = "there were no manifests"
		p.assign(i, b)
		ports := b.ports()
		if len(ports) == 0 {
			e.doubts = append(e.doubts, fmt.Sprintf("%s has no Service, since %s has no EXPOSE", name, p.relative(d.path)))
		}
		e.sources[0].images = append(e.sources[0].images, i.name)
		p.images, resources = append(p.images, i), resources+"  - "+name+".yaml\n"
		p.manifests = append(p.manifests, File{filepath.Join(dir, name+".yaml"), workloadManifest(name, i.name, ports)})
	}
	p.manifests = append(p.manifests, File{filepath.Join(dir, "kustomization.yaml"), []byte(resources)})
	if compose != "" {
		p.warn("%s has none of the variables, volumes and other services of %s\n  add them, or remove %[1]s and deploy.yaml, run %[3]s, and then init again",
			dir, p.relative(compose), kompose)
	}
	p.environments = []*environment{e}
	return nil
}

// deployedDockerfiles takes one for each name, and none that only others build on.
func (p *project) deployedDockerfiles() (chosen []*dockerfile) {
	all := slices.Clone(p.dockerfiles)
	if deployed := filter(all, func(d *dockerfile) bool { return !d.variant }); len(deployed) > 0 {
		all = deployed
	}
	slices.SortStableFunc(all, func(a, b *dockerfile) int { return trueFirst(a.production, b.production) })
	for _, d := range all {
		isBase := d.last().command == "" && slices.ContainsFunc(all, func(other *dockerfile) bool {
			bases, _ := other.inputs("", nil)
			return other != d && slices.ContainsFunc(bases, func(base string) bool {
				return buildable(base) && (&image{name: familiar(base)}).match(d.labels[0]) >= byPart
			})
		})
		if !isBase && !slices.ContainsFunc(chosen, func(other *dockerfile) bool { return slices.Equal(other.labels, d.labels) }) {
			chosen = append(chosen, d)
		}
	}
	return chosen
}

// workloadName suits a Service too, which must start with a letter.
func workloadName(label string) string {
	name := config.Label(label)
	if name == "" || name[0] < 'a' {
		name = "app-" + name
	}
	return config.Label(name[:min(len(name), 55)])
}

type port struct {
	number   uint64
	protocol string
}

func (b *build) ports() (ports []port) {
	for _, exposed := range b.stage().ports {
		text, protocol, _ := strings.Cut(b.file.expand(exposed, b.Args), "/")
		if number, err := strconv.ParseUint(text, 10, 16); err == nil && number > 0 {
			ports = appendNew(ports, port{number, strings.ToLower(cmp.Or(protocol, "tcp"))})
		}
	}
	return ports
}

func workloadManifest(name, image string, ports []port) []byte {
	name = scalar(name)
	out := fmt.Appendf(nil, `apiVersion: apps/v1
kind: Deployment
metadata:
  name: %[1]s
spec:
  selector:
    matchLabels: {app: %[1]s}
  template:
    metadata:
      labels: {app: %[1]s}
    spec:
      containers:
        - name: %[1]s
          image: %[2]s
`, name, image)
	if len(ports) == 0 {
		return out
	}
	out = append(out, "          ports:\n"...)
	service := fmt.Appendf(nil, "---\napiVersion: v1\nkind: Service\nmetadata:\n  name: %[1]s\nspec:\n  selector: {app: %[1]s}\n  ports:\n", name)
	for _, p := range ports {
		out = fmt.Appendf(out, "            - {containerPort: %d, protocol: %s}\n", p.number, strings.ToUpper(p.protocol))
		service = fmt.Appendf(service, "    - {name: %s-%d, port: %[2]d, protocol: %s}\n", p.protocol, p.number, strings.ToUpper(p.protocol))
	}
	return append(out, service...)
}
