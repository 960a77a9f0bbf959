package overlay

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// Secrets are found in the text, which works for inline patches and damaged files too.
var (
	secretKind = regexp.MustCompile(`(?m)kind\\?["']?\s*:\s*\\?["']?Secret(Generator)?\\?["']?\s*($|[,}#]|\\n)`)
	// secretDocument matches a Secret itself and never a reference to one, so its field names do not matter.
	secretDocument = regexp.MustCompile(`(?mi)^kind\s*:\s*["']?Secret["']?\s*(#.*)?$`)
	valuesField    = regexp.MustCompile(`(?i)(^|[\s{,"'])(data|stringData|literals)\\?["']?\s*:|/(data|stringData)\b`)
)

func holdsSecret(text string) bool {
	return secretDocument.MatchString(text) || secretKind.MatchString(text) && valuesField.MatchString(text)
}

// generatorSources is the inputs of a secret generator.
type generatorSources struct {
	Kind     string   `yaml:"kind"`
	Literals []string `yaml:"literals"`
	Files    []string `yaml:"files"`
	Envs     []string `yaml:"envs"`
	Env      string   `yaml:"env"`
}

// secretInputs returns the files whose whole content is secret, and the files that have secrets in them.
func (c *fileCache) secretInputs() (whole, partly []string) {
	addGenerator := func(g generatorSources, path, dir string) {
		if len(g.Literals) > 0 {
			partly = append(partly, path)
		}
		for _, source := range slices.Concat(g.Files, g.Envs, []string{g.Env}) {
			if source != "" {
				whole = append(whole, joinReal(dir, source[strings.IndexByte(source, '=')+1:])) // after KEY=
			}
		}
	}
	for path, content := range c.content {
		if !bytes.Contains(content, []byte("ecret")) && !bytes.ContainsRune(content[:min(len(content), 4)], 0) {
			continue
		}
		text := decoded(content)
		if holdsSecret(text) {
			partly = append(partly, path)
		}
		dir, isKustomization := c.kustomizations[path]
		if !isKustomization {
			for _, g := range generatorConfigs(text) {
				for _, dir := range c.kustomizations { // its paths are relative to whichever lists it
					addGenerator(g, path, dir)
				}
			}
			continue
		}
		k := parseKustomization(content)
		if k == nil {
			partly = append(partly, path)
			continue
		}
		for _, g := range k.SecretGenerator {
			addGenerator(generatorSources{Literals: g.LiteralSources, Files: g.FileSources, Envs: g.EnvSources, Env: g.EnvSource}, path, dir)
		}
		for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) { //nolint:staticcheck // deprecated, but kustomizations still have it
			if patch.Path != "" && patch.Target != nil && patch.Target.Kind == "Secret" {
				partly = append(partly, joinReal(dir, patch.Path))
			}
		}
	}
	return whole, partly
}

// generatorConfigs returns the SecretGenerator documents of a file that is listed under generators.
func generatorConfigs(text string) []generatorSources {
	if !strings.Contains(text, "SecretGenerator") {
		return nil
	}
	var configs []generatorSources
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var g generatorSources
		if decoder.Decode(&g) != nil {
			return configs
		}
		if g.Kind == "SecretGenerator" {
			configs = append(configs, g)
		}
	}
}

func joinReal(dir, path string) string { return realpath.Resolve(absoluteIn(dir, path)) }
