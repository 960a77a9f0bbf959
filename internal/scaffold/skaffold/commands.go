package skaffold

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"mvdan.cc/sh/v3/syntax"
)

// This file writes the command of an artifact that has no Dockerfile. The command runs in the artifact's context.

// customVariables are what Skaffold gives to a custom build. With PUSH_IMAGE=false it leaves the image in Docker.
const customVariables = `export IMAGE="$SHIPIT_IMAGE" IMAGES="$SHIPIT_IMAGE" PLATFORMS="$SHIPIT_PLATFORMS"
export IMAGE_REPO="${IMAGE%:*}" IMAGE_TAG="${IMAGE##*:}" BUILD_CONTEXT="$PWD" PUSH_IMAGE=false SKIP_TEST=false
`

func (a *Artifact) custom(n *node) {
	command, ok := parseTemplate(n.get("buildCommand").text())
	script := strings.TrimSpace(command.join(unchanged))
	if !ok || script == "" {
		n.drop("init cannot read this command: give the image a command yourself")
		return
	}
	if command.hasVariables() && strings.Contains(script, "'") {
		n.get("buildCommand").mark("its templates are now shell variables, which stay as they are inside single quotes")
	}
	text := withScripts(a.Context, script)
	if pushes(text) {
		n.get("buildCommand").mark("the command may push the image: with PUSH_IMAGE=false it has to succeed, and leave it in Docker as $IMAGE")
	}
	if otherDocker.MatchString(text) {
		n.get("buildCommand").mark("the command seems to choose another Docker: it has to leave the image in the one that shipit uses")
	}
	a.Command = customVariables + script
	a.dependencies(n.get("dependencies"))
}

var otherDocker = regexp.MustCompile(`\bdocker-env\b|\bDOCKER_(HOST|CONTEXT)=|\bdocker +(-H|--host|-c|--context)\b`)

func pushes(script string) bool {
	words := strings.Fields(script)
	return slices.Contains(words, "push") || slices.Contains(words, "--push")
}

// dependencies reads which files a command reads.
func (a *Artifact) dependencies(n *node) {
	if other := n.get("dockerfile", "command"); other != nil {
		n.drop("the command always runs: to run it only after a change, list its files under inputs")
		return
	}
	for _, item := range n.get("paths").items() {
		path := under(a.Context, item.text())
		if !matchesFile(a.Context, path) {
			n.drop("a path matches no file, so the command always runs: to change that, list its files under inputs")
			a.Inputs = nil
			return
		}
		a.Inputs = append(a.Inputs, path)
	}
	if len(a.Inputs) > 0 {
		for _, pattern := range n.get("ignore").texts() {
			a.Ignored = append(a.Ignored, under(a.Context, pattern))
		}
	}
}

