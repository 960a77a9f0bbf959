package config

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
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

	// The expanded text before the first part that is unknown, and after the last.
	prefix, suffix string
}

// ResolvePartly is Resolve for callers that need only some of the values.
func (f *File) ResolvePartly(env string, lookup func(name string) (string, bool)) Partial {
	c, unknown, fault := f.resolve(env, lookup)
	partial := Partial{Config: c, Unknown: unknown}
	if fault != nil {
		partial.Fault = fault
	}
	return partial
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

// UnknownFile is a SecretFile whose path needs a variable that is not set.
type UnknownFile struct {
	Err    *Error
	Dotenv bool

	prefix, suffix string // of the absolute path
}

// UnknownSecretFiles lists the secret files that Config.SecretFiles leaves out because their paths are unknown.
func (p Partial) UnknownSecretFiles() (files []UnknownFile) {
	for _, u := range p.Unknown {
		section, last := u.Key[0], u.Key[len(u.Key)-1]
		file := UnknownFile{Err: u.Err, Dotenv: section == "secrets" && len(u.Key) == 3}
		switch {
		case section == "secrets" && last == "envFile",
			section == "secrets" && len(u.Key) == 5 && last == "file",
			section == "images" && len(u.Key) == 5 && u.Key[2] == "secrets" && last == "file",
			section == "builderTLS" && last == "key":
			file.prefix, file.suffix = pathBounds(p.Config.Dir, u.prefix, u.suffix)
		case section == "images" && len(u.Key) == 3 && last == "ssh":
			if _, path, hasPath := strings.Cut(u.prefix, "="); hasPath && !strings.Contains(path+u.suffix, ",") {
				file.prefix, file.suffix = pathBounds(p.Config.Dir, path, u.suffix)
			}
		default:
			continue
		}
		files = append(files, file)
	}
	return files
}

// pathBounds turns the known prefix and suffix of a path in deploy.yaml into those of the absolute path.
func pathBounds(dir, prefix, suffix string) (string, string) {
	suffix = suffix[strings.LastIndexByte(suffix, '/')+1:] // a folder in it may be a link
	if prefix == "" || prefix[0] == '~' {
		return "", suffix
	}
	folder, name := filepath.Split(prefix)
	if !filepath.IsAbs(folder) {
		folder = filepath.Join(dir, folder)
	}
	return strings.TrimSuffix(realpath.Resolve(folder), "/") + "/" + name, suffix
}

// Matches reports whether an absolute path could be the file's.
func (f UnknownFile) Matches(path string) bool {
	return strings.HasPrefix(path, f.prefix) && strings.HasSuffix(path, f.suffix)
}
