package tooling

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// Compile is a command that makes files outside any Dockerfile, such as mvn package.
type Compile struct {
	Origin
	// Command is a line for /bin/sh, to be run in Dir.
	Dir, Command string
	// Output is the file or folder that the command names, or "" for the compiler's usual folder.
	Output string

	compiler *compiler
	project  string   // the folder that it builds, including the modules below it
	modules  []string // the modules that the command is limited to, if any
}

// compiler describes the commands with which a program builds, and where it puts the result.
type compiler struct {
	programs *regexp.Regexp
	// goal matches the arguments, joined by spaces, of a command that builds.
	goal *regexp.Regexp
	// allowed matches the commands that do nothing else.
	allowed *regexp.Regexp
	// markers are patterns for the file that makes a folder a project. The output goes into one of folders, beside it.
	markers, folders                       string
	outputFlags, projectFlags, moduleFlags string
}

const gradleGoals = `build|assemble|jar|war|bootJar|bootWar|shadowJar|buildFatJar|installDist|distTar|quarkusBuild`

var (
	golang = &compiler{programs: regexp.MustCompile(`^go$`), goal: regexp.MustCompile(`^build( |$)`), allowed: goAllowed,
		outputFlags: "-o", projectFlags: "-C"}
	gradle = &compiler{
		programs: regexp.MustCompile(`^gradlew?$`),
		goal:     regexp.MustCompile(`(^|[ :])(` + gradleGoals + `)( |$)`),
		allowed:  gradleAllowed,
		markers:  "build.gradle* settings.gradle*", folders: "build", projectFlags: "-p --project-dir",
	}
	compilers = []*compiler{golang, gradle,
		{
			programs: regexp.MustCompile(`^mvnw?$`), goal: regexp.MustCompile(`(^| )(package|verify|install)( |$)`),
			allowed: mavenAllowed, markers: "pom.xml", folders: "target", projectFlags: "-f --file", moduleFlags: "-pl --projects",
		},
		{
			programs: regexp.MustCompile(`^(npm|yarn|pnpm|bun)$`),
			goal:     regexp.MustCompile(`^(-\S+ (\S+ )?)*(run )?build([:-]\S+)?( |$)`),
			allowed:  nodeAllowed, markers: "package.json", folders: "dist build out public www .next .output",
			projectFlags: "--prefix --cwd --dir -C", moduleFlags: "-w --workspace --filter",
		},
	}
)

// compilerNames is a pattern for the programs of compilers.
const compilerNames = `go|gradlew?|mvnw?|npm|yarn|pnpm|bun`

// Makes reports whether the command makes a file or folder, or a part of it. The path may be a pattern.
func (c Compile) Makes(wanted string) bool {
	if c.Output != "" {
		matches, _ := filepath.Match(wanted, c.Output) // a bad pattern matches nothing
		return matches || realpath.Within(c.Output, wanted) || realpath.Within(wanted, c.Output)
	}
	for folder := wanted; folder != c.project && realpath.Within(c.project, folder); folder = filepath.Dir(folder) {
		module := filepath.Dir(folder)
		if slices.Contains(strings.Fields(c.compiler.folders), filepath.Base(folder)) && c.compiler.isProject(module) &&
			c.builds(module) {
			return true
		}
	}
	return false
}

func (c Compile) builds(module string) bool {
	return len(c.modules) == 0 || slices.ContainsFunc(c.modules, func(name string) bool {
		return strings.HasSuffix(name, filepath.Base(module))
	})
}

func (c *compiler) isProject(dir string) bool {
	entries, _ := os.ReadDir(dir) // an unreadable folder has no marker
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return slices.ContainsFunc(strings.Fields(c.markers), func(marker string) bool {
			matches, _ := path.Match(marker, entry.Name()) // the patterns are valid
			return matches
		})
	})
}

// findCompiler also returns the program's position in args, which is 0 except in `docker compose run SERVICE PROGRAM`.
func findCompiler(args []string) (*compiler, int) {
	line := strings.Join(args, " ")
	inService := (strings.HasPrefix(line, "docker compose ") || strings.HasPrefix(line, "docker-compose ")) &&
		slices.Contains(args, "run")
	for at, arg := range slices.Backward(args) {
		for _, c := range compilers {
			if (at == 0 || inService) && c.programs.MatchString(filepath.Base(arg)) &&
				c.goal.MatchString(strings.Join(args[at+1:], " ")) {
				return c, at
			}
		}
	}
	return nil, 0
}

