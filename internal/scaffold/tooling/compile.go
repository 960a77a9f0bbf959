package tooling

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// Compile is a command of Go or Maven, which makes files outside any Dockerfile.
type Compile struct {
	Origin
	// Command is a line for /bin/sh, to be run in the project's folder.
	Command string
	// Output is the program or folder that Go makes. It is "" for Maven, which writes to each module's target folder.
	Output string

	project string   // the folder that Maven builds, including the modules below it
	modules []string // the modules that Maven is limited to, if any
}

// compilerNames is a pattern for the programs whose commands are read.
const compilerNames = `go|mvnw?`

// Makes reports whether the command makes a file or folder, or a part of it. The path may be a pattern.
func (c Compile) Makes(wanted string) bool {
	if c.Output != "" {
		matches, _ := filepath.Match(wanted, c.Output) // a bad pattern matches nothing
		return matches || realpath.Within(c.Output, wanted) || realpath.Within(wanted, c.Output)
	}
	for folder := wanted; folder != c.project && realpath.Within(c.project, folder); folder = filepath.Dir(folder) {
		module := filepath.Dir(folder)
		selects := func(name string) bool { return strings.HasSuffix(name, filepath.Base(module)) }
		selected := len(c.modules) == 0 || slices.ContainsFunc(c.modules, selects)
		if selected && filepath.Base(folder) == "target" && exists(filepath.Join(module, "pom.xml")) {
			return true
		}
	}
	return false
}

// compile records a command if all that it does is build. settings are the NAME=value words in front of it.
func (sh *shell) compile(settings, args []string) {
	if len(args) > 1 && (args[0] == "sh" || args[0] == "bash") {
		args = args[1:]
	}
	read := mavenBuild
	if filepath.Base(args[0]) == "go" {
		read = sh.goBuild
		settings = sh.goSettings(settings)
	}
	if !matchesWords(settingsAllowed(), append([]string{""}, settings...)) {
		return
	}
	for _, dir := range sh.dirs() {
		c, words := read(dir, relativeTo(dir, sh.root, args))
		if words == nil || !realpath.Within(sh.root, dir) || !realpath.Within(sh.root, cmp.Or(c.Output, c.project)) {
			continue
		}
		c.Origin, c.Command = sh.Origin, sh.spell(dir, settings, words)
		if c.Command != "" {
			sh.facts.Compiles = append(sh.facts.Compiles, c)
			return
		}
	}
}

// relativeTo rewrites the project's paths so that they work in any copy of it.
func relativeTo(dir, root string, args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if filepath.IsAbs(arg) && realpath.Within(root, arg) {
			relative, _ := filepath.Rel(dir, arg) // both are absolute
			args[i] = strings.TrimSuffix("./"+relative, "/.")
		}
	}
	return args
}

// mavenBuild returns what a command makes in dir, and the words for its hook. There are none if it is not allowed.
func mavenBuild(dir string, args []string) (c Compile, words []string) {
	isStamp := func(word string) bool { return strings.HasPrefix(word, "-Drevision=") && !known(word) }
	words = slices.DeleteFunc(args, isStamp)
	isGoal := func(word string) bool { return word == "package" || word == "verify" || word == "install" }
	if !slices.ContainsFunc(words, isGoal) || !matchesWords(mavenAllowed(), words) {
		return c, nil
	}
	own := words // the words in front of Maven's name are those of `docker compose run`
	for at, word := range words {
		if name := filepath.Base(word); name == "mvn" || name == "mvnw" {
			own = words[at:]
		}
	}
	c.project = under(dir, flagValue(own, "-f", "--file"))
	if filepath.Ext(c.project) == ".xml" {
		c.project = filepath.Dir(c.project)
	}
	c.modules = strings.FieldsFunc(flagValue(own, "-pl", "--projects"), func(r rune) bool { return r == ',' })
	if !exists(filepath.Join(c.project, "pom.xml")) {
		return c, nil
	}
	return c, words
}

