package overlay

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestFilesBeyondTheLimitsAreRefused(t *testing.T) {
	bomb := "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\na0: &a0 [x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for says, create := range map[string]func(path string) error{
		"named pipe":   func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"YAML aliases": func(path string) error { return os.WriteFile(path, []byte(bomb), 0o600) },
		"limit of 32 MiB": func(path string) error {
			if err := os.WriteFile(path, nil, 0o600); err != nil {
				return err
			}
			return os.Truncate(path, 4<<30)
		},
	} {
		// The file is a plain manifest, the kustomization itself, a resource, a patch and a generator's input.
		for _, c := range []struct{ name, kustomization string }{
			{"a.yaml", ""}, {"kustomization.yaml", ""}, {"a.yaml", "resources: [a.yaml]"}, {"a.yaml", "patches: [{path: a.yaml}]"},
			{"a.yaml", "configMapGenerator: [{name: a, files: [a.yaml]}]"},
		} {
			dir := t.TempDir()
			err := create(filepath.Join(dir, c.name))
			if err == nil && c.kustomization != "" {
				err = os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(c.kustomization), 0o600)
			}
			if err != nil {
				t.Fatal(err)
			}
			StatedNamespace(dir) // it reads the kustomization too, and must not hang
			if _, err := Load(t.Context(), dir, nil); err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), c.name) {
				t.Errorf("%+v: want %q, got %v", c, says, err)
			}
		}
	}
}

// A manifest that was skipped would have its objects pruned.
func TestAManifestInAnUnusualEncodingIsReadOrRefused(t *testing.T) {
	const manifest = "# the page\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: page}\n"
	for name, text := range map[string]string{
		"UTF-16 with no mark": strings.Join(strings.Split(manifest, ""), "\x00") + "\x00",
		"carriage returns":    strings.ReplaceAll(manifest, "\n", "\r"),
	} {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "a.yaml"), []byte(strings.ReplaceAll(manifest, "page", "other")), 0o600))
		check(t, os.WriteFile(filepath.Join(dir, "b.yaml"), []byte(text), 0o600))
		if o, err := Load(t.Context(), dir, nil); err == nil && len(o.objects) != 2 {
			t.Errorf("%s: the manifest was skipped", name)
		}
	}
}
