package overlay

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

var disk = filesys.MakeFsOnDisk()

// fileCache remembers all that kustomize asked of the disk. A later render thus sees the same
// bytes, and needs no second clone of a remote base. Only the running render uses it.
type fileCache struct {
	content        map[string][]byte
	encrypted      map[string]encryptedFile
	locations      map[string]location
	kustomizations map[string]string // the folder that each kustomization file was found in
	remotes        map[remote]string // the folder that each remote base was cloned to
	namesOrigins   bool              // annotations name the URLs of bases, so no cache can replace a clone
	downloads      map[string][]byte // values files, by URL
	temporary      []string          // the folders of remote bases, whose files are not local
	chartFiles     []string          // the files that Options.Helm has read
}

// location is a path with its symbolic links resolved. file is empty for a folder.
type location struct {
	dir  filesys.ConfirmedDir
	file string
	err  error
}

func (l location) path() string { return l.dir.Join(l.file) }

// remote is one item of a kustomization's resources.
type remote struct {
	kustomization string
	index         int
	url           string
}

func newFileCache() *fileCache {
	return &fileCache{
		content:        map[string][]byte{},
		encrypted:      map[string]encryptedFile{},
		locations:      map[string]location{},
		kustomizations: map[string]string{},
		downloads:      map[string][]byte{},
		remotes:        map[remote]string{},
	}
}

func (c *fileCache) locate(path string) location {
	path = filepath.Clean(path)
	l, known := c.locations[path]
	if known {
		return l
	}
	l.dir, l.file, l.err = disk.CleanedAbs(path)
	c.locations[path] = l
	if l.err == nil {
		c.locations[l.path()] = l
		if l.file != "" && isKustomizationName(path) {
			c.kustomizations[l.path()] = filepath.Dir(path)
		}
	}
	return l
}

func (c *fileCache) read(path string) ([]byte, error) {
	if content, known := c.content[path]; known {
		return content, nil
	}
	content, err := textfile.ReadYAML(path)
	if err == nil {
		c.content[path] = content
	}
	return content, err
}

func (c *fileCache) localPaths() []string {
	paths := slices.DeleteFunc(slices.AppendSeq(slices.Clone(c.chartFiles), maps.Keys(c.content)), func(path string) bool {
		return slices.ContainsFunc(c.temporary, func(dir string) bool { return realpath.Within(dir, path) })
	})
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (c *fileCache) anyMatches(pattern *regexp.Regexp) bool {
	for _, content := range c.content {
		if pattern.Match(content) {
			return true
		}
	}
	return false
}
