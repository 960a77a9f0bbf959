package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Secret says how to make one Kubernetes Secret.
type Secret struct {
	EnvFile string
	Type    string               // "" leaves it to the cluster, which makes it Opaque
	Keys    map[string]SecretKey // nil for all of the file

	unknown *Error // in a Partial: why a file, the type or a fixed value is not known
}

// CheckKnown returns an error if the Secret's type, a file's path or a fixed value needs a variable that is not set.
func (s Secret) CheckKnown() error {
	if s.unknown != nil {
		return fmt.Errorf("its values are unknown: %w", s.unknown)
	}
	return nil
}

// SecretKey is the source of one key: the variable From, a File, a Command's output, or else Value itself.
type SecretKey struct{ From, File, Command, Value string }

// Names returns the Secret's keys, sorted, or nil when it takes all of the file.
func (s Secret) Names() []string { return slices.Sorted(maps.Keys(s.Keys)) }

// Files lists the files that the Secret is made from.
func (s Secret) Files() []string {
	files := []string{s.EnvFile}
	for _, key := range sorted(s.Keys) {
		files = append(files, key.File)
	}
	return slices.DeleteFunc(files, func(path string) bool { return path == "" })
}

// keysOfType has the types that Kubernetes defines, with the keys that it requires.
var keysOfType = map[string][]string{
	"Opaque":                              nil,
	"kubernetes.io/basic-auth":            nil,
	"kubernetes.io/dockercfg":             {".dockercfg"},
	"kubernetes.io/dockerconfigjson":      {".dockerconfigjson"},
	"kubernetes.io/service-account-token": nil,
	"kubernetes.io/ssh-auth":              {"ssh-privatekey"},
	"kubernetes.io/tls":                   {"tls.crt", "tls.key"},
}

// checkSecretType catches a mistyped name, which the cluster would take for a type of the user's own.
func (r *resolver) checkSecretType(s secretSpec) {
	name := s.Type.Value
	for known := range keysOfType {
		if name != known && (strings.EqualFold(name, known) || strings.EqualFold("kubernetes.io/"+name, known)) {
			r.fail(s.Type.Line, "there is no Secret type %q\n  write %s", name, known)
		}
	}
	for _, key := range keysOfType[name] {
		if _, listed := s.Keys[key]; !listed && s.Keys != nil {
			r.fail(s.Type.Line, "a Secret of type %s needs the key %s", name, key)
		}
	}
}

func (r *resolver) secrets(specs map[string]secretSpec) map[string]Secret {
	secrets := map[string]Secret{}
	for name, s := range sorted(specs) {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			r.fail(s.Line, "a Secret cannot be called %q\n  use lower-case letters, digits, hyphens and dots", name)
		}
		if len(s.Keys) == 0 && (s.Keys != nil || !s.EnvFile.given()) {
			r.fail(s.Line, "the Secret %q has no keys\n  list them under keys, or give only an envFile to take all of it", name)
		}
		r.checkSecretType(s)
		secret := Secret{EnvFile: r.path(s.EnvFile), Type: s.Type.Value, unknown: cmp.Or(s.EnvFile.Unknown, s.Type.Unknown)}
		if s.Keys != nil {
			secret.Keys = map[string]SecretKey{}
		}
		for key, source := range sorted(s.Keys) {
			secret.Keys[key] = r.secretKey(key, source)
			secret.unknown = cmp.Or(secret.unknown, source.Value.Unknown, source.File.Unknown)
		}
		secrets[name] = secret
	}
	return secrets
}

func (r *resolver) secretKey(key string, s secretKeySpec) SecretKey {
	sources := slices.DeleteFunc([]text{s.Value, s.From, s.File, s.Command}, func(t text) bool { return !t.Set })
	switch {
	case !validSecretKey(key):
		r.fail(s.Line, "a Secret's key takes only letters, digits and - _ .")
	case len(sources) > 1:
		r.fail(s.Line, "the key %s takes only one of value, from, file and command", key)
	case len(sources) == 1 && !s.From.Set && !sources[0].given():
		r.fail(s.Line, "the key %s is empty\n  give it a value, or remove it", key)
	case s.Value.Set, s.File.Set, s.Command.Set:
		return SecretKey{Value: s.Value.Value, File: r.path(s.File), Command: s.Command.Value}
	case s.From.Set && !validSecretKey(s.From.Value):
		r.fail(s.Line, "from of the key %s must be a variable's name, with no ${}", key)
	}
	return SecretKey{From: cmp.Or(s.From.Value, key)}
}
