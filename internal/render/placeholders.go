package render

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/chart"
)

// Placeholder is text in an object that a script was meant to replace.
type Placeholder struct {
	Object manifest.Key
	// Field is a path without list indexes, such as spec.rules.host.
	Field string
	Text  string
	// Name is the entry of `vars` that would replace Text. It is "" for a form that `vars` does not know.
	Name string
	// Certain says that nothing in the cluster expands this field. Elsewhere, a program in the pod may.
	Certain bool
}

var (
	placeholder = regexp.MustCompile(
		`\$\{[A-Za-z_][^{}]*\}|\$[A-Z_][A-Z0-9_]+\b|(\?P?)?<[A-Za-z_][^<>&=]*>|\b__[A-Z][A-Z0-9_]*__\b|\{\{ *[A-Z][A-Z0-9_]* *\}\}`)
	// replaceable matches the forms that `vars` knows, with the name in one group. ${DOMAIN-x} is a shell's default, and no name.
	replaceable = regexp.MustCompile(`^(?:\$\{(\w+)(?::[-=+?].*)?\}|\$\{([a-z][\w-]*)\}|\$(\w+)|<([\w-]+)>|__([A-Z]\w*)__)$`)
	// certainField matches an object's name, and hosts, route rules, images, paths on a node and addresses.
	certainField = regexp.MustCompile(`^metadata\.name(space)?$|\.(` +
		`hosts?|hostnames?|dnsNames|domains?|commonName|externalName|fqdn|` +
		`match|rule|paths\.path|path\.value|image|image\.reference|(hostPath|local|nfs)\.path|` +
		`servers?|address(es)?|ip|cidr|clusterIP|externalIPs|loadBalancerIP|nameservers)$`)
	// validatedField matches more fields of Kubernetes' own kinds. The API server would refuse a placeholder there too,
	// but only after the build, and with no word of vars.
	validatedField = regexp.MustCompile(`\.(replicas|port|(container|host|node|target)Port|storage|storageClassName|` +
		`nodeName|matchExpressions\.values|nodeSelector\..*)$`)
	// freeForm matches the fields that hold the settings of some program, which may have variables of its own.
	freeForm = regexp.MustCompile(`(^|\.)(data|stringData|annotations|config|values|status)\.`)
)

// Placeholders lists those in the objects' fields of one line. It leaves out the tags of the built images, which a
// deploy replaces anyway.
func Placeholders(objects []*manifest.Object, built []string) (found []Placeholder) {
	isBuilt := func(ref string) bool {
		name := imageName.FindString(ref)
		return slices.ContainsFunc(built, func(other string) bool { return normalName(other) == normalName(name) })
	}
	for _, object := range objects {
		key := manifest.KeyOf(object)
		if key.Is(manifest.CRD) {
			continue
		}
		builtIn := scheme.Scheme.Recognizes(object.GroupVersionKind())
		manifest.EachString(object.Object, func(path, text string) {
			if !strings.ContainsAny(text, "$<_{") || strings.Contains(strings.TrimSpace(text), "\n") {
				return
			}
			field := path[1:]
			isImage := strings.HasSuffix(field, ".image") || strings.HasSuffix(field, ".image.reference")
			if isImage && isBuilt(text) {
				return
			}
			for _, written := range placeholder.FindAllString(text, -1) {
				p := Placeholder{Object: key, Field: field, Text: written}
				p.Certain = (certainField.MatchString(field) || builtIn && validatedField.MatchString(field)) && !freeForm.MatchString(field)
				if match := replaceable.FindStringSubmatch(written); match != nil {
					p.Name = strings.Join(match[1:], "")
				}
				if written[0] != '?' && !slices.Contains(found, p) { // (?P<name> is a group of a regular expression
					found = append(found, p)
				}
			}
		})
	}
	return found
}

// imageName matches a reference up to its tag or digest.
var imageName = regexp.MustCompile(`^([^@]*/)?[^:@]*`)

func normalName(image string) string {
	if named, err := reference.ParseNormalizedNamed(image); err == nil {
		return named.Name()
	}
	return image
}

// CheckPlaceholders refuses the placeholders that would reach the cluster in a field where nothing expands them.
func (m *Manifests) CheckPlaceholders(ctx context.Context) error {
	var lines, undeclared, advice []string
	var escape string
	faults := slices.Clone(m.vars.faults[manifest.Key{}])
	for _, s := range m.sources {
		objects, err := s.deployed.Objects(ctx, nil)
		if err != nil {
			return err
		}
		for _, object := range objects {
			faults = append(faults, m.vars.faults[manifest.KeyOf(object)]...)
		}
		for _, p := range Placeholders(objects, m.built) {
			_, declared := m.vars.values[p.Name]
			holder, spelledOut := m.vars.holderOf(p.Text)
			switch {
			case !p.Certain, spelledOut, holder == "" && declared && s.escapes(p):
				continue
			case holder != "":
				advice = append(advice, "correct the value of "+holder+" under vars, which is not expanded again")
			case p.Name == "":
				advice = append(advice, "write "+p.Text+" as ${NAME} or ${NAME:-default}, and declare that name under vars in deploy.yaml")
			case declared:
				advice = append(advice, "vars reaches only the values files of "+s.name+": put "+p.Text+" there")
			default:
				undeclared = append(undeclared, p.Name+": VALUE")
			}
			if !declared && holder == "" {
				escape = cmp.Or(escape, escapeFor(p))
			}
			lines = append(lines, fmt.Sprintf("%s has %s in %s", p.Object, p.Text, p.Field))
		}
	}
	if slices.Sort(faults); len(faults) > 0 {
		return fmt.Errorf("the manifests use vars in ways that give no value:\n  - %s", strings.Join(slices.Compact(faults), "\n  - "))
	}
	if len(lines) == 0 {
		return nil
	}
	if len(undeclared) > 0 {
		slices.Sort(undeclared)
		advice = append(advice, "declare each name in deploy.yaml: vars: {"+strings.Join(slices.Compact(undeclared), ", ")+"}")
	}
	slices.Sort(advice)
	if escape != "" {
		advice = append(advice, escape)
	}
	return fmt.Errorf("the manifests have placeholders that nothing replaces:\n  - %s\n  %s",
		strings.Join(lines, "\n  - "), strings.Join(slices.Compact(advice), "; "))
}

// holderOf names a variable whose value has a placeholder, and says whether deploy.yaml spells that out.
func (v *variables) holderOf(text string) (holder string, spelledOut bool) {
	escaped := strings.ReplaceAll(text, "$", "$$")
	for _, name := range slices.Sorted(maps.Keys(v.values)) {
		if written := v.declared[name].Text; written == escaped || escaped != text && strings.Contains(written, escaped) {
			return name, true
		} else if strings.Contains(v.values[name], text) {
			holder = name
		}
	}
	return holder, false
}

// escapes reports whether a placeholder with a declared name is there because it had a second dollar.
func (s source) escapes(p Placeholder) bool {
	return s.values == nil || slices.ContainsFunc(s.values.all, func(file chart.ValuesFile) bool {
		return bytes.Contains(file.Content, []byte("$"+p.Text))
	})
}

// escapeFor says how to deploy a placeholder as it is.
func escapeFor(p Placeholder) string {
	quoted := strings.NewReplacer("$", "$$", "'", "''").Replace(p.Text)
	if strings.Contains(p.Text, ":+") { // its own name would give the text after the plus
		p.Name = ""
	}
	return fmt.Sprintf("if a program in the cluster expands %s, keep it with vars: {%s: '%s'}", p.Text, cmp.Or(p.Name, "KEEP"), quoted)
}
