package filesync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/importer"
)

const (
	// manyFiles is the number of files in one folder from which they are checked together.
	manyFiles = 8
	// namesInATour bounds the length of the path with which that is done.
	namesInATour = 200
)

// kernelMounts are in every container, and hold no data.
var kernelMounts = []string{"/dev", "/proc", "/sys"}

// location is where a path leads in a running container. The image cannot say, since programs make links too.
type location struct {
	// entry has the links in the path's folders resolved, and target also the link that the path itself may be.
	entry, target string
}

// unsafeWrite is the reason why a write is left to a deploy.
type unsafeWrite struct{ error }

// checkWrites refuses a write that would change a volume, or replace or delete a link into one.
func checkWrites(writes []write, found map[string]location, mounts []string) error {
	for _, w := range writes {
		at := found[w.path]
		for _, resolved := range []string{at.entry, at.target} {
			if mount := mountOf(resolved, mounts); mount != "" {
				return unsafeWrite{fmt.Errorf("%s leads into the volume at %s", w.path, mount)}
			}
		}
		switch {
		case w.deleted && hasMountBelow(at.target, mounts):
			return unsafeWrite{fmt.Errorf("%s has a volume in it", w.path)}
		case !w.deleted && w.Mode&fs.ModeSymlink == 0 && at.target != at.entry:
			return unsafeWrite{fmt.Errorf("%s is a link to %s in the container", w.path, at.target)}
		}
	}
	return nil
}

// resolveMounts returns a container's mount points as the kernel has them. A mountPath may have links in it.
func resolveMounts(ctx context.Context, container *importer.Container) (mounts []string, err error) {
	found, err := locate(ctx, container.Resolve, container.Mounts)
	for _, mount := range container.Mounts {
		mounts = append(mounts, found[mount].target)
	}
	return mounts, err
}

// resolver is importer.Container's Resolve.
type resolver func(ctx context.Context, paths []string) ([]string, error)

// locate resolves paths. containerd takes a relative link from the wrong folder if a chain of links leads to it, so a
// path with a link in it is resolved again from its folder's real path. containerd does not see the links inside a
// volume, so a path that enters a volume also ends there.
func locate(ctx context.Context, resolve resolver, paths []string) (map[string]location, error) {
	resolved, err := resolve(ctx, paths)
	if err != nil {
		return nil, err
	}
	found, folders := map[string]location{}, map[string]location{}
	var linked, entries []string
	for i, name := range paths {
		if clean := path.Join("/", name); resolved[i] == clean {
			found[name] = location{clean, clean}
		} else {
			linked, folders[path.Dir(clean)] = append(linked, name), location{}
		}
	}
	if len(linked) == 0 {
		return found, nil
	}
	if folders, err = locate(ctx, resolve, slices.Collect(maps.Keys(folders))); err != nil {
		return nil, err
	}
	for _, name := range linked {
		entries = append(entries, path.Join(folders[path.Dir(path.Join("/", name))].target, path.Base(name)))
	}
	resolved, err = resolve(ctx, entries)
	for i, target := range resolved {
		found[linked[i]] = location{entries[i], target}
	}
	return found, err
}

// locateDirectly asks containerd. Each path costs a request, so it first tries to settle whole folders.
func locateDirectly(ctx context.Context, resolve resolver, writes []write, mounts []string) (map[string]location, error) {
	files := map[string][]string{} // their names, by folder
	for _, w := range writes {
		if !w.Mode.IsDir() {
			files[path.Dir(w.path)] = append(files[path.Dir(w.path)], path.Base(w.path))
		}
	}
	found := map[string]location{}
	for folder, names := range files {
		if len(names) < manyFiles {
			continue
		}
		resolved, plain, err := resolveFolder(ctx, resolve, folder, names, mounts)
		if err != nil {
			return nil, err
		}
		for i := 0; plain && i < len(names); i++ {
			at := path.Join(resolved, names[i])
			found[path.Join(folder, names[i])] = location{entry: at, target: at}
		}
	}
	var rest []string
	for _, w := range writes {
		if _, known := found[w.path]; !known {
			rest = append(rest, w.path)
		}
	}
	located, err := locate(ctx, resolve, rest)
	maps.Copy(found, located)
	return found, err
}

// resolveFolder resolves a folder, and reports whether none of the names in it is a link that may lead into a
// volume. It resolves a path such as folder/a/./../b/./.., which ends in the folder unless a link leads out of it.
func resolveFolder(ctx context.Context, resolve resolver, folder string, names, mounts []string) (string, bool, error) {
	found, err := locate(ctx, resolve, []string{folder})
	if err != nil {
		return "", false, err
	}
	folder = found[folder].target
	// A link to a volume in the folder stays in it. So does, as containerd sees it, a chain of links to one beside it.
	if slices.ContainsFunc(mounts, func(mount string) bool {
		return path.Dir(mount) == folder || path.Dir(mount) == path.Dir(folder) && !slices.Contains(kernelMounts, mount)
	}) {
		return folder, false, nil
	}
	var tours []string
	for some := range slices.Chunk(names, namesInATour) {
		tours = append(tours, folder+"/"+strings.Join(some, "/./../")+"/./..")
	}
	resolved, err := resolve(ctx, tours)
	return folder, !slices.ContainsFunc(resolved, func(end string) bool { return end != folder }), err
}

// locateScript prints the two fields of a location for each path on its input, and then the mount points.
// Only a link that is the last existing part of a path needs a program besides the shell.
const locateScript = `while IFS= read -r name; do
  rest=
  until [ -e "$name" ] || [ -L "$name" ] || [ -z "$name" ]; do rest=/${name##*/}$rest; name=${name%/*}; done
  cd -P "${name%/*}/"
  entry=${PWD%/}/${name##*/}; target=$entry
  if [ -L "$entry" ]; then target=$(readlink -f "$entry"); fi
  if [ -n "$rest" ]; then entry=$target; fi
  printf '%s\n' "$entry$rest" "$target$rest"
done
while read -r _ mount _; do printf '%s\n' "$mount"; done </proc/self/mounts`

// mountEscapes undoes the escapes of /proc/self/mounts.
var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// locateWithShell asks the container's sh, which the function shell runs.
func locateWithShell(shell func(script string, input []byte) (string, error), writes []write) (
	found map[string]location, mounts []string, err error,
) {
	var input []byte
	for _, w := range writes {
		if strings.Contains(w.path, "\n") {
			return nil, nil, unsafeWrite{fmt.Errorf("%q has a line break in its name", w.path)}
		}
		input = append(input, w.path+"\n"...)
	}
	output, err := shell(locateScript, input)
	if err != nil {
		return nil, nil, fmt.Errorf("following links in the container: %w", err)
	}
	lines := strings.Split(strings.TrimSuffix(output, "\n"), "\n")
	if len(lines) <= 2*len(writes) || !slices.Contains(lines[2*len(writes):], "/") {
		return nil, nil, errors.New("following links in the container: its sh gave an incomplete answer")
	}
	found = map[string]location{}
	for i, w := range writes {
		found[w.path] = location{path.Clean(lines[2*i]), path.Clean(lines[2*i+1])}
	}
	for _, line := range lines[2*len(writes):] {
		mounts = append(mounts, mountEscapes.Replace(line))
	}
	return found, mounts, nil
}
