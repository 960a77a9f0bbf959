package tooling

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

type composeFile struct {
	Services map[string]composeService `yaml:"services"`
	Secrets  map[string]BuildSecret    `yaml:"secrets"`
}

type composeService struct {
	Image   string        `yaml:"image"`
	Build   *composeBuild `yaml:"build"`
	Volumes []yaml.Node   `yaml:"volumes"`
	Develop yaml.Node     `yaml:"develop"`
}

type composeBuild struct {
	Context    string          `yaml:"context"`
	Dockerfile string          `yaml:"dockerfile"`
	Inline     string          `yaml:"dockerfile_inline"`
	Target     string          `yaml:"target"`
	Args       pairs           `yaml:"args"`
	Contexts   pairs           `yaml:"additional_contexts"`
	SSH        pairs           `yaml:"ssh"`
	Secrets    []composeSecret `yaml:"secrets"`
}

func (b *composeBuild) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		return n.Decode(&b.Context)
	}
	type long composeBuild
	return n.Decode((*long)(b))
}

type composeSecret struct {
	Source string `yaml:"source"`
	Target string `yaml:"target"`
}

func (s *composeSecret) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		return n.Decode(&s.Source)
	}
	type long composeSecret
	return n.Decode((*long)(s))
}

// pairs is a mapping, or a list of NAME=value. A name may have no value.
type pairs map[string]*string

func (p *pairs) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind != yaml.SequenceNode {
		return n.Decode((*map[string]*string)(p))
	}
	*p = pairs{}
	var items []string
	err := n.Decode(&items)
	for _, item := range items {
		name, value, assigned := strings.Cut(item, "=")
		(*p)[name] = nil
		if assigned {
			(*p)[name] = &value
		}
	}
	return err
}

func (r reader) compose(text string) error {
	var file composeFile
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		return err
	}
	r.facts.ComposeFiles = append(r.facts.ComposeFiles, r.File)
	for _, name := range slices.Sorted(maps.Keys(file.Services)) {
		if s := file.Services[name]; s.Build != nil && s.Build.Inline == "" {
			r.addBuild(r.service(name, s, file.Secrets))
		}
	}
	return nil
}

func (r reader) service(name string, s composeService, secrets map[string]BuildSecret) Build {
	c, b := s.Build, r.newBuild(name, withDefaults(s.Image))
	b.Context, b.Target = under(r.dir(), withDefaults(c.Context)), withDefaults(c.Target)
	b.Dockerfile = under(b.Context, cmp.Or(withDefaults(c.Dockerfile), "Dockerfile"))
	b.Mounted = !s.Develop.IsZero() || slices.ContainsFunc(s.Volumes, func(volume yaml.Node) bool {
		source, _, _ := strings.Cut(volume.Value, ":")
		return strings.HasPrefix(source, ".") && slices.Contains([]string{b.Context, b.Context + "/src"}, under(r.dir(), source))
	})
	for name, value := range c.Args {
		b.Args[name] = nil
		if value != nil {
			b.Args[name] = new(emptyIfUnset(*value))
		}
	}
	for name, source := range c.Contexts {
		if source != nil {
			b.setContext(r.dir(), name, withDefaults(*source))
		}
	}
	for id, path := range c.SSH {
		if path != nil {
			id += "=" + withDefaults(*path)
		}
		b.setSSH(r.dir(), id)
	}
	for _, secret := range c.Secrets {
		source := secrets[secret.Source]
		if source.File != "" {
			source.File = under(r.dir(), withDefaults(source.File))
		}
		if source != (BuildSecret{}) && known(source.File) {
			b.Secrets[cmp.Or(secret.Target, secret.Source)] = source
		}
	}
	return b
}

var composeVariable = regexp.MustCompile(`\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::?-([^}]*)|([^}]*))\}`)

// withDefaults gives each variable its default.
func withDefaults(text string) string {
	return composeVariable.ReplaceAllStringFunc(text, func(variable string) string {
		switch match := composeVariable.FindStringSubmatch(variable); {
		case variable == "$$":
			return "$"
		case match[1]+match[2] == "HOME":
			return "~"
		default:
			return cmp.Or(match[3], Unknown)
		}
	})
}

// emptyIfUnset rewrites a value for deploy.yaml, where an unset variable would be an error.
func emptyIfUnset(text string) string {
	return composeVariable.ReplaceAllStringFunc(text, func(variable string) string {
		match := composeVariable.FindStringSubmatch(variable)
		if name := match[1] + match[2]; name != "" && strings.Trim(variable, "${}") == name {
			return "${" + name + ":-}"
		}
		return variable
	})
}
