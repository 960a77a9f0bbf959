// Package realpath gives each file one name, so that paths from deploy.yaml, git and kustomize can be compared.
package realpath

import (
	"os"
	"path/filepath"
	"strings"
)

// Of makes a path absolute and resolves the symbolic links in as much of it as exists.
func Of(path string) (string, error) {
	if !filepath.IsAbs(path) {
		cwd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		// $PWD may lead through a link, and .. must leave the real folder.
		path = filepath.Join(Resolve(cwd), path)
	}
	return Resolve(path), nil
}

// OfFolder is Of for all but the last element, which may stay a link.
func OfFolder(path string) (string, error) {
	dir, err := Of(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}

// Resolve is Of for an absolute path.
func Resolve(path string) string {
	path = filepath.Clean(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(Resolve(parent), filepath.Base(path))
	}
	return path
}

// Within reports whether path is dir or lies below it. Both are clean and absolute.
func Within(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
