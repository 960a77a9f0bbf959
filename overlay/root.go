package overlay

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// root is where a render starts.
type root struct {
	dir       string
	file      string // the kustomization, or "" when there are only manifests
	content   []byte
	manifests []string
}

func isKustomizationName(path string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
}

// parseKustomization returns nil for an invalid one, which kustomize then explains.
func parseKustomization(content []byte) *types.Kustomization {
	var k types.Kustomization
	if k.Unmarshal(content) != nil {
		return nil
	}
	return &k
}

func findRoot(path string) (root, error) {
	path, err := realpath.OfFolder(path)
	if err != nil {
		return root{}, err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return root{}, fmt.Errorf("reading the overlay %s: %w\n  name a kustomization, or a folder of manifests", path, fs.ErrNotExist)
	case err != nil:
		return root{}, fmt.Errorf("reading the overlay: %w", err)
	case info.IsDir():
		return folderRoot(realpath.Resolve(path))
	case filepath.Base(path) == "Chart.yaml" || filepath.Ext(path) == ".tgz":
		return root{}, chartError(strings.TrimSuffix(path, "/Chart.yaml"))
	case isKustomizationName(path):
		return root{dir: filepath.Dir(path), file: realpath.Resolve(path)}, nil
	}
	return root{dir: filepath.Dir(path), manifests: []string{path}}, nil
}

func chartError(path string) error {
	return fmt.Errorf("the overlay %s is a Helm chart\n  list it under `charts` in deploy.yaml instead, as in charts: {NAME: {chart: PATH}}", path)
}

// folderRoot takes the files that `kubectl apply -f` would: those of the folder itself.
func folderRoot(dir string) (root, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return root{}, fmt.Errorf("reading the overlay: %w", err)
	}
	if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return isKustomizationName(e.Name()) }); i >= 0 {
		return root{dir: dir, file: realpath.Resolve(filepath.Join(dir, entries[i].Name()))}, nil
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "Chart.yaml" }) {
		return root{}, chartError(dir)
	}
	if _, err := os.Stat(filepath.Join(dir, "..", "Chart.yaml")); err == nil && filepath.Base(dir) == "templates" {
		return root{}, chartError(filepath.Dir(dir))
	}
	r := root{dir: dir}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if isKustomizationName(strings.ToLower(entry.Name())) {
			return root{}, fmt.Errorf("reading the overlay %s: the name has the wrong letter case\n  rename it to kustomization.yaml", path)
		}
		if !entry.IsDir() && isManifest(path) {
			r.manifests = append(r.manifests, path)
		}
	}
	if len(r.manifests) == 0 {
		return root{}, fmt.Errorf("the overlay %s has no kustomization.yaml and no manifests\n  subfolders are not read: name one of them, or list their files in a kustomization.yaml", dir)
	}
	return r, nil
}

var typeField = regexp.MustCompile(`(?m)(^|[{,\r])\s*["']?(apiVersion|kind)["']?\s*:`)

// isManifest is false for the other YAML and JSON that a project's folder holds. It is true for a
// damaged manifest, which must be reported: if it were skipped, its objects would be pruned.
func isManifest(path string) bool {
	if strings.HasPrefix(filepath.Base(path), ".") || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) {
		return false
	}
	content, err := textfile.ReadBytes(path, textfile.MaxSize)
	if err != nil {
		return true
	}
	text, err := textfile.Decode(content)
	return err != nil || strings.ContainsRune(text, 0) || typeField.MatchString(text)
}
