package scaffold

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
	"github.com/shipit-k8s/shipit/internal/secrets/dotenv"
)

// secret is a Secret that the pods read as variables, and that no manifest provides.
type secret struct {
	name    string
	keys    map[string]string // maps each key to its variable; nil means the whole file
	envFile string            // "" if no file fits
}

func (p *project) proposeSecrets() {
	for _, e := range p.environments {
		if !e.renders() || e.hasOpaqueManifest() {
			continue // a source that init cannot read may provide the Secrets
		}
		for _, s := range unresolvedSecrets(objectsOf(e.sources)) {
			s.envFile = p.envFileFor(e, s)
			if s.envFile != "" {
				p.guess("the Secret %s is made from %s", s.name, p.relative(s.envFile))
			}
			s.keys = sourcesOf(s.keys, variablesIn(s.envFile))
			e.secrets = append(e.secrets, s)
		}
	}
}

func unresolvedSecrets(objects []*manifest.Object) (secrets []secret) {
	keys, whole := map[string]map[string]string{}, map[string]bool{}
	for _, o := range objects {
		template := manifest.Template(o)
		if template == nil {
			continue
		}
		needs := func(name string, optional *bool) bool {
			defined := defines(objects, "Secret/"+name)
			key := manifest.Key{Kind: manifest.Secret.Kind, Namespace: o.GetNamespace(), Name: name}
			if optional != nil && *optional || defined || plan.HasMaker(key, objects) ||
				len(validation.IsDNS1123Subdomain(name)) > 0 {
				return false
			}
			if keys[name] == nil {
				keys[name] = map[string]string{}
			}
			return true
		}
		for _, container := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
			for _, from := range container.EnvFrom {
				if ref := from.SecretRef; ref != nil && needs(ref.Name, ref.Optional) {
					whole[ref.Name] = true
				}
			}
			for _, variable := range container.Env {
				if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil &&
					needs(from.SecretKeyRef.Name, from.SecretKeyRef.Optional) {
					keys[from.SecretKeyRef.Name][from.SecretKeyRef.Key] = variable.Name
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		s := secret{name: name}
		if !whole[name] {
			s.keys = keys[name]
		}
		secrets = append(secrets, s)
	}
	return secrets
}

// envFileFor finds the file with a Secret's values. It prefers an encrypted file,
// then a file that is named after the environment or the Secret, and then the shortest path.
func (p *project) envFileFor(e *environment, s secret) string {
	// An encrypted file may also be flat YAML or JSON.
	flat := filter(p.found.encrypted, func(file string) bool {
		return !isEncryptedManifest(file) && p.chartOf(file) == "" && !e.hasValues(file)
	})
	files := filter(appendNew(slices.Clone(p.found.dotenv), flat...), func(file string) bool {
		name := words(filepath.Base(file))
		near := encrypted(file) != nil || filepath.Dir(file) == p.dir ||
			overlap(words(p.relative(file)), without(words(s.name), []string{"env"})) ||
			slices.ContainsFunc(e.sources, func(source *source) bool { return source.dir() == filepath.Dir(file) })
		return !overlap(name, exampleWords) && p.suits(file, e) && !p.isSide(filepath.Dir(file)) &&
			(near || s.keys != nil) && hasKeys(file, s.keys)
	})
	if len(files) == 0 {
		return ""
	}
	affinity := func(file string) int {
		wanted := without(words(e.name+" "+s.name), []string{"env"})
		return len(wanted) - len(without(wanted, words(p.relative(file))))
	}
	return slices.MinFunc(files, func(a, b string) int {
		// A plain file beside an encrypted one is usually its decrypted copy, or has the values for local runs.
		return cmp.Or(trueFirst(encrypted(a) != nil, encrypted(b) != nil), affinity(b)-affinity(a), len(a)-len(b))
	})
}

func (e *environment) hasValues(file string) bool {
	return slices.ContainsFunc(e.sources, func(s *source) bool { return slices.Contains(s.stated.Values, file) })
}

// suits reports whether a file may serve an environment: .env.prod does not suit dev, nor .env.local prod.
func (p *project) suits(file string, e *environment) bool {
	named := environmentsIn(p.relative(file))
	return len(named) == 0 || risk(strings.Join(named, "-")) == risk(e.name)
}

// sourcesOf maps each key of a Secret to a variable of the file: the variable with the key's name if there is one,
// and otherwise the variable that the pods read the key into.
func sourcesOf(keys map[string]string, variables []string) map[string]string {
	sources := maps.Clone(keys)
	for key := range sources {
		if slices.Contains(variables, key) {
			sources[key] = key
		}
	}
	return sources
}

func hasKeys(path string, keys map[string]string) bool {
	variables := variablesIn(path)
	wanted := slices.Collect(maps.Values(sourcesOf(keys, variables)))
	return len(variables) > 0 && len(without(wanted, variables)) == 0
}

// variablesIn lists the variables of a dotenv file that have a value.
func variablesIn(path string) []string {
	if file := encrypted(path); file != nil {
		return file.Names()
	}
	file, _ := dotenv.Parse(tooling.ReadText(path)) // a faulty file counts as empty
	return filter(slices.Collect(maps.Keys(file.Values)), func(name string) bool { return file.Values[name] != "" })
}
