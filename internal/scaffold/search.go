package scaffold

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// files are the paths that search has found, each list in alphabetical order.
type files struct {
	dockerfiles, kustomizations, yaml, dotenv, tooling []string
	charts, bake                                       []string
	// encrypted are the files that SOPS has encrypted. They may also be under yaml or dotenv.
	encrypted []string
}

var (
	dockerfileName = tooling.Pattern(`^(?:(.+)[._-])?(?i:dockerfile|containerfile)([._-].+|[A-Z].*)?$`)
	dotenvName     = tooling.Pattern(`^\.env([._-].+)?$|\.env$`)
	secretsName    = tooling.Pattern(`(?i)(^|[._-])(enc|encrypted|sops|secrets?)([._-]|$)`)
	notDockerfiles = []string{".dockerignore", ".md", ".txt", ".go", ".py", ".js", ".ts", ".rs", ".sh", ".json",
		".yaml", ".yml", ".bak", ".orig", ".swp", ".tmpl", ".j2"}
	foreignFolders = []string{"node_modules", "vendor", "third_party", "testdata", "venv", "site-packages", "target",
		"__pycache__"}
	chartFolders  = []string{"templates", "charts", "crds", "ci"}
	hiddenButOurs = []string{".docker", ".k8s", ".kubernetes", ".kustomize", ".helm", ".deploy", ".infra", ".github",
		".gitea", ".forgejo"}
)

func search(ctx context.Context, root string) (files, error) {
	var found files
	var otherSecrets []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if path == root && err != nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		switch name := entry.Name(); {
		case err != nil: // skip an unreadable folder, such as a database's volume
			return fs.SkipDir
		case entry.IsDir():
			inChart := slices.Contains(found.charts, filepath.Dir(path)) && slices.Contains(chartFolders, name)
			hidden := name[0] == '.' && !slices.Contains(hiddenButOurs, name)
			if path != root && (inChart || hidden || slices.Contains(foreignFolders, name)) {
				return fs.SkipDir
			}
			if exists(filepath.Join(path, "Chart.yaml")) {
				found.charts = append(found.charts, path)
			}
		case tooling.Reads(path):
			found.tooling = append(found.tooling, path)
		case strings.Contains(strings.TrimPrefix(path, root), "/.git"): // in .github, only workflows count
		case strings.HasPrefix(name, "docker-bake"):
			found.bake = append(found.bake, path)
		case isKustomizationFile(name):
			found.kustomizations = append(found.kustomizations, path)
		case dockerfileName().MatchString(name) && !slices.Contains(notDockerfiles, filepath.Ext(name)):
			found.dockerfiles = append(found.dockerfiles, path)
		case isYAML(name):
			found.yaml = append(found.yaml, path)
		case dotenvName().MatchString(name):
			found.dotenv = append(found.dotenv, path)
		case secretsName().MatchString(name):
			otherSecrets = append(otherSecrets, path)
		}
		return nil
	})
	found.encrypted = filter(slices.Concat(found.yaml, found.dotenv, otherSecrets), func(path string) bool {
		return encrypted(path) != nil
	})
	return found, err
}

func isKustomizationFile(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), name)
}

func isYAML(name string) bool {
	return name[0] != '.' && (strings.HasSuffix(name, ".yaml") || strings.HasSuffix(name, ".yml"))
}

// readYAML decodes as much of a file as fits T. A faulty file counts as empty, since rendering reports it.
func readYAML[T any](path string) (value T) {
	_ = yaml.Unmarshal([]byte(tooling.ReadText(path)), &value)
	return value
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
