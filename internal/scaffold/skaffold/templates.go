package skaffold

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"text/template/parse"

	"mvdan.cc/sh/v3/syntax"
)

// part is a literal text, or a variable whose default is that text.
type part struct{ variable, text string }

// template is a text in which Skaffold fills in environment variables.
type template []part

// parseTemplate knows {{.NAME}} and its forms with default. It reports whether the text has nothing else.
func parseTemplate(text string) (t template, ok bool) {
	tree := parse.New("")
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, "", "", map[string]*parse.Tree{}); err != nil {
		return nil, false
	}
	for _, piece := range tree.Root.Nodes {
		switch piece := piece.(type) {
		case *parse.TextNode:
			t = append(t, part{text: string(piece.Text)})
		case *parse.ActionNode:
			variable, ok := variableOf(piece.Pipe)
			if !ok {
				return nil, false
			}
			t = append(t, variable)
		default:
			return nil, false
		}
	}
	return t, true
}

func variableOf(pipe *parse.PipeNode) (p part, ok bool) {
	var shape string
	for _, command := range pipe.Cmds {
		for _, word := range command.Args {
			switch word := word.(type) {
			case *parse.FieldNode: // ko's fields may be written .Env.NAME
				p.variable, shape = strings.TrimPrefix(word.String()[1:], "Env."), shape+" NAME"
			case *parse.StringNode:
				p.text, shape = word.Text, shape+" TEXT"
			default:
				shape += " " + word.String()
			}
		}
	}
	known := slices.Contains([]string{" NAME", " default TEXT NAME", " NAME default TEXT"}, shape)
	return p, known && len(pipe.Decl) == 0 && syntax.ValidName(p.variable) && !strings.ContainsAny(p.text, "{}\"$`\\")
}

// isAboutImage reports whether Skaffold itself sets a variable, from an image that it has built.
func isAboutImage(variable string) bool {
	starts := strings.Fields("IMAGE_NAME IMAGE_REPO IMAGE_TAG IMAGE_DIGEST IMAGE_DOMAIN IMAGE_FULLY_QUALIFIED DIGEST")
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(variable, start) })
}

const unknownTemplate = "deploy.yaml has only ${NAME} and ${NAME:-default} for this template: write the value yourself"

// template reads a templated field. If only Skaffold can fill it in, it marks the key and returns false.
func (n *node) template() (template, bool) {
	t, ok := parseTemplate(n.text())
	if !ok || slices.ContainsFunc(t, func(p part) bool { return isAboutImage(p.variable) }) {
		n.mark(unknownTemplate)
		return nil, false
	}
	return t, true
}

// setting returns a templated field in deploy.yaml's syntax, or "" if that has marked it.
func (n *node) setting() string {
	t, _ := n.template()
	return t.setting()
}

// path returns the absolute path that a field names, or "" if it has marked the key.
func (n *node) path(dir string) string {
	switch text := n.text(); {
	case strings.Contains(text, "{{"):
		n.mark("init cannot tell which file the template names: add the path yourself, with ${NAME} for a variable")
	case strings.Contains(text, "://") || strings.HasPrefix(text, "github.com/"):
		n.mark("deploy.yaml names only local files: download it, or list the URL under resources in a kustomization")
	case text != "":
		return under(dir, text)
	}
	return ""
}

func (p part) expansion() string {
	if p.text == "" {
		return "${" + p.variable + "}"
	}
	return "${" + p.variable + ":-" + p.text + "}"
}

// join writes each variable as ${NAME}, and each literal text as the given function does.
func (t template) join(literal func(string) string) string {
	var out strings.Builder
	for _, p := range t {
		if p.variable == "" {
			out.WriteString(literal(p.text))
		} else {
			out.WriteString(p.expansion())
		}
	}
	return out.String()
}

func (t template) setting() string { return t.join(escaped) }

func (t template) hasVariables() bool {
	return slices.ContainsFunc(t, func(p part) bool { return p.variable != "" })
}

// word writes the template as one word for the shell.
func (t template) word() string {
	if !t.hasVariables() {
		return quoted(t.join(unchanged))
	}
	return `"` + t.join(strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace) + `"`
}

func unchanged(text string) string { return text }

func escaped(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// quoted writes a text as one word for the shell.
func quoted(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func quotedAll(texts []string) (words []string) {
	for _, text := range texts {
		words = append(words, quoted(text))
	}
	return words
}

// relative writes a path for a command that runs in dir.
func relative(dir, path string) string {
	rel, _ := filepath.Rel(dir, path) // it fails for a path that starts with ~/
	return cmp.Or(rel, path)
}
