package scaffold

import (
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// substitution is what the project's deploy scripts do to the manifests with envsubst or sed.
type substitution struct {
	names     []string // those that envsubst is known to replace
	all       bool     // it also replaces any other name, with a value from the user's environment
	variables []tooling.Variable
}

var appliesManifests = tooling.Pattern(`(?i)\b(kubectl|kustomize|helm|oc)\b`)

func (p *project) substitution(e *environment) (s substitution) {
	for _, run := range p.stated.Substitutions {
		// An image's entry point often runs envsubst too.
		if !appliesManifests().MatchString(tooling.ReadText(run.File)) {
			continue
		}
		s.names, s.all = appendNew(s.names, run.Names...), s.all || run.All
		for _, v := range filter(p.stated.Variables, func(v tooling.Variable) bool { return v.File == run.File }) {
			if run.All && v.Exported {
				s.names = appendNew(s.names, v.Name)
			}
			if v.Tool != tooling.Docs && (len(p.environments) == 1 || p.suits(v.File, e)) { // docs have only examples
				s.variables = append(s.variables, v)
			}
		}
	}
	return s
}

// unfitDefault matches a value that is not known, is in the user's home, has a password, or would end a ${ }.
var unfitDefault = tooling.Pattern(tooling.Unknown + `|^~|:.*@|[{}\n]`)

// defaultOf returns the assignment that gives a variable its only value, if that value belongs in deploy.yaml.
func (p *project) defaultOf(s substitution, name string) (v tooling.Variable) {
	all := filter(s.variables, func(v tooling.Variable) bool { return v.Name == name })
	if len(all) == 0 || slices.ContainsFunc(all, func(other tooling.Variable) bool { return other.Value != all[0].Value }) ||
		passingSetting().MatchString(name) || overlap(words(name), []string{"pass", "passwd", "pwd", "pw"}) ||
		unfitDefault().MatchString(all[0].Value) || strings.Contains(all[0].Value, p.top) {
		return v
	}
	return all[0]
}
