package filesync

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/importer"
)

// location is where a path leads in a running container. The image cannot say, since programs make links too.
type location struct {
	// entry has the links in the path's folders resolved, and target also the link that the path itself may be.
	entry, target string
	exists        bool
}

// unsafeWrite is the reason why a write is left to a deploy.
type unsafeWrite struct{ error }

// checkWrites refuses a write that would change a volume, or replace or delete a link into one.
// A path with no location is inside a folder that does not exist yet.
func checkWrites(writes []write, found map[string]location, mounts []string) error {
	for _, w := range writes {
		at, located := found[w.path]
		if !located {
			continue
		}
		for _, resolved := range []string{at.entry, at.target} {
			if mount := mountOf(resolved, mounts); mount != "" {
				return unsafeWrite{fmt.Errorf("%s leads into the volume at %s", w.path, mount)}
			}
		}
		switch {
		case w.deleted && hasMountBelow(at.target, mounts):
			return unsafeWrite{fmt.Errorf("%s has a volume in it", w.path)}
		case !w.deleted && w.Mode.IsDir() && at.exists && at.target != w.path: // the folder would replace the link
			return unsafeWrite{fmt.Errorf("%s leads through a link to %s", w.path, at.target)}
		}
	}
	return nil
}

// resolveMounts returns a container's mount points as the kernel has them. A mountPath may have links in it.
func resolveMounts(ctx context.Context, container *importer.Container) (mounts []string, err error) {
	resolved, err := container.Resolve(ctx, container.Mounts)
	for _, mount := range resolved {
		mounts = append(mounts, mount.Path)
	}
	return mounts, err
}

// locateDirectly asks containerd. Each path costs a request, so it does not ask for those inside a new folder.
func locateDirectly(ctx context.Context, container *importer.Container, writes []write) (map[string]location, error) {
	written := map[string]bool{}
	for _, w := range writes {
		written[w.path] = true
	}
	var next []string
	children := map[string][]string{}
	for name := range written {
		if parent := path.Dir(name); written[parent] && parent != name {
			children[parent] = append(children[parent], name)
		} else {
			next = append(next, name)
		}
	}
	found := map[string]location{}
	for len(next) > 0 {
		asked := next
		resolved, err := container.Resolve(ctx, asked)
		if err != nil {
			return nil, err
		}
		next = nil
		for i, name := range asked {
			// containerd does not see the links inside a volume, so a path that enters one also ends there.
			found[name] = location{resolved[i].Path, resolved[i].Path, resolved[i].Exists}
			if resolved[i].Exists {
				next = append(next, children[name]...)
			}
		}
	}
	return found, nil
}

// locateScript prints the three fields of a location for each path on its input, and then the mount points.
// Only a link that is the last existing part of a path needs a program besides the shell.
const locateScript = `while IFS= read -r name; do
  rest=
  until [ -e "$name" ] || [ -L "$name" ] || [ -z "$name" ]; do rest=/${name##*/}$rest; name=${name%/*}; done
  cd -P "${name%/*}/"
  entry=${PWD%/}/${name##*/}; target=$entry
  if [ -L "$entry" ]; then target=$(readlink -f "$entry"); fi
  if [ -n "$rest" ]; then entry=$target; fi
  printf '%s\n' "$entry$rest" "$target$rest" "$rest"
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
	if len(lines) <= 3*len(writes) || !slices.Contains(lines[3*len(writes):], "/") {
		return nil, nil, errors.New("following links in the container: its sh gave an incomplete answer")
	}
	found = map[string]location{}
	for i, w := range writes {
		found[w.path] = location{path.Clean(lines[3*i]), path.Clean(lines[3*i+1]), lines[3*i+2] == ""}
	}
	for _, line := range lines[3*len(writes):] {
		mounts = append(mounts, mountEscapes.Replace(line))
	}
	return found, mounts, nil
}
