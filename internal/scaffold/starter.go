package scaffold

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
)

// proposeManifests writes a kustomization for a project that has Dockerfiles and nothing to deploy them with.
func (p *project) proposeManifests() error {
	dockerfiles, artifacts := p.deployedDockerfiles(), p.deployedArtifacts()
	compose, kompose := p.composeFile()
	switch {
	case len(artifacts) > 0:
	case len(dockerfiles) == 0 && len(p.unreadable) > 0:
		return fmt.Errorf("found no Kubernetes manifests and no Dockerfile to use in %s, "+
			"and could not read these files:\n  %s", p.dir, strings.Join(p.unreadableReasons(), "\n  "))
	case len(dockerfiles) == 0 && compose != "":
		return fmt.Errorf("%s has a Compose file, but no Kubernetes manifests\n"+
			"  write them with %s (see https://kompose.io), and run init again", p.dir, kompose)
	case len(dockerfiles) == 0:
		return fmt.Errorf("%s has no Kubernetes manifests to deploy, and no Dockerfile\n"+
			"  run init in the project's folder; it needs a Dockerfile, or "+
			"a kustomization, chart or manifest with a workload", p.dir)
	}
	dir := "k8s"
	for n := 2; exists(filepath.Join(p.dir, dir)); n++ {
		dir = fmt.Sprint("k8s-", n)
	}
	overlay := &source{kind: kustomization, path: filepath.Join(p.dir, dir)}
	e := &environment{sources: []*source{overlay}}
	p.environments = []*environment{e}
	p.adoptPipeline()
	var workloads []workload
	taken := takenNames{"kustomization"} // each workload gets a file with its name
	for _, a := range artifacts {
		p.images = append(p.images, &image{name: a.Image, programs: []program{{}}})
		workloads = append(workloads, workload{Name: taken.add(workloadName(path.Base(a.Image))), Image: a.Image})
	}
	if len(artifacts) == 0 {
		workloads = p.addWorkloads(dockerfiles, &taken)
	}
	overlay.images = mapped(workloads, func(w workload) string { return w.Image })
	p.convertImages()
	p.addBases() // a base image of the project passes on its ports, volumes and health check
	resources := "resources:\n"
	var claimNames takenNames
	for _, w := range workloads {
		c := &stage{} // nothing is known of an image that a command builds
		if b := p.image(w.Image).build; b != nil {
			c = p.stageOf(b)
		}
		w.Ports, w.Probe, w.Claims = c.ports, c.probe(), c.claims(w.Name, &claimNames)
		file := filepath.Join(dir, w.Name+".yaml")
		p.reportWorkload(e, w, c, file)
		content, err := w.manifest()
		if err != nil {
			return fmt.Errorf("writing %s: %w", file, err)
		}
		p.manifests = append(p.manifests, File{file, content})
		resources += "  - " + w.Name + ".yaml\n"
	}
	p.manifests = append(p.manifests, File{filepath.Join(dir, "kustomization.yaml"), []byte(resources)})
	if compose != "" {
		p.warn("%s has none of the variables, volumes and other services of %s\n"+
			"  add them, or remove %[1]s and deploy.yaml, run %[3]s, and then init again", dir, compose, kompose)
	}
	return nil
}

// deployedArtifacts returns what Skaffold builds with no profile, but for the images that others start from.
func (p *project) deployedArtifacts() []*skaffold.Artifact {
	if p.skaffold == nil {
		return nil
	}
	all := p.skaffold.Pipelines[0].Artifacts
	var passedOver []string
	for _, a := range all {
		if file := p.dockerfileOf(a); file != nil {
			passedOver = append(passedOver, mapped(evaluate(file.commands, a.Args, nil).target(a.Target).images, familiar)...)
		}
	}
	return filter(all, func(a *skaffold.Artifact) bool {
		taken := slices.Contains(passedOver, a.Image)
		passedOver = append(passedOver, a.Image) // several configs may build one image
		return !taken && (a.Command != "" || p.dockerfileOf(a) != nil)
	})
}

// stageOf evaluates a build on top of the project's own base images.
func (p *project) stageOf(b *build) *stage {
	bases := map[string]*stage{}
	for from, name := range b.bases {
		bases[from] = p.stageOf(p.image(name).build)
	}
	return evaluate(b.file.commands, b.Args, bases).target(b.Target)
}

