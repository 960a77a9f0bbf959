package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// ErrNotFound means that there is no deploy.yaml.
var ErrNotFound = errors.New("no deploy.yaml")

// Find looks for deploy.yaml or deploy.yml in dir and the folders above it, up to the repository's root.
func Find(dir string) (string, error) {
	start, err := realpath.Of(dir)
	if err != nil {
		return "", err
	}
	manifest := ""
	for dir = start; ; dir = filepath.Dir(dir) {
		for _, name := range []string{"deploy.yaml", "deploy.yml"} {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err != nil || info.IsDir() {
				continue
			}
			if !isManifest(path) {
				return path, nil
			}
			manifest = fmt.Sprintf(" (%s is a Kubernetes manifest)", DisplayPath(path))
		}
		if isRoot(dir) {
			return "", fmt.Errorf("%w in %s or above it%s\n  `shipit init` writes one, and --file names one elsewhere", ErrNotFound, printable(start), manifest)
		}
	}
}

func isRoot(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil || dir == filepath.Dir(dir)
}

// isManifest recognises a Kubernetes manifest named deploy.yaml, which must not hide shipit's file in a folder above.
func isManifest(path string) bool {
	text, err := textfile.Read(path, maxFileSize)
	return err == nil && strings.Contains("\n"+text, "\napiVersion:") && strings.Contains("\n"+text, "\nkind:")
}

// File is a deploy.yaml whose structure is valid.
type File struct {
	path string
	root *value
}

// Load reads a deploy.yaml and checks the structure of all of it. It expands nothing.
func Load(path string) (*File, error) {
	path, err := realpath.OfFolder(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, FileError(path, err)
	}
	return load(path, text)
}

// Parse is Load for other content of the file at path, such as its committed version.
func Parse(path string, content []byte) (*File, error) {
	text, err := textfile.Decode(content)
	if err != nil {
		return nil, FileError(path, err)
	}
	return load(path, text)
}

func load(path, text string) (*File, error) {
	root, err := parse(text)
	if err != nil {
		return nil, err.in(path)
	}
	if root.get("apiVersion") != nil && root.get("kind") != nil {
		return nil, faultf(root.line, "this is a Kubernetes manifest, not shipit's deploy.yaml\n  name shipit's file with --file").in(path)
	}
	if err := check(root, reflect.TypeFor[fileSpec](), ""); err != nil {
		return nil, err.in(path)
	}
	if environments := root.get("environments"); environments != nil {
		for _, e := range environments.entries {
			if err := checkLabel("environment", e.key, e.line); err != nil {
				return nil, err.in(path)
			}
		}
	}
	file := &File{path: path, root: root}
	if name := file.DefaultEnvironment(); name != "" {
		if _, err := file.environment(name); err != nil {
			err.Line, err.Msg = root.get("defaultEnvironment").line, "defaultEnvironment: "+err.Msg
			return nil, err.in(path)
		}
	}
	return file, nil
}

// FileError turns a failure to read deploy.yaml, or a file that it names, into an *Error.
func FileError(path string, err error) error {
	if fault, ok := errors.AsType[*textfile.Error](err); ok {
		return &Error{File: path, Line: fault.Line, Msg: fault.Msg}
	}
	if fault, ok := errors.AsType[*fs.PathError](err); ok {
		err = fault.Err
	}
	return &Error{File: path, Msg: err.Error()}
}

// Environments returns the names of the file's environments, sorted.
func (f *File) Environments() []string { return f.root.get("environments").keys() }

// DefaultEnvironment is the environment of a command that names none, or "".
func (f *File) DefaultEnvironment() string {
	if name := f.root.get("defaultEnvironment"); name != nil && name.kind != null {
		return name.text
	}
	return ""
}

// Tasks returns the names of an environment's tasks, sorted.
func (f *File) Tasks(env string) []string {
	root, err := f.environment(cmp.Or(env, f.DefaultEnvironment()))
	if err != nil {
		return nil
	}
	return root.get("tasks").keys()
}

func (f *File) environment(name string) (*value, *Error) {
	if name == "" {
		return f.root, nil
	}
	overrides := f.root.get("environments").get(name)
	switch names := f.Environments(); {
	case len(names) == 0:
		return nil, faultf(0, "there is no environment %q\n  the file defines none under environments", name)
	case overrides == nil:
		return nil, faultf(0, "there is no environment %q%s\n  the file has %s", name, caseNote(name, names), strings.Join(names, ", "))
	case overrides.kind == null:
		return f.root, nil
	}
	return merged(f.root, overrides), nil
}

// DisplayPath shortens a path below the current folder.
func DisplayPath(path string) string {
	if cwd, err := realpath.Of("."); err == nil {
		if rel, err := filepath.Rel(cwd, path); err == nil && filepath.IsLocal(rel) {
			path = rel
		}
	}
	return printable(path)
}