// goBuild is like mavenBuild, for `go build`.
func (sh *shell) goBuild(dir string, args []string) (c Compile, words []string) {
	var linker []string
	for i := 0; i < len(args); i++ {
		switch flag, value, joined := strings.Cut(args[i], "="); flag {
		case "-ldflags", "--ldflags":
			if !joined && i+1 < len(args) {
				i++
				value = args[i]
			}
			linker = strings.Fields(linkerStamp().ReplaceAllString(value, ""))
		case "-buildvcs": // it is set below
		default:
			words = append(words, args[i])
		}
	}
	if !matchesWords(goAllowed(), words) || !matchesWords(linkerAllowed(), append([]string{""}, linker...)) {
		return c, nil
	}
	output, source := flagValue(words, "-o"), dir
	name := filepath.Base(dir)
	switch last := words[len(words)-1]; {
	case last == output || last[0] == '-':
	case last[0] == '.' || strings.HasSuffix(last, ".go"):
		source = under(dir, strings.TrimSuffix(last, "..."))
		name = strings.TrimSuffix(filepath.Base(source), ".go")
	case strings.Contains(last, "/"): // an import path
		name = path.Base(last)
	}
	c.Output = under(dir, cmp.Or(output, name))
	if !exists(source) || sh.picksArchitecture(cmp.Or(output, name)) {
		return c, nil
	}
	// Go would stamp the commit into the program, and so every commit would change the image.
	flags := []string{"-buildvcs=false"}
	if len(linker) > 0 {
		flags = append(flags, "-ldflags", strings.Join(linker, " "))
	}
	return c, slices.Insert(words, 2, flags...)
}

var architectureName = Pattern(`\b(?:(amd64|x86_64|x64)|(arm64|aarch64)|(arm|armv[67]l?|armhf)|(i?386)|` +
	`(riscv64)|(ppc64le)|(s390x))\b`)

// picksArchitecture reports whether `go build` would build for one of several architectures that its file names.
// Only the cluster can say which one is right, unless the output's name includes it.
func (sh *shell) picksArchitecture(output string) bool {
	wanted := sh.variables["GOARCH"].Str
	if wanted == "" || known(wanted) && strings.Contains(output, wanted) {
		return false
	}
	named := map[int]bool{} // by the pattern's group
	for _, groups := range architectureName().FindAllStringSubmatch(ReadText(sh.File), -1) {
		named[slices.Index(groups[1:], groups[0])] = true
	}
	return len(named) > 1
}

// goSettings replaces Go's variables in settings with the values that the shell knows, which may be set further up.
// GOOS defaults to linux, since the program will run in a container whatever this machine is.
func (sh *shell) goSettings(settings []string) []string {
	settings = slices.Clone(settings)
	for _, name := range []string{"CGO_ENABLED", "GOOS", "GOARCH", "GOARM"} {
		settings = slices.DeleteFunc(settings, func(s string) bool { return strings.HasPrefix(s, name+"=") })
		if value := sh.variables[name].Str; value != "" && known(value) {
			settings = append(settings, name+"="+value)
		} else if name == "GOOS" {
			settings = append(settings, "GOOS=linux")
		}
	}
	return settings
}

// flagValue returns the last value given for any of the named flags.
func flagValue(args []string, names ...string) (value string) {
	for i, arg := range args {
		name, joined, isJoined := strings.Cut(arg, "=")
		switch {
		case !slices.Contains(names, name):
		case isJoined:
			value = joined
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}

// spell returns the line that runs a command in dir, or "" if its program is missing or a word cannot be quoted.
func (sh *shell) spell(dir string, settings, args []string) string {
	var words []string
	if dir != sh.root {
		folder, _ := filepath.Rel(sh.root, dir) // both are absolute
		if folder[0] == '-' {
			folder = "./" + folder
		}
		words = []string{"cd", quote(folder), "&&"}
	}
	words = append(words, settings...) // no allowed setting needs quotes
	if strings.Contains(args[0], "/") {
		info, err := os.Stat(under(dir, args[0]))
		if err != nil {
			return ""
		}
		if info.Mode()&0o111 == 0 { // a wrapper that was committed on Windows is not executable
			words = append(words, "sh")
		}
	}
	for _, arg := range args {
		words = append(words, quote(arg))
	}
	if slices.Contains(words, "") {
		return ""
	}
	return strings.Join(words, " ")
}

// plainWord needs no quotes, though the library would quote it for its equals sign.
var plainWord = Pattern(`^[\w./:,@+-][\w./:,@+=-]*$`)

// quote makes one word for /bin/sh. It returns "" for a text with control characters.
func quote(text string) string {
	if plainWord().MatchString(text) {
		return text
	}
	quoted, _ := syntax.Quote(text, syntax.LangPOSIX)
	return quoted
}

// onlyCompiles calls read, and keeps only the Compiles among the facts that it finds.
func (r reader) onlyCompiles(read func(reader)) {
	inner := r
	inner.facts = &Facts{}
	read(inner)
	r.facts.Compiles = append(r.facts.Compiles, inner.facts.Compiles...)
}
