package overlay

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// A cached base is a folder with the repository's files in "repo", and in "path" where the base is among them.

var pinnedRef = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$|\d+\.\d+\.\d+`)

func (r *render) bases() cachedir.Dir { return cachedir.At(r.opts.CacheDir).Sub("bases", "v1") }

// baseName is the name in the cache of a remote base, or "" if its ref may move.
func (r *render) baseName(resource string) string {
	_, query, _ := strings.Cut(resource, "?")
	values, _ := url.ParseQuery(query) // kustomize also ignores the parts that do not parse
	if r.opts.CacheDir == "" || !pinnedRef.MatchString(values.Get("ref")+values.Get("version")) {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(resource)))
}

// cachedBase returns the folder of a remote base that has been fetched before.
func (r *render) cachedBase(resource string) (string, bool) {
	name := r.baseName(resource)
	if name == "" || r.files.namesOrigins {
		return "", false
	}
	path, err := os.ReadFile(r.bases().Path(name, "path"))
	if err != nil {
		return "", false
	}
	repo := realpath.Resolve(r.bases().Path(name, "repo"))
	r.files.temporary = append(r.files.temporary, repo)
	return filepath.Join(repo, string(path)), true
}

// stageClone copies a clone that kustomize is done with. It enters the cache only if the render
// succeeds, since kustomize checks that a clone reads nothing outside itself.
func (r *render) stageClone(clone string) {
	for item, dir := range r.files.remotes {
		name := r.baseName(item.url)
		if name == "" || !realpath.Within(clone, dir) {
			continue
		}
		if fetched, err := os.ReadFile(filepath.Join(clone, ".git", "FETCH_HEAD")); err != nil || strings.Contains(string(fetched), "\tbranch '") {
			return
		}
		_ = r.bases().Make() // MkdirTemp reports a failure
		staged, err := os.MkdirTemp(r.bases().Path(), ".")
		if err != nil {
			return // without the cache, the next render clones again
		}
		r.cleanups = append(r.cleanups, func() { _ = os.RemoveAll(staged) })
		if errors.Join(
			os.RemoveAll(filepath.Join(clone, ".git")),
			os.CopyFS(filepath.Join(staged, "repo"), os.DirFS(clone)),
			os.WriteFile(filepath.Join(staged, "path"), []byte(strings.TrimPrefix(dir, clone)), 0o600),
			r.bases().ChownTree(staged),
		) == nil {
			r.staged[staged] = r.bases().Path(name)
		}
	}
}

func (r *render) keepClones() {
	for staged, final := range r.staged {
		_ = os.Rename(staged, final) // fails if another process was first
	}
}

// checkAllowed stands in for kustomize's own rule, that a file is in or below its kustomization's folder.
func (r *render) checkAllowed(path string) error {
	if r.root.file == "" || r.opts.Top != "" && realpath.Within(r.opts.Top, path) {
		return nil
	}
	for _, dir := range r.files.kustomizations {
		if realpath.Within(realpath.Resolve(dir), path) {
			return nil
		}
	}
	return fmt.Errorf("%s is outside the repository, and outside the kustomization's folder", path)
}
