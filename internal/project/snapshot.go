package project

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/project/dotenv"
	"github.com/shipit-k8s/shipit/internal/project/sops"
)

// Snapshot stores a dirty tree, without the inputs of any environment's Secrets. It returns "" for a
// clean one. Where those inputs cannot be determined, it leaves out each file that may be one, and warns.
func (t *Tree) Snapshot(ctx context.Context, state git.State, warn func(string)) (string, error) {
	if !IsDirty(state) {
		return "", nil
	}
	exclude := slices.Clone(t.Project.Own)
	for _, file := range t.SecretFiles() {
		exclude = append(exclude, file.Path)
	}
	unknown := t.unknownSecrets()
	leftOut := make([][]string, len(unknown))
	// This deploy reads these, and so it is known what they are.
	harmless := append(t.Manifests.Files(), t.Project.Config.File)
	id, err := t.Project.Repo.Snapshot(ctx, state, exclude, func(path string) bool {
		if info, err := os.Stat(path); len(unknown) == 0 || err != nil || info.IsDir() || slices.Contains(harmless, path) || sops.IsEncrypted(path) {
			return false
		}
		i := slices.IndexFunc(unknown, func(u unknownSecret) bool { return u.couldBe(path) })
		if i >= 0 {
			leftOut[i] = append(leftOut[i], path)
		}
		return i >= 0
	})
	for i, paths := range leftOut {
		if len(paths) > 0 && err == nil {
			warn(fmt.Sprintf("the snapshot leaves out %s, which may hold secrets of %s: %s", t.Project.List(paths), unknown[i].environment, unknown[i].reason))
		}
	}
	return id, err
}

// SecretFiles lists the files that any environment is known to read a secret from, each once.
// An encrypted file is no secret, and is not among them.
func (t *Tree) SecretFiles() (files []config.SecretFile) {
	all := append([]environment{{config: t.Project.Config, manifests: t.Manifests}}, t.others()...)
	for _, e := range all {
		files = append(files, e.config.SecretFiles()...)
		if e.manifests != nil {
			for _, path := range e.manifests.SecretFiles() {
				files = append(files, config.SecretFile{Path: path, Use: "a Secret in the manifests"})
			}
		}
	}
	// A variable may name another file today, and the default one still holds secrets.
	for _, name := range append(t.Project.File.Environments(), "") {
		defaults := t.Project.File.ResolvePartly(name, func(string) (string, bool) { return "", false })
		files = append(files, defaults.Config.SecretFiles()...)
	}
	slices.SortStableFunc(files, func(a, b config.SecretFile) int { return strings.Compare(a.Path, b.Path) })
	files = slices.CompactFunc(files, func(a, b config.SecretFile) bool { return a.Path == b.Path })
	return slices.DeleteFunc(files, func(file config.SecretFile) bool { return sops.IsEncrypted(file.Path) })
}

// unknownSecret stands for files with another environment's secrets whose paths are not known.
type unknownSecret struct {
	environment, reason string
	couldBe             func(path string) bool
}

func (t *Tree) unknownSecrets() (unknown []unknownSecret) {
	for _, e := range t.others() {
		name := "the environment " + e.config.Environment
		if e.config.Environment == "" {
			name = "the default environment"
		}
		for _, file := range e.unknownFiles {
			unknown = append(unknown, unknownSecret{name, firstLine(file.Err), func(path string) bool {
				return file.Matches(path) && (!file.Dotenv || dotenv.Resembles(path))
			}})
		}
		for _, release := range slices.Sorted(maps.Keys(e.config.Charts)) {
			unknown = append(unknown, unknownSecret{name, "its chart " + release + " may put them into a Secret", func(path string) bool {
				return slices.Contains(e.config.Charts[release].Values, path) || e.chartsErr != nil && isYAML(path)
			}})
		}
		if e.manifestsErr != nil {
			unknown = append(unknown, unknownSecret{name, firstLine(e.manifestsErr), func(path string) bool {
				return mayBeSecretFile(e.config, t.Project.Repo.Root(), path)
			}})
		}
	}
	return unknown
}

func isYAML(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path))
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