// composeFile returns the Compose file with the shortest path, if there is any, and the command that converts it.
func (p *project) composeFile() (file, kompose string) {
	if len(p.stated.ComposeFiles) == 0 {
		return "", ""
	}
	file = p.relative(slices.MinFunc(p.stated.ComposeFiles, func(a, b string) int { return len(a) - len(b) }))
	return file, fmt.Sprintf("`kompose convert -f %s -o k8s/`", file)
}

// addWorkloads names a workload and an image for each Dockerfile, and adds the images to the project.
func (p *project) addWorkloads(dockerfiles []*dockerfile, taken *takenNames) (workloads []workload) {
	for _, d := range dockerfiles {
		name := taken.add(workloadName(d.labels[0]))
		i := &image{name: p.folderName() + "/" + name, programs: []program{{}}}
		if name == p.folderName() {
			i.name = name
		}
		b := p.usualBuild(d, "")
		b.reason = "there were no manifests"
		p.assign(i, b)
		p.images = append(p.images, i)
		workloads = append(workloads, workload{Name: name, Image: i.name})
	}
	return workloads
}

// reportWorkload says what a workload's manifest may lack, and where it would lose data or hide files.
func (p *project) reportWorkload(e *environment, w workload, c *stage, file string) {
	b := p.image(w.Image).build
	if b == nil {
		e.doubt("%s has no Service and no volume, since no Dockerfile names them", w.Name)
		return
	}
	dockerfile := p.relative(b.Dockerfile)
	if len(w.Ports) == 0 {
		e.doubt("%s has no Service, since %s has no EXPOSE", w.Name, dockerfile)
	}
	for _, claim := range w.Claims {
		e.doubt("%s keeps its VOLUME %s in the claim %s, "+
			"which starts empty and asks the default StorageClass for 1Gi", w.Name, claim.Path, claim.Name)
		if slices.ContainsFunc(c.copiedTo, func(path string) bool { return realpath.Within(claim.Path, path) }) {
			p.warn("the claim %s hides the files that %s copies into %s\n"+
				"  if the program needs them, copy them elsewhere, "+
				"or mount the claim in %s at the folder that holds only data", claim.Name, dockerfile, claim.Path, file)
		}
	}
	for _, volume := range c.unresolved {
		p.warn("%s has no claim for VOLUME %s, whose path init cannot tell, so each deploy would drop its data\n"+
			"  add a PersistentVolumeClaim for that folder to %s", w.Name, volume, file)
	}
	if len(w.Claims) == 0 && slices.Contains(statefulImages, c.base) {
		p.warn("%s is built on %s, which stores data, and has no claim, so each deploy would drop that data\n"+
			"  add a PersistentVolumeClaim for the image's data folder to %s", w.Name, c.base, file)
	}
}

// deployedDockerfiles takes one Dockerfile for each name, and leaves out those that are only a base for others.
func (p *project) deployedDockerfiles() (chosen []*dockerfile) {
	all := slices.Clone(p.dockerfiles)
	if deployed := filter(all, func(d *dockerfile) bool { return !d.variant }); len(deployed) > 0 {
		all = deployed
	}
	slices.SortStableFunc(all, func(a, b *dockerfile) int { return trueFirst(a.production, b.production) })
	for _, d := range all {
		isBase := d.stages.last().program == program{} && slices.ContainsFunc(all, func(other *dockerfile) bool {
			return other != d && slices.ContainsFunc(other.stages.last().images, func(base string) bool {
				return buildable(base) && (&image{name: familiar(base)}).match(d.labels[0]) >= byPart
			})
		})
		sameName := func(other *dockerfile) bool { return slices.Equal(other.labels, d.labels) }
		if !isBase && !slices.ContainsFunc(chosen, sameName) {
			chosen = append(chosen, d)
		}
	}
	return chosen
}

// workloadName returns a name that starts with a letter, as a Service's name must.
func workloadName(label string) string {
	name := config.Label(label)
	if name == "" || name[0] < 'a' {
		name = "app-" + name
	}
	return shortLabel(name)
}
