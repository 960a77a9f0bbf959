package config

import (
	"slices"
	"strings"
)

// Partial is as much of an environment as can be resolved when some variables are not set.
type Partial struct {
	// Config treats each key whose value is unknown as absent. It is nil if the environment does not exist.
	Config  *Config
	Unknown []Unknown
	// Fault is the first error among the values that are known, or nil.
	Fault error
}

// Unknown is a value that cannot be expanded.
type Unknown struct {
	Key []string // such as images, shop/api, args, VERSION
	Err *Error   // says which variable is missing
}

// Require returns the error of the first unknown value below any of these top-level keys.
func (p Partial) Require(keys ...string) error {
	for _, u := range p.Unknown {
		if slices.Contains(keys, u.Key[0]) {
			return u.Err
		}
	}
	return nil
}

// SecretFile is a file that deploy.yaml reads a secret from.
type SecretFile struct {
	Path string
	Use  string // such as "the Secret db"
}

// SecretFiles lists the files of `secrets:`, build secrets and private keys.
func (c *Config) SecretFiles() (files []SecretFile) {
	for name, secret := range sorted(c.Secrets) {
		for _, path := range secret.Files() {
			files = append(files, SecretFile{path, "the Secret " + name})
		}
	}
	for _, image := range sorted(c.Images) {
		for id, secret := range sorted(image.Secrets) {
			files = append(files, SecretFile{secret.File, "the build secret " + printable(id)})
		}
		for _, agent := range image.SSH {
			id, paths, _ := strings.Cut(agent, "=")
			for path := range strings.SplitSeq(paths, ",") {
				files = append(files, SecretFile{path, "the ssh mount " + printable(id)})
			}
		}
	}
	files = append(files, SecretFile{c.BuilderTLS.Key, "builderTLS"})
	return slices.DeleteFunc(files, func(f SecretFile) bool { return f.Path == "" })
}
