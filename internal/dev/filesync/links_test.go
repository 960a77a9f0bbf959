package filesync

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	continuity "github.com/containerd/continuity/fs"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

func TestNoWriteFollowsOrReplacesALinkIntoAVolume(t *testing.T) {
	if _, err := os.Stat("/proc/self/mounts"); err != nil {
		t.Skip("the script is for Linux containers")
	}
	root, err := filepath.EvalSymlinks(buildtest.Folder(t, buildtest.Files{"www/page": "", "srv/data/db": "", "lib/code": ""}))
	must(t, err)
	for name, target := range map[string]string{
		"www/uploads": "../srv/data", "www/db": root + "/srv/data/db", "www/later": "../srv/data/absent",
		"www/srv": "../srv", "www/lib": "../lib", "srv/data/out": "../../www/page",
		"www/dangling": "../absent", "www/out": "../srv/data/out",
	} {
		must(t, os.Symlink(target, filepath.Join(root, name)))
	}
	shell := func(script string, input []byte) (string, error) {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Stdin = bytes.NewReader(input)
		output, err := cmd.Output()
		return string(output), err
	}
	saved, deleted := &file{}, &file{deleted: true}
	folder := &file{File: build.File{Mode: fs.ModeDir}}
	for _, test := range []struct {
		path    string
		change  *file
		refusal string
	}{
		{"www/page", saved, ""},
		{"www/new/it's deep", saved, ""},
		{"www/lib/code", deleted, ""},
		{"www/lib/new", folder, ""},
		{"www/lib", folder, "is a link"},
		{"www/dangling", folder, "is a link"},
		{"www/out", saved, "is a link"},
		{"www/uploads", folder, "into the volume"},
		{"www/uploads", deleted, "into the volume"},
		{"www/uploads/db", deleted, "into the volume"},
		{"www/uploads/new/deep", saved, "into the volume"},
		{"www/uploads/out", saved, "into the volume"},
		{"www/db", saved, "into the volume"},
		{"www/later/file", saved, "into the volume"},
		{"www/srv/data/db", saved, "into the volume"},
		{"www/srv", deleted, "has a volume in it"},
	} {
		t.Run(test.path, func(t *testing.T) {
			writes := []write{{test.change, place{path: filepath.Join(root, test.path)}}}
			found, _, err := locateWithShell(shell, writes)
			must(t, err)
			err = checkWrites(writes, found, []string{"/", root + "/srv/data"})
			if test.refusal == "" {
				must(t, err)
			} else {
				buildtest.WantError(t, err, test.refusal)
			}
		})
	}
}

// resolveIn resolves as containerd does, and counts the requests.
func resolveIn(t *testing.T, links map[string]string, requests *int) resolver {
	root := buildtest.Folder(t, buildtest.Files{"www/0": "", "srv/app/0": ""})
	for link, target := range links {
		must(t, os.Symlink(target, filepath.Join(root, link)))
	}
	return func(_ context.Context, paths []string) (resolved []string, _ error) {
		for _, name := range paths {
			found, err := continuity.RootPath(root, name+"/")
			must(t, err)
			resolved = append(resolved, filepath.Join("/", strings.TrimPrefix(found, root)))
		}
		*requests += len(paths)
		return resolved, nil
	}
}

func TestAChainOfLinksIsFollowedAsTheKernelDoes(t *testing.T) {
	resolve := resolveIn(t, map[string]string{
		"www/app": "current", "www/current": "../srv/app", "srv/app/uploads": "../data", "srv/app/lib": "../lib",
	}, new(int))
	want := map[string]location{
		"/www/app":           {"/www/app", "/srv/app"},
		"/www/app/uploads":   {"/srv/app/uploads", "/srv/data"},
		"/www/app/uploads/a": {"/srv/data/a", "/srv/data/a"},
		"/www/app/lib/a":     {"/srv/lib/a", "/srv/lib/a"},
		"/www/new/a":         {"/www/new/a", "/www/new/a"},
	}
	found, err := locate(t.Context(), resolve, slices.Collect(maps.Keys(want)))
	if err != nil || !maps.Equal(found, want) {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestAFolderOfManyFilesIsCheckedAtOnce(t *testing.T) {
	for name, test := range map[string]struct {
		links map[string]string
		mount string
	}{
		"no link":                    {nil, "/srv/data"},
		"an absolute link":           {map[string]string{"www/3": "/srv/data"}, "/srv/data"},
		"a relative link":            {map[string]string{"www/19": "../srv/data/db"}, "/srv/data"},
		"a link to a link":           {map[string]string{"www/3": "current", "www/current": "/srv/data/db"}, "/srv/data"},
		"a link to a relative link":  {map[string]string{"www/3": "current", "www/current": "../data"}, "/data"},
		"three links":                {map[string]string{"www/3": "a", "www/a": "b", "www/b": "/srv/data"}, "/srv/data"},
		"a link to a volume next to": {map[string]string{"www/3": "data"}, "/www/data"},
	} {
		var writes []write
		for i := range 20 {
			writes = append(writes, write{&file{}, place{path: fmt.Sprint("/www/", i)}})
		}
		requests, mounts := 0, []string{"/proc", test.mount}
		found, err := locateDirectly(t.Context(), resolveIn(t, test.links, &requests), writes, mounts)
		must(t, err)
		err = checkWrites(writes, found, mounts)
		if linked := test.links != nil; (err != nil) != linked || !linked && requests != 2 {
			t.Errorf("%s: got %v after %d requests", name, err, requests)
		}
	}
}
