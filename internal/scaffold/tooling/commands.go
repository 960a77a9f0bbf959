package tooling

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// commandLine is a program's arguments, split into flags and other words.
type commandLine struct {
	flags map[string][]string
	words []string
}

// parseFlags assumes that every flag has a value, except for those listed in switches.
func parseFlags(args []string, switches string) commandLine {
	c := commandLine{flags: map[string][]string{}}
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(args[i], "=")
		switch {
		case len(name) < 2 || name[0] != '-':
			c.words = append(c.words, args[i])
			continue
		case !joined && !slices.Contains(strings.Fields(switches), name) && i+1 < len(args) &&
			!strings.HasPrefix(args[i+1], "--"):
			i++
			value = args[i]
		}
		c.flags[name] = append(c.flags[name], value)
	}
	return c
}

func (c commandLine) all(names ...string) (values []string) {
	for _, name := range names {
		values = append(values, c.flags[name]...)
	}
	return values
}

func (c commandLine) one(names ...string) string { return cmp.Or(c.all(names...)...) }

// program records what a command builds or deploys. If the program's name is an unknown variable, its arguments decide.
func (sh *shell) program(args []string) {
	name, args := filepath.Base(args[0]), args[1:]
	is := func(names ...string) bool { return name == Unknown || slices.Contains(names, name) }
	if len(args) > 0 && slices.Contains([]string{"buildx", "image", "builder"}, args[0]) {
		args = args[1:]
	}
	switch {
	case len(args) == 0:
	case is("docker", "podman", "nerdctl", "buildah") && (args[0] == "build" || args[0] == "bud"):
		sh.dockerBuild(args[1:])
	case is("helm") && (slices.Contains(args, "install") || slices.Contains(args, "upgrade")):
		sh.helm(args)
	case is("kubectl", "oc", "kustomize"):
		sh.kubectl(args)
	}
}

func (sh *shell) dockerBuild(args []string) {
	c := parseFlags(args, "--no-cache --pull --push --load --rm --force-rm -q --quiet "+
		"--squash --compress --layers --check --debug -D")
	c.words = slices.DeleteFunc(c.words, func(word string) bool { return word == Unknown }) // such as $FLAGS
	if len(c.words) == 0 {
		return
	}
	for _, dir := range sh.dirs() {
		b := sh.newBuild("", c.all("-t", "--tag")...)
		b.Context, b.Target = under(dir, sh.rooted(c.words[len(c.words)-1])), c.one("--target")
		b.Dockerfile = under(dir, cmp.Or(sh.rooted(c.one("-f", "--file")), filepath.Join(b.Context, "Dockerfile")))
		b.setArgs(c.all("--build-arg"))
		for _, flag := range []string{"--build-context", "--secret", "--ssh"} {
			b.noteUnread(flag, c.one(flag) != "")
		}
		if sh.addBuild(b) {
			return
		}
	}
}

// setArgs sets build arguments that are given as NAME=value, or as NAME.
func (b *Build) setArgs(args []string) {
	for _, arg := range args {
		name, value, assigned := strings.Cut(arg, "=")
		if !assigned {
			value = Unknown
		}
		b.setArg(name, value)
	}
}

// rooted assumes that an unknown folder at the start of a path is the project's folder.
func (sh *shell) rooted(path string) string {
	if rest, ok := strings.CutPrefix(path, Unknown+"/"); ok {
		return filepath.Join(sh.root, rest)
	}
	return path
}

func (sh *shell) deploy(path string, d Deploy) {
	for _, dir := range sh.dirs() {
		if sh.addDeploy(dir, sh.rooted(path), d) {
			return
		}
	}
}

