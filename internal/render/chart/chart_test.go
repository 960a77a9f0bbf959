package chart

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestTagsGoToTheFileThatDecides(t *testing.T) {
	defaults := ValuesFile{Path: "defaults", Content: []byte("image: {registry: ghcr.io, repository: me/api, tag: ''}\nother: {repository: redis}\n")}
	for before, want := range map[string]string{
		"image:\n  tag: old # note\n":          "image:\n  tag: \"1234\" # note\n",
		"image:\r\n  tag:\r\nb: 1\r\n":         "image:\r\n  tag: \"1234\"\r\nb: 1\r\n",
		"image:\r\n    pullPolicy: Always\r\n": "image:\r\n    tag: \"1234\"\r\n    pullPolicy: Always\r\n",
		"image: {pullPolicy: Always}":          "image: {tag: \"1234\", pullPolicy: Always}",
		"image: {tag: 'a, b'}":                 "image: {tag: \"1234\"}",
		"image:\n  tag: &shared old\n":         "image:\n  tag: &shared old\n",
	} {
		places := FindTags([]ValuesFile{defaults, {Path: "home", Content: []byte(before)}}, []string{"ghcr.io/me/api"})
		after, _ := places["home"].Set([]byte(before), map[string]string{"ghcr.io/me/api": "1234"})
		if string(after) != want || len(places) != 1 || string(places["home"].Neutral(after)) != string(places["home"].Neutral([]byte(before))) {
			t.Errorf("%q gives %q in %v, want %q", before, after, places, want)
		}
	}
}

func TestPinned(t *testing.T) {
	for source, want := range map[Source]bool{
		{Remote: "db", Version: "1.2.3"}: true, {Remote: "db", Version: "v1.2.3-rc.1"}: true, {Remote: "oci://r:5000/db:1.2.3"}: true,
		{Remote: "oci://r/db@sha256:ab"}: true, {Remote: "db", Version: "1.2"}: false, {Remote: "db", Version: "^1.2.3"}: false, {Remote: "oci://r:5000/db"}: false,
	} {
		if source.pinned() != want {
			t.Errorf("%s: pinned is not %v", source, want)
		}
	}
}

func TestLocalDependencies(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"app/Chart.yaml":               "dependencies: [{name: lib, repository: 'file://../lib'}, {name: common, version: 2.x, repository: 'oci://r.invalid'}]",
		"app/Chart.lock":               "dependencies: [{name: common, version: 2.0.0, repository: 'oci://r.invalid'}]",
		"app/.helmignore":              "src/\n*.md",
		"app/src/main.go":              "",
		"app/templates/README.md":      "",
		"app/charts/common/Chart.yaml": "{name: common, version: 2.1.0}",
		"app/charts/stale/Chart.yaml":  "{name: lib, version: 1.0.0}",
		"lib/Chart.yaml":               "{name: lib, version: 1.0.0}",
	} {
		path := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(content), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	f, err := loader{}.load(t.Context(), Source{Path: filepath.Join(dir, "app")}, 0)
	if err != nil {
		t.Fatal(err)
	}
	const want = ".helmignore Chart.lock Chart.yaml charts/common/Chart.yaml charts/lib-1.0.0/Chart.yaml"
	if got := strings.Join(slices.Sorted(maps.Keys(f.content)), " "); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPrivateRepositoryAndDamagedCache(t *testing.T) {
	if _, err := exec.LookPath("helm"); err != nil {
		t.Skip("needs helm: run e2e/test")
	}
	dir := t.TempDir()
	for _, name := range []string{"HELM_CONFIG_HOME", "HELM_CACHE_HOME", "HELM_DATA_HOME"} {
		t.Setenv(name, t.TempDir())
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "open" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
	}))
	defer server.Close()
	// The chart is published after the repository was added, so helm's index of that is out of date.
	script := `helm repo index . && helm repo add home "$0" --username me --password open && helm create db && helm package db && helm repo index .`
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script, server.URL)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Setenv("PATH", "")
	l := loader{cacheDir: t.TempDir()}
	for range 2 {
		f, err := l.load(t.Context(), Source{Remote: "db", Repo: server.URL + "/", Version: "0.1.0"}, 0)
		if err != nil || f.metadata("Chart.yaml").Name != "db" {
			t.Fatalf("got %v, %v", f, err)
		}
		cached, _ := filepath.Glob(filepath.Join(l.cacheDir, "charts", "v1", "*.tgz"))
		if len(cached) != 1 || os.Truncate(cached[0], 500) != nil {
			t.Fatalf("the cache has %v", cached)
		}
	}
	if _, err := l.load(t.Context(), Source{Remote: "home/db"}, 0); err != nil {
		t.Errorf("by the repository's name: %v", err)
	}
}

func TestFilesBeyondTheLimitsAreRefused(t *testing.T) {
	for says, create := range map[string]func(path string) error{
		"named pipe": func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"larger than the limit": func(path string) error {
			return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 4<<30))
		},
	} {
		for _, name := range []string{"values.yaml", "templates/b.yaml", ".helmignore", "charts/sub.tgz", "whole.tgz"} {
			h := newHome(t)
			h.write("templates/a.yaml", "")
			h.write("charts/.keep", "")
			if err := create(filepath.Join(h.dir, name)); err != nil {
				t.Fatal(err)
			}
			source := Source{Path: h.dir}
			if name == "whole.tgz" {
				source.Path = filepath.Join(h.dir, name)
			}
			_, err := Open(t.Context(), Request{Release: "db", Source: source}, Options{})
			if err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), name) {
				t.Errorf("%s: want %q, got %v", name, says, err)
			}
		}
	}
}

func TestATemplateThatKeepsDoublingAValueIsRefused(t *testing.T) {
	for _, step := range []string{
		`printf "%s%s" $v $v`, `print $v $v`, `cat $v $v`, `list $v $v | join ""`, `repeat 2 $v`, `replace "x" "xx" $v`,
		`kindIs "slice" $v | ternary $v (list $v) | concat (kindIs "slice" $v | ternary $v list)`,
	} {
		h := newHome(t)
		h.write("templates/a.yaml", `{{ $v := "x" }}{{ range until 27 }}{{ $v = `+step+` }}{{ end }}`)
		_, err := h.open().Preview(t.Context(), true)
		if err == nil || !strings.Contains(err.Error(), "a.yaml:1") || !strings.Contains(err.Error(), "limit of 32 MiB") {
			t.Errorf("%s: got %v", step, err)
		}
	}
}
