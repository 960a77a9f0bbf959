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
	"sync"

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
	Args map[string]*string
	// Unread names the build's options that init does not carry over, such as its secrets.
	Unread []string
	// Mounted says that Compose mounts the source in the container.
	Mounted bool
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

// RemoteChart is a chart from a repository that is installed.
type RemoteChart struct {
	Origin
	Name string
}

// Facts is what a project's files state.
type Facts struct {
	Builds  []Build
	Deploys []Deploy
	// LostBuilds are the Compose services whose context or Dockerfile is not on disk.
	LostBuilds []Build
	// Compiles are the commands that may make files for a Dockerfile to copy.
	Compiles []Compile
	// Variables and Substitutions say what scripts put into the manifests.
	Variables     []Variable
	Substitutions []Substitution
	// RemoteCharts are the charts that Skaffold or Tilt installs from a repository.
	RemoteCharts []RemoteChart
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
	path func() *regexp.Regexp
	tool Tool
	read func(r reader, text string) error
}

var formats = []format{
	{Pattern(`/\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml$`), Workflow, reader.workflow},
	{Pattern(`/skaffold[^/]*\.ya?ml$`), Skaffold, reader.skaffold},
	{Pattern(`/Tiltfile$`), Tilt, reader.tiltfile},
	{Pattern(`/(docker-)?compose([.-][^/]+)?\.ya?ml$`), Compose, reader.compose},
	{Pattern(`/(GNUm|M|m)akefile$`), Script, reader.makefile},
	{Pattern(`\.(ba)?sh$`), Script, reader.script},
	{Pattern(`(?i)/[^/]*(readme|deploy|install|setup|k[38]s|kubernetes)[^/]*\.md$`), Docs, reader.markdown},
}

func formatOf(path string) int {
	return slices.IndexFunc(formats, func(f format) bool { return f.path().MatchString(path) })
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

// Pattern compiles a regular expression when it is first used, so that shipit's other commands do not pay for it.
func Pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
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
	b := Build{Origin: r.Origin, Name: name, Args: map[string]*string{}}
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
		names := []string{"Dockerfile", "dockerfile", "Containerfile"}
		b.Dockerfile = cmp.Or(existing(filepath.Dir(b.Dockerfile), names)...)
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
func (b *Build) setArg(name, value string) {
	if name == "" || !known(name) {
		return
	}
	b.Args[name] = nil
	if known(value) {
		b.Args[name] = new(strings.ReplaceAll(value, "$", "$$"))
	}
}

// noteUnread records an option that init does not carry over, if the build has it.
func (b *Build) noteUnread(option string, given bool) {
	if given {
		b.Unread = append(b.Unread, option)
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