func (sh *shell) kubectl(args []string) {
	c := parseFlags(args, "-R --recursive --server-side --force --force-conflicts --prune --wait --record "+
		"--enable-helm --save-config --dry-run --insecure-skip-tls-verify")
	d := Deploy{Namespace: c.one("-n", "--namespace")}
	words := append(c.words, "", "")
	switch words[0] {
	case "apply", "create":
		for _, path := range c.all("-f", "--filename", "-k", "--kustomize") {
			sh.deploy(path, d)
		}
	case "kustomize", "build":
		sh.deploy(words[1], Deploy{OnlyRendered: true})
	}
}

func (sh *shell) helm(args []string) {
	c := parseFlags(args, "-i --install --wait --wait-for-jobs --atomic --create-namespace --debug --force "+
		"--dry-run --reuse-values --reset-values --cleanup-on-fail --dependency-update --devel "+
		"--no-hooks --skip-crds --rollback-on-failure")
	if len(c.words) > 0 && c.words[0] == "secrets" { // the helm-secrets plugin wraps the command
		c.words = c.words[1:]
	}
	if len(c.words) < 3 {
		return
	}
	d := Deploy{Release: c.words[1], Namespace: c.one("-n", "--namespace")}
	d.Set = settings(c.all("--set", "--set-string"))
	for _, file := range c.all("-f", "--values") {
		if path := sh.find(sh.rooted(strings.TrimPrefix(file, "secrets://"))); path != "" {
			d.Values = append(d.Values, path)
		} else {
			d.Set = nil // the --set values may make sense only together with the missing file
		}
	}
	sh.deploy(c.words[2], d)
}

// settings parses helm's --set flags, and leaves out the values that are not known.
func settings(flags []string) map[string]string {
	set := map[string]string{}
	for _, flag := range flags {
		if strings.ContainsAny(flag, `{\`) { // a list, or an escape
			continue
		}
		for item := range strings.SplitSeq(flag, ",") {
			if path, value, ok := strings.Cut(item, "="); ok && known(item) {
				set[path] = value
			}
		}
	}
	return set
}

// beforeCommand matches what may precede a command in prose: a list marker, a prompt, an opening quote or a colon.
const beforeCommand = "^(?:[\\s$>*@-]*|.*?(['\"`])|.*?: +)"

var (
	continuation    = Pattern(`\\\n`)
	embeddedCommand = Pattern(beforeCommand +
		`((?:cd|cat|envsubst|sudo|docker|podman|nerdctl|buildah|kubectl|kustomize|helm|microk8s|minikube) .*)`)
	embeddedCompile = Pattern(beforeCommand + `((?:\w+=\S* +)*(?:\./)?(?:` + compilerNames + `)\b.*)`)
	placeholder     = Pattern(`\{\{.*?\}\}|<[\w -]+>|\$\{\w+\.[\w.]+\}`)
)

var codeFence = Pattern("^[\\s>]*(```|~~~)")

// markdown follows a README as its reader would: in one shell, from each heading to the next.
func (r reader) markdown(text string) error {
	sh, inCode := r.newShell(r.dir()), false
	for line := range strings.Lines(continuation().ReplaceAllString(text, " ")) {
		switch {
		case codeFence().MatchString(line) && strings.Count(line, "```") < 2:
			inCode = !inCode
		case !inCode && strings.HasPrefix(line, "#"):
			sh = r.newShell(r.dir())
		default:
			sh.runEmbedded(line)
		}
	}
	return nil
}

// runEmbedded reads the command in a line that may also hold other text.
func (sh *shell) runEmbedded(line string) {
	line = placeholder().ReplaceAllString(line, Unknown)
	match := embeddedCommand().FindStringSubmatch(line)
	if match == nil {
		match = embeddedCompile().FindStringSubmatch(line)
	}
	if match == nil {
		return
	}
	command := match[2]
	if quote := match[1]; quote != "" {
		command, _, _ = strings.Cut(command, quote)
	}
	if sh.run(command) != nil {
		_ = sh.run(strings.TrimRight(command, `'" `)) // it is the last line of a quoted script, or else prose
	}
}