// matchesFile looks below dir if the pattern has **, which Glob takes for a single folder.
func matchesFile(dir, pattern string) (found bool) {
	matcher, err := patternmatcher.New([]string{pattern})
	if err != nil || !strings.Contains(pattern, "**") {
		matches, _ := filepath.Glob(pattern) // a bad pattern matches nothing
		return len(matches) > 0
	}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if found, _ = matcher.MatchesOrParentMatches(path); found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

var koBuilds = regexp.MustCompile(`(?m)^builds:`)

func (a *Artifact) ko(n *node) {
	a.Context = under(a.Context, n.get("dir").text())
	if koBuilds.MatchString(readFiles(a.Context, ".ko.yaml")) && n.get("main", "dir", "env", "flags", "ldflags") != nil {
		n.mark("ko also applies the builds in .ko.yaml, which Skaffold leaves out for this artifact")
	}
	a.Args["KO_DOCKER_REPO"] = new(a.Image)
	if base := n.get("fromImage").setting(); base != "" {
		a.Args["KO_DEFAULTBASEIMAGE"] = &base
	}
	for _, item := range n.get("env").items() {
		if name, value, _ := strings.Cut(item.setting(), "="); syntax.ValidName(name) {
			a.Args[name] = &value
		} else {
			item.mark(unknownTemplate)
		}
	}
	a.Args["GOFLAGS"] = new(goFlags(n, a.Args["GOFLAGS"]))
	words := []string{`ko build --bare --push=false --sbom=none`,
		`--platform "$SHIPIT_PLATFORMS" --oci-layout-path "$SHIPIT_OUTPUT"`}
	for name, value := range n.get("labels").entries {
		if t, ok := value.template(); ok {
			words = append(words, "--image-label", append(template{{text: name + "="}}, t...).word())
		}
	}
	main := cmp.Or(n.get("main").text(), ".")
	if exists(under(a.Context, main)) && !strings.HasPrefix(main, ".") {
		main = "./" + main
	}
	a.Command = strings.Join(append(words, quoted(main)), " ")
	if dependencies := n.get("dependencies"); dependencies != nil {
		dependencies.drop("ko always runs, and an image that has not changed keeps its tag")
	}
}

// goFlags returns ko's flags and ldflags as GOFLAGS, since ko's command line has no place for them.
// Without the stamp of git, a commit alone changes no image.
func goFlags(n *node, given *string) string {
	flags := []string{"-buildvcs=false"}
	for _, item := range n.get("flags").items() {
		if flag := item.setting(); strings.HasPrefix(flag, "-") {
			flags = append(flags, flag)
		} else if flag != "" {
			flags[len(flags)-1] += "=" + flag
		}
	}
	var linker []string
	for _, item := range n.get("ldflags").items() {
		if flag := item.setting(); strings.Contains(flag, `"`) {
			item.mark("GOFLAGS cannot hold a double quote: put the flag into .ko.yaml")
		} else if flag != "" {
			linker = append(linker, flag)
		} else if last := len(linker) - 1; last >= 0 && linker[last] == "-X" {
			linker = linker[:last] // its value is marked
		}
	}
	if len(linker) > 0 {
		flags = append(flags, "-ldflags="+strings.Join(linker, " "))
	}
	for i, flag := range flags {
		if strings.Contains(flag, " ") {
			flags[i] = `"` + flag + `"`
		}
	}
	if given != nil {
		flags = append(flags, *given)
	}
	return strings.Join(flags, " ")
}

// oldJib matches a version of the plugin from before 1.7, in a build file of Maven or Gradle.
var oldJib = regexp.MustCompile(`(jib-maven-plugin</artifactId>\s*<version>|<jib[\w.-]*version>|tools\.jib['"]\)? +version +['"])(0|1\.[0-6])\.`)

func (a *Artifact) jib(n *node) {
	if oldJib.MatchString(readFiles(a.Context, "pom.xml", "build.gradle", "build.gradle.kts")) {
		n.mark("this version of Jib cannot write its archive where shipit wants it: use 3.2 or later")
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return exists(filepath.Join(a.Context, name)) })
	}
	program := func(wrapper, installed string) string {
		if has(wrapper) {
			return "./" + wrapper
		}
		return installed
	}
	tool := cmp.Or(n.get("type").text(), strings.ToLower(strings.TrimPrefix(n.origin.name, "jib")))
	project := n.get("project", "module").text()
	var words []string
	switch {
	case tool == "gradle" || tool != "maven" && has("build.gradle", "build.gradle.kts", "settings.gradle", "gradlew"):
		task := strings.TrimSuffix(":"+strings.TrimPrefix(project, ":"), ":") + ":jibBuildTar"
		words = []string{program("gradlew", "gradle"), "--console=plain", quoted(task)}
	case tool != "maven" && !has("pom.xml", ".mvn"):
		n.drop("the artifact's context has no build file of Maven or Gradle")
		return
	case project == "":
		words = []string{program("mvnw", "mvn"), "--batch-mode --non-recursive prepare-package jib:buildTar"}
	default:
		words = []string{program("mvnw", "mvn"), "--batch-mode --projects", quoted(project),
			"--also-make package jib:buildTar", quoted("-Djib.containerize=" + project)}
	}
	if profile := n.get("profile").text(); profile != "" {
		words = append(words, "--activate-profiles", quoted(profile))
	}
	if base := n.get("fromImage").text(); base != "" {
		words = append(words, quoted("-Djib.from.image="+base))
	}
	a.Command = strings.Join(slices.Concat(words, quotedAll(n.get("args").texts()), []string{
		`-Djib.to.image="$SHIPIT_IMAGE" -Djib.from.platforms="$SHIPIT_PLATFORMS"`,
		`-Djib.outputPaths.tar="$SHIPIT_OUTPUT"`,
	}), " ")
}

func (a *Artifact) buildpacks(n *node) {
	words := []string{`pack build "$SHIPIT_IMAGE"`}
	option := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				words = append(words, flag, quoted(value))
			}
		}
	}
	builder, trusted := n.get("builder").text(), n.get("trustBuilder").isTrue()
	if builder == "" && len(n.get("buildpacks").items()) == 0 { // Skaffold's default
		builder, trusted = "gcr.io/buildpacks/builder:v1", true
	}
	option("--builder", builder)
	option("--run-image", n.get("runImage").text())
	option("--buildpack", n.get("buildpacks").texts()...)
	option("--descriptor", n.get("projectDescriptor").text())
	for _, item := range n.get("env").items() {
		if t, ok := item.template(); ok {
			words = append(words, "--env", t.word())
		}
	}
	if trusted {
		words = append(words, "--trust-builder")
	}
	if n.get("clearCache").isTrue() {
		words = append(words, "--clear-cache")
	}
	a.Command = strings.Join(words, " ")
	if n.get("dependencies") == nil {
		a.Inputs = []string{a.Context} // pack reads the whole context, and writes nothing there
	}
	a.dependencies(n.get("dependencies"))
}
