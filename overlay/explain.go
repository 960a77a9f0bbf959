package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

var (
	// Kustomize first tries each folder as a file, and reports that failure before the real one.
	triedAsFile = regexp.MustCompile(`(?s)accumulating resources: accumulation err='accumulating resources from '[^']*': (?:'[^']*' must resolve to a file|[^\n]*?(?:is a directory|is not in or below '[^']*'))': (?:recursed accumulation of path|couldn't make target for path) ('[^']*'): `)
	missingFile = regexp.MustCompile(`(?s)accumulating resources: accumulation err='accumulating resources from '([^']*)': [^\n]*no such file or directory': must build at directory: not a valid directory: .*no such file or directory`)
	// Likewise it tries each faulty file as a folder.
	triedAsFolder = regexp.MustCompile(`(?s)accumulation err='(accumulating resources from .*)': (?:must build at directory: [^\n]*file is not directory|new root '[^\n]*' cannot be absolute)$`)
	noise         = strings.NewReplacer("accumulating resources: ", "", "accumulating resources from ", "", "MalformedYAMLError: ", "", "json: ", "")
	// dumps are the places where kustomize quotes whole objects, patches, literals or lines.
	dumps = regexp.MustCompile("(?s)(literal sources? |invalid utf8 bytes : |with config: `|map\\[|\\{\\\\*\"|\\[patch: \"|[\\n\"]apiVersion: ).*")
	word  = regexp.MustCompile(`[\pL\pN]+`)
	// escape is how a quoted message spells the characters between words.
	escape      = regexp.MustCompile(`\\+(?:[nrt]|u[0-9a-f]{4}|x[0-9a-f]{2})|[\pL\pN]+`)
	valueLine   = regexp.MustCompile(`(?i)(?:^|[\s{,"'])(?:data|str[\w-]*data|literals|value)\\?["']?\s*:(.*)`)
	keyPrefix   = regexp.MustCompile(`^\s*(?:[\w.-]+:\s|- ["']?[\w.-]+=)`)
	ksopsConfig = regexp.MustCompile(`(?mi)^\s*kind\s*:\s*["']?(ksops(-exec)?|SopsSecretGenerator)["']?\s*$`)
	envPrefix   = regexp.MustCompile(`(?m)^[A-Z_]+=`)
)

// explain turns kustomize's error into one that is short and holds no Secret's value. It does not
// wrap the original, which may.
func (r *render) explain(err error) error {
	msg := err.Error()
	if strings.Contains(msg, "must specify --enable-helm") {
		return fmt.Errorf("rendering %s: a HelmChartInflationGenerator is read only from a file of its own under generators\n"+
			"  list the chart under helmCharts", r.root.dir)
	}
	for _, path := range slices.Sorted(maps.Keys(r.files.content)) {
		if match := ksopsConfig.FindSubmatch(r.files.content[path]); match != nil {
			return fmt.Errorf("%s: the generator %s is a plugin, and shipit runs none: it decrypts SOPS files itself\n"+
				"  remove it from generators, and list its manifests under resources and its other inputs under secretGenerator", path, match[1])
		}
	}
	dir := r.root.dir
	for _, match := range triedAsFile.FindAllStringSubmatch(msg, -1) {
		dir = strings.Trim(match[1], "'")
	}
	msg = triedAsFile.ReplaceAllString(msg, "")
	msg = missingFile.ReplaceAllString(msg, "resources lists $1, which does not exist")
	msg = strings.ToValidUTF8(noise.Replace(triedAsFolder.ReplaceAllString(msg, "$1")), "?")
	if secrets := r.files.secretWords(); len(secrets) > 0 {
		msg, _, _ = strings.Cut(msg, ": node contents:") // a generated value is there in base64
		msg = redact(msg, secrets)
	}
	if dir != r.root.dir {
		msg = "in " + dir + ": " + msg
	}
	msg = strings.ReplaceAll(strings.TrimSpace(msg), "\n", "\n  ")
	if advice := r.advise(err.Error()); advice != "" {
		msg += "\n  " + advice
	}
	return errors.New("rendering " + r.root.dir + ": " + msg)
}

