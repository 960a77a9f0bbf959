// Package tooling reads how a project's own tools build and deploy it. It runs none of them.
package tooling

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// Unknown stands for the part of a text that only running something would give.
const Unknown = "\ue000"

// Tool is a kind of file. The higher its value, the likelier it is to describe the image that is deployed.
type Tool int

// The kinds of file.
const (
	Docs Tool = iota
	Compose
	Tilt
	Script
	Workflow
	Skaffold
)

// Origin is the file that states a fact.
type Origin struct {
	File string
	Tool Tool
}

// Build is one stated build of an image. Paths are absolute, or start with ~/.
type Build struct {
	Origin
	Name   string   // the name of the Compose service, if it is one
	Images []string // names without tags, which may contain Unknown
	// Dockerfile is "" for a builder that uses none, such as Jib.
	Context, Dockerfile, Target string
	// Args are in deploy.yaml's syntax. A nil value comes from the environment.
	Args     map[string]*string
	Contexts map[string]string // maps a named context to its folder
	Bases    map[string]string // maps a named context to the Name of another Build in this file
	Secrets  map[string]BuildSecret
	SSH      map[string]string // maps an id to a path, or to "" for the agent
	// Sync says that the tool copies changed files into the container, and Mounted that it mounts the source there.
	Sync, Mounted bool
}

// BuildSecret is the source of a build secret. Exactly one field is set.
type BuildSecret struct {
	File        string `yaml:"file"`
	Environment string `yaml:"environment"`
}

// Deploy is a file, folder or local chart that is applied.
type Deploy struct {
	Origin
	Path, Namespace string
	// OnlyRendered says that the command prints the manifests, which may be only a check.
	OnlyRendered bool
	// Release, Values and Set apply only to a chart. Values holds the paths of its values files.
	Release string
	Values  []string
	Set     map[string]string
}

// Secret is a Secret that is made from a dotenv file.
type Secret struct {
	Origin
	Name, EnvFile string
}

// RemoteChart is a chart from a repository that is installed.
type RemoteChart struct {
	Origin
	Name string
}

// Facts is what a project's files state.
type Facts struct {
	Builds  []Build
	Deploys []Deploy
	Secrets []Secret
	// Compiles are the commands that may make files for a Dockerfile to copy.
	Compiles []Compile
	// RemoteCharts are the charts that Skaffold or Tilt installs from a repository.
	RemoteCharts []RemoteChart
	// PartlyRead are the files that may deploy more than Deploys lists.
	PartlyRead []string
	// ComposeFiles are the Compose files that were read.
	ComposeFiles []string
	// Unreadable gives the reason for each file that could not be read or parsed.
	Unreadable map[string]error
}

// reader collects the facts of one file.
type reader struct {
	Origin
	ctx    context.Context
	root   string
	facts  *Facts
	budget *budget
}

type format struct {
	path *regexp.Regexp
	tool Tool
	read func(r reader, text string) error
}

var formats = []format{
	{regexp.MustCompile(`/\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml$`), Workflow, reader.workflow},
	{regexp.MustCompile(`/skaffold[^/]*\.ya?ml$`), Skaffold, reader.skaffold},
	{regexp.MustCompile(`/Tiltfile$`), Tilt, reader.tiltfile},
	{regexp.MustCompile(`/(docker-)?compose([.-][^/]+)?\.ya?ml$`), Compose, reader.compose},
	{regexp.MustCompile(`/(GNUm|M|m)akefile$`), Script, reader.makefile},
	{regexp.MustCompile(`\.(ba)?sh$`), Script, reader.script},
	{regexp.MustCompile(`(?i)/[^/]*(readme|deploy|install|setup|k[38]s|kubernetes)[^/]*\.md$`), Docs, reader.markdown},
}

func formatOf(path string) int {
	return slices.IndexFunc(formats, func(f format) bool { return f.path.MatchString(path) })
}

// Reads reports whether a file's name is that of a known tool.
func Reads(path string) bool { return formatOf(path) >= 0 }

// Read collects the facts of those files whose names it knows. root is the project's folder.
func Read(ctx context.Context, root string, paths []string) Facts {
	facts := Facts{Unreadable: map[string]error{}}
	for _, path := range paths {
		at := formatOf(path)
		if at < 0 || ctx.Err() != nil {
			continue
		}
		before := facts
		r := reader{Origin{path, formats[at].tool}, ctx, root, &facts, &budget{}}
		text, err := ReadFile(path)
		if err == nil {
			err = formats[at].read(r, text)
		}
		if r.budget.exceeded() { // what was read so far may be cut short
			facts, err = before, errTooMuchExpansion
		}
		if err != nil {
			facts.Unreadable[path] = err
		}
	}
	return facts
}

// ReadFile returns a file's text, with line feeds. It refuses a pipe, a device and a file that is too large.
func ReadFile(path string) (string, error) {
	text, err := textfile.Read(path, textfile.MaxSize)
	return strings.ReplaceAll(text, "\r\n", "\n"), err
}

