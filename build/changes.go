package build

import (
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
)

// Changed lists the paths that were added, removed or changed since an earlier call of [Store.Inputs]:
// absolute, sorted, and with no link in their folders. A new commit or tag shows as the .git that
// has it. The list is empty if the hashes differ only by an argument, a platform or a base.
func (i *Inputs) Changed(before *Inputs) []string {
	return differences(i.entries(), before.entries(), func(a, b inputs.Entry) bool { return a.Mode != b.Mode || a.Sum != b.Sum })
}

// Written is like [Inputs.Changed], and also lists files that were rewritten with the same content.
func (i *Inputs) Written(before *Inputs) []string {
	return differences(i.entries(), before.entries(), func(a, b inputs.Entry) bool {
		return a.Mode != b.Mode || a.Sum != b.Sum || a.Stamp != b.Stamp
	})
}

// Has reports whether a file exists among the files that the build takes from its contexts.
func (i *Inputs) Has(absPath string) bool {
	_, ok := i.File(absPath)
	return ok
}

// Files lists the absolute paths of the files and links that the build reads, including the
// Dockerfile and the ignore files. Their folders are not symbolic links.
func (i *Inputs) Files() (paths []string) {
	for _, file := range i.files {
		if real, err := filepath.EvalSymlinks(file); err == nil {
			paths = append(paths, real)
		}
	}
	for _, t := range i.trees {
		for _, e := range t.Entries {
			if e.Mode&unix.S_IFMT != unix.S_IFDIR {
				paths = append(paths, filepath.Join(t.realRoot, e.Path))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// entries returns the hashed files, by absolute path.
func (i *Inputs) entries() map[string]inputs.Entry {
	entries := map[string]inputs.Entry{}
	summary := func(path string, sum digest.Digest) {
		entry := inputs.Entry{}
		copy(entry.Sum[:], sum.Encoded())
		entries[path] = entry
	}
	if i.dockerfile != "" { // listed inputs have none
		summary(i.dockerfile, i.dockerfileSum)
	}
	for _, t := range i.trees {
		for _, e := range t.Entries {
			entries[filepath.Join(t.realRoot, e.Path)] = e
		}
	}
	for _, r := range i.repositories {
		summary(r.absolute, digest.NewDigestFromEncoded(digest.SHA256, r.checkout.Sum()))
	}
	return entries
}

func differences(now, before map[string]inputs.Entry, differ func(a, b inputs.Entry) bool) (paths []string) {
	for path, entry := range now {
		if earlier, ok := before[path]; !ok || differ(entry, earlier) {
			paths = append(paths, path)
		}
	}
	for path := range before {
		if _, ok := now[path]; !ok {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// folderModes is a hash that changes when a folder's mode or extended attributes do.
//
// BuildKit updates its copy of such a folder, and keeps the old checksum, so COPY comes from the
// cache with the old mode. A new hash makes it start a new copy. Folders with the most common mode
// are not listed, so that adding or removing one does not send the whole context again.
func (i *Inputs) folderModes() digest.Digest {
	modes, count := map[string]string{}, map[string]int{}
	for _, t := range i.trees {
		for path, mode := range t.FolderModes {
			modes[t.context+"\x00"+path] = mode
		}
	}
	for _, mode := range modes {
		count[mode]++
	}
	usual := ""
	for _, mode := range sortedKeys(count) {
		if count[mode] > count[usual] {
			usual = mode
		}
	}
	listing := []byte(usual)
	for _, path := range sortedKeys(modes) {
		if modes[path] != usual {
			listing = append(listing, "\x00"+path+"\x00"+modes[path]...)
		}
	}
	return digest.FromBytes(listing)
}
