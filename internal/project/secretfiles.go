package project

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// SecretFile is a file that deploy.yaml reads a secret from.
type SecretFile struct {
	Path string // with links resolved
	Use  string // such as "the Secret db"
	// InCommand says that the file is only an argument of a key's command, so it may hold no secret.
	InCommand bool
}

// SecretFiles lists the files that deploy.yaml reads secrets from in any environment, each once.
// An encrypted file is no secret, and is not among them.
func (t *Tree) SecretFiles() (files []SecretFile) {
	configs := []*config.Config{t.Project.Config}
	for _, other := range t.otherConfigs() {
		configs = append(configs, other.Config)
	}
	// A variable may name another file today, and the default file still holds secrets.
	unset := func(string) (string, bool) { return "", false }
	for _, name := range append(t.Project.File.Environments(), "") {
		configs = append(configs, t.Project.File.ResolvePartly(name, unset).Config)
	}
	for _, c := range configs {
		for _, file := range c.SecretFiles() {
			files = append(files, SecretFile{Path: realpath.Resolve(file.Path), Use: file.Use})
		}
	}
	for _, c := range configs {
		files = append(files, commandArguments(c)...)
	}
	slices.SortStableFunc(files, func(a, b SecretFile) int { return cmp.Compare(a.Path, b.Path) })
	files = slices.CompactFunc(files, func(a, b SecretFile) bool { return a.Path == b.Path })
	return slices.DeleteFunc(files, func(file SecretFile) bool { return sops.IsEncrypted(file.Path) })
}

// commandArguments lists the data files that the keys' commands name, as in `cat token.txt`.
func commandArguments(c *config.Config) (files []SecretFile) {
	isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\n\"'`<>|;&()=", r) }
	for _, name := range slices.Sorted(maps.Keys(c.Secrets)) {
		for _, key := range c.Secrets[name].Keys {
			for _, path := range strings.FieldsFunc(key.Command, isSeparator) {
				if !filepath.IsAbs(path) {
					path = filepath.Join(c.Dir, path)
				}
				if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 == 0 {
					files = append(files, SecretFile{Path: realpath.Resolve(path), Use: "the Secret " + name, InCommand: true})
				}
			}
		}
	}
	return files
}

// HoldsMaskedValue reports whether masked would hide a part of a file.
func HoldsMaskedValue(path string, masked func(string) string) bool {
	found, _ := searchFile(path, func(text string) bool { return masked(text) != text }) // a build reports that
	return found
}