// ReadText is ReadFile for a caller to whom an unreadable file counts as empty.
func ReadText(path string) string {
	text, _ := ReadFile(path)
	return text
}

func (r reader) dir() string { return filepath.Dir(r.File) }

func (r reader) newBuild(name string, refs ...string) Build {
	b := Build{
		Origin: r.Origin, Name: name, Args: map[string]*string{}, Contexts: map[string]string{},
		Bases: map[string]string{}, Secrets: map[string]BuildSecret{}, SSH: map[string]string{},
	}
	for _, ref := range refs {
		if name := Untagged(strings.TrimSpace(ref)); name != "" {
			b.Images = append(b.Images, name)
		}
	}
	return b
}

// addBuild records a build and returns true, unless its context or Dockerfile is not on disk.
func (r reader) addBuild(b Build) bool {
	if filepath.Base(b.Dockerfile) == "Dockerfile" { // docker and podman also accept these names
		b.Dockerfile = cmp.Or(existing(filepath.Dir(b.Dockerfile), []string{"Dockerfile", "dockerfile", "Containerfile"})...)
	}
	if !exists(b.Context) || !exists(b.Dockerfile) {
		return false
	}
	if !known(b.Target) {
		b.Target = ""
	}
	r.facts.Builds = append(r.facts.Builds, b)
	return true
}

// addDeploy records each path that matches a pattern, in which Unknown matches any name. It reports whether any did.
func (r reader) addDeploy(dir, pattern string, d Deploy) bool {
	if pattern == "" || pattern == "-" || filepath.Base(pattern) == Unknown &&
		filepath.Base(filepath.Dir(pattern)) != "overlays" {
		return false
	}
	paths := []string{under(dir, pattern)}
	if !exists(paths[0]) {
		paths, _ = filepath.Glob(strings.ReplaceAll(paths[0], Unknown, "*")) // a bad pattern matches nothing
	}
	d.Origin = r.Origin
	if !known(d.Namespace) {
		d.Namespace = ""
	}
	if !known(d.Release) {
		d.Release = ""
	}
	for _, d.Path = range paths {
		r.facts.Deploys = append(r.facts.Deploys, d)
	}
	return len(paths) > 0
}

func (r reader) addRemoteChart(name string) {
	if name != "" && known(name) && !exists(under(r.dir(), name)) {
		r.facts.RemoteCharts = append(r.facts.RemoteCharts, RemoteChart{r.Origin, name})
	}
}

// setArg sets a build argument to a literal value. If the value is not known, it will come from the environment.
func (b Build) setArg(name, value string) {
	if !known(name) {
		return
	}
	b.Args[name] = nil
	if known(value) {
		b.Args[name] = new(strings.ReplaceAll(value, "$", "$$"))
	}
}

// setContext sets a named context to a folder, or to another Compose service.
func (b Build) setContext(dir, name, source string) {
	kind, other, _ := strings.Cut(source, ":")
	if kind == "service" {
		b.Bases[name] = other
	} else if path := under(dir, source); exists(path) {
		b.Contexts[name] = path
	}
}

// setSecret adds a build secret, given the value of buildx's --secret flag.
func (b Build) setSecret(dir, options string) {
	fields := map[string]string{}
	for option := range strings.SplitSeq(options, ",") {
		key, value, _ := strings.Cut(option, "=")
		fields[key] = value
	}
	id, file := fields["id"], cmp.Or(fields["src"], fields["source"])
	switch {
	case id == "" || !known(options):
	case file != "" && fields["type"] != "env":
		b.Secrets[id] = BuildSecret{File: under(dir, file)}
	default:
		b.Secrets[id] = BuildSecret{Environment: cmp.Or(fields["env"], file, id)}
	}
}

// setSSH adds an ssh agent or key, given as ID or ID=PATH.
func (b Build) setSSH(dir, agent string) {
	id, path, _ := strings.Cut(agent, "=")
	b.SSH[id] = ""
	if path != "" && known(path) && !strings.Contains(path, "$") {
		b.SSH[id] = under(dir, path)
	}
}

// Untagged removes a reference's tag and digest, whatever they look like.
func Untagged(ref string) string {
	ref, _, _ = strings.Cut(ref, "@")
	start := strings.LastIndexByte(ref, '/') + 1
	name, _, _ := strings.Cut(ref[start:], ":")
	return ref[:start] + name
}

func known(text string) bool { return !strings.Contains(text, Unknown) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func under(dir, path string) string {
	if filepath.IsAbs(path) || strings.HasPrefix(path, "~/") {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// existing resolves paths against dir, and returns those that exist.
func existing(dir string, paths []string) (found []string) {
	for _, path := range paths {
		path = under(dir, path)
		if exists(path) {
			found = append(found, path)
		}
	}
	return found
}