var (
	syntaxError    = regexp.MustCompile(`yaml: (line \d+: |did not find |found |could not find |mapping (keys|values) |block sequence )`)
	repeatedKey    = regexp.MustCompile(`mapping key "[^"]*" already defined|key "[^"]*" already set`)
	bracedVariable = regexp.MustCompile(`[{\[,:] *\$\{`)
	notAnObject    = regexp.MustCompile(`missing (Resource metadata|kind|apiVersion|metadata\.name)`)
)

// advise goes by the text of kustomize's error, which has no type. It is "" for a cause that it does not know.
func (r *render) advise(msg string) string {
	switch {
	case repeatedKey.MatchString(msg):
		return "keep one of the two keys, or put a line with --- between two objects"
	case strings.Contains(msg, "did not find expected ','") && r.files.anyMatches(bracedVariable):
		return "that is a YAML syntax error: inside { } and [ ], put quotes around ${NAME}, and check the brackets"
	case syntaxError.MatchString(msg):
		return "that is a YAML syntax error: check the indentation, tabs, quotes and brackets at that place and just above it"
	case notAnObject.MatchString(msg):
		return "each document needs apiVersion, kind and metadata.name"
	case r.root.file != "":
		return "`kubectl kustomize` on that folder shows the same error"
	}
	return ""
}

// redact hides secret words one by one, since a message may quote a value in part or escaped.
func redact(msg string, secrets map[string]bool) string {
	const shortestQuote = 7 // the YAML parser cuts values to this length
	start := len(msg)
	if at := dumps.FindStringIndex(msg); at != nil {
		start = at[0]
	}
	hide := func(shortest int) func(string) string {
		return func(w string) string {
			if secrets[w] && len(w) >= shortest {
				return "***"
			}
			for secret := range secrets {
				if len(w) >= shortestQuote && strings.Contains(secret, w) {
					return "***"
				}
			}
			return w
		}
	}
	// Outside a dump, hiding every "1" and "on" would garble line numbers and prose.
	prose := cutValue.ReplaceAllString(msg[:start], "a value")
	return escape.ReplaceAllStringFunc(prose, hide(3)) + escape.ReplaceAllStringFunc(msg[start:], hide(1))
}

var cutValue = regexp.MustCompile("`[^`\n]{0,7}\\.\\.\\.`")

// secretWords returns the words of every Secret value that was read.
func (c *fileCache) secretWords() map[string]bool {
	words := map[string]bool{}
	add := func(text string) {
		for _, w := range word.FindAllString(text, -1) {
			words[w] = true
		}
	}
	for _, file := range c.encrypted {
		add(strings.Join(file.Values, " "))
	}
	whole, partly := c.secretInputs()
	for _, path := range whole {
		add(envPrefix.ReplaceAllString(decoded(c.content[path]), ""))
	}
	for _, path := range slices.Compact(partly) {
		inside := -1 // the indentation of the key whose values are being read
		for line := range strings.Lines(decoded(c.content[path])) {
			trimmed := strings.TrimLeft(line, " \t")
			indent := len(line) - len(trimmed)
			if inside >= 0 && (indent > inside || strings.TrimSpace(line) == "" || indent == inside && !topKey.MatchString(trimmed)) {
				add(keyPrefix.ReplaceAllString(line, ""))
				continue
			}
			inside = -1
			if match := valueLine.FindStringSubmatch(line); match != nil {
				add(match[1])
				if closed := strings.TrimSpace(match[1]); !strings.HasSuffix(closed, "]") && !strings.HasSuffix(closed, "}") {
					inside = indent
				}
			}
		}
	}
	return words
}

// topKey is a key that may follow the values. Any other at that level is a value that lost its indentation.
var topKey = regexp.MustCompile(`^(---|(apiVersion|kind|metadata|type|immutable|name|namespace|files|envs|options|behavior|target|path|op|spec):)`)

func decoded(content []byte) string {
	text, _ := textfile.Decode(content) // "" for a binary file
	return cmp.Or(text, string(content))
}