// compile records a command if all that it does is build. settings are the NAME=value words in front of it.
func (sh *shell) compile(settings, args []string) {
	if len(args) > 1 && (args[0] == "sh" || args[0] == "bash") {
		args = args[1:]
	}
	compiler, at := findCompiler(args)
	if compiler == nil {
		return
	}
	unknownArchitecture := compiler == golang && !known(sh.variables["GOARCH"].Str)
	if compiler == golang {
		settings = sh.goSettings(settings)
	}
	for _, dir := range sh.dirs() {
		c := Compile{Origin: sh.Origin, Dir: dir, compiler: compiler}
		args, ok := compiler.allow(settings, relativeTo(dir, sh.root, args), at)
		if !ok || !c.locate(args[at+1:]) || !c.staysIn(sh.root) || !c.spell(settings, args) {
			continue
		}
		if !c.picksArchitecture(unknownArchitecture) {
			sh.facts.Compiles = append(sh.facts.Compiles, c)
		}
		return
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

func (c *Compile) staysIn(root string) bool {
	return realpath.Within(root, c.Dir) && realpath.Within(root, c.project) && realpath.Within(root, cmp.Or(c.Output, root))
}

var (
	architectureOption = regexp.MustCompile(`GOARCH=(\w+)`)
	architectures      = []*regexp.Regexp{
		regexp.MustCompile(`\b(amd64|x86_64|x64)\b`), regexp.MustCompile(`\b(arm64|aarch64)\b`),
		regexp.MustCompile(`\b(arm|armv[67]l?|armhf)\b`),
		regexp.MustCompile(`\bi?386\b`), regexp.MustCompile(`\briscv64\b`), regexp.MustCompile(`\bppc64le\b`),
		regexp.MustCompile(`\bs390x\b`),
	}
)

// picksArchitecture reports whether the command builds for one of several architectures that its file names.
// Only the cluster can say which one is right, unless the output's name includes it.
func (c *Compile) picksArchitecture(unknown bool) bool {
	match := architectureOption.FindStringSubmatch(c.Command)
	if match == nil && !unknown || match != nil && strings.Contains(strings.TrimPrefix(c.Output, c.Dir), match[1]) {
		return false
	}
	text, named := ReadText(c.File), 0
	for _, architecture := range architectures {
		if architecture.MatchString(text) {
			named++
		}
	}
	return named > 1
}

var goVariables = []string{"CGO_ENABLED", "GOOS", "GOARCH", "GOARM"}

// goSettings adds the Go variables that were set earlier in the file.
// GOOS defaults to linux, since the program will run in a container whatever this machine is.
func (sh *shell) goSettings(settings []string) []string {
	settings = slices.DeleteFunc(slices.Clone(settings), func(s string) bool {
		name, value, _ := strings.Cut(s, "=")
		return slices.Contains(goVariables, name) && (value == "" || !known(value))
	})
	for _, name := range goVariables {
		value := sh.variables[name].Str
		if name == "GOOS" && (value == "" || !known(value)) {
			value = "linux"
		}
		if value != "" && known(value) && !slices.ContainsFunc(settings, func(s string) bool {
			return strings.HasPrefix(s, name+"=")
		}) {
			settings = append(settings, name+"="+value)
		}
	}
	return settings
}

// flagValue returns the last value given for any of the named flags.
func flagValue(args []string, names string) (value string) {
	for i, arg := range args {
		name, joined, isJoined := strings.Cut(arg, "=")
		switch {
		case !slices.Contains(strings.Fields(names), name):
		case isJoined:
			value = joined
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}

// locate works out the project and the output of the command, and reports whether that project exists.
func (c *Compile) locate(args []string) bool {
	c.project = under(c.Dir, flagValue(args, c.compiler.projectFlags))
	if info, err := os.Stat(c.project); err == nil && !info.IsDir() {
		c.project = filepath.Dir(c.project)
	}
	c.modules = strings.FieldsFunc(flagValue(args, c.compiler.moduleFlags), func(r rune) bool { return r == ',' })
	output := flagValue(args, c.compiler.outputFlags)
	if output != "" {
		c.Output = under(c.project, output)
	}
	for _, arg := range args {
		if at := strings.LastIndexByte(arg, ':'); c.compiler == gradle && at > 0 && gradle.goal.MatchString(arg) {
			c.modules = append(c.modules, arg[:at])
		}
	}
	if c.compiler == golang {
		return c.locateGo(args[len(args)-1], output)
	}
	return c.compiler.isProject(c.project)
}

// locateGo is locate for `go build`, whose last word may be a package or a file.
func (c *Compile) locateGo(last, output string) bool {
	source := c.project
	if last != output && (strings.HasPrefix(last, ".") || strings.HasSuffix(last, ".go")) {
		source = under(c.project, strings.TrimSuffix(last, "..."))
	} else if last != output && strings.Contains(last, "/") { // an import path
		c.Output = cmp.Or(c.Output, filepath.Join(c.project, path.Base(last)))
	}
	c.Output = cmp.Or(c.Output, filepath.Join(c.project, strings.TrimSuffix(filepath.Base(source), ".go")))
	return exists(source)
}

// spell sets Command. It returns false if the program is missing, or an argument cannot be quoted.
func (c *Compile) spell(settings, args []string) bool {
	words := slices.Clone(settings) // no allowed setting needs quotes
	if strings.Contains(args[0], "/") {
		info, err := os.Stat(under(c.Dir, args[0]))
		if err != nil {
			return false
		}
		if info.Mode()&0o111 == 0 { // a wrapper that was committed on Windows is not executable
			words = append(words, "sh")
		}
	}
	for _, arg := range args {
		quoted, ok := Quote(arg)
		if !ok {
			return false
		}
		words = append(words, quoted)
	}
	c.Command = strings.Join(words, " ")
	return true
}

var plainWord = regexp.MustCompile(`^[\w./:,@+-][\w./:,@+=-]*$`)

// Quote makes one word for /bin/sh. It returns false for a text with control characters.
func Quote(text string) (string, bool) {
	if plainWord.MatchString(text) {
		return text, true
	}
	quoted, err := syntax.Quote(text, syntax.LangPOSIX)
	return quoted, err == nil
}

// onlyCompiles calls read, and keeps only the Compiles among the facts that it finds.
func (r reader) onlyCompiles(read func(reader)) {
	inner := r
	inner.facts = &Facts{}
	read(inner)
	r.facts.Compiles = append(r.facts.Compiles, inner.facts.Compiles...)
}
