package scaffold

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// files are the paths that search has found, each list in alphabetical order.
type files struct {
	dockerfiles, kustomizations, yaml, dotenv, tooling []string
	charts, folders, bake                              []string
	// encrypted are the files that SOPS has encrypted. They may also be under yaml or dotenv.
	encrypted []string
}

var (
	dockerfileName = regexp.MustCompile(`^(?:(.+)[._-])?(?i:dockerfile|containerfile)([._-].+|[A-Z].*)?$`)
	dotenvName     = regexp.MustCompile(`^\.env([._-].+)?$|\.env$`)
	secretsName    = regexp.MustCompile(`(?i)(^|[._-])(enc|encrypted|sops|secrets?)([._-]|$)`)
	notDockerfiles = []string{".dockerignore", ".md", ".txt", ".go", ".py", ".js", ".ts", ".rs", ".sh", ".json", ".yaml",
		".yml", ".bak", ".orig", ".swp", ".tmpl", ".j2"}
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
			found.folders = append(found.folders, path)
			if exists(filepath.Join(path, "Chart.yaml")) {
				found.charts = append(found.charts, path)
			}
		case tooling.Reads(path):
			found.tooling = append(found.tooling, path)
		case strings.Contains(strings.TrimPrefix(path, root), "/.git"): // in .github and its like, only workflows count
		case strings.HasPrefix(name, "docker-bake"):
			found.bake = append(found.bake, path)
		case isKustomizationFile(name):
			found.kustomizations = append(found.kustomizations, path)
		case dockerfileName.MatchString(name) && !slices.Contains(notDockerfiles, filepath.Ext(name)):
			found.dockerfiles = append(found.dockerfiles, path)
		case isYAML(name):
			found.yaml = append(found.yaml, path)
		case dotenvName.MatchString(name):
			found.dotenv = append(found.dotenv, path)
		case secretsName.MatchString(name):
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

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// repositoryRoot returns the top of the git repository that holds dir, or dir itself if there is none.
func repositoryRoot(dir string) string {
	for top := dir; top != filepath.Dir(top); top = filepath.Dir(top) {
		if exists(filepath.Join(top, ".git")) {
			return top
		}
	}
	return dir
}
