package filesync

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	continuity "github.com/containerd/continuity/fs"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/importer"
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
		{"www/lib", folder, "through a link"},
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

func TestAFolderOfManyFilesIsCheckedAtOnce(t *testing.T) {
	for name, test := range map[string]struct {
		links    map[string]string
		mount    string
		requests int
		refused  bool
	}{
		"no link":                    {nil, "/data", 2, false},
		"a link to another folder":   {map[string]string{"www/3": "/lib/3"}, "/data", 22, false},
		"an absolute link":           {map[string]string{"www/3": "/data"}, "/data", 22, true},
		"a relative link":            {map[string]string{"www/19": "../data/db"}, "/data", 22, true},
		"a link to a link":           {map[string]string{"www/3": "current", "www/current": "/data/db"}, "/data", 22, true},
		"a link to a volume next to": {map[string]string{"www/3": "data"}, "/www/data", 21, true},
	} {
		root := buildtest.Folder(t, buildtest.Files{"www/0": ""})
		for link, target := range test.links {
			must(t, os.Symlink(target, filepath.Join(root, link)))
		}
		var writes []write
		for i := range 20 {
			writes = append(writes, write{&file{}, place{path: fmt.Sprint("/www/", i)}})
		}
		requests := 0
		resolve := func(_ context.Context, paths []string) (resolved []importer.Resolved, _ error) {
			for _, name := range paths {
				found, err := continuity.RootPath(root, name+"/") // as containerd does
				must(t, err)
				resolved = append(resolved, importer.Resolved{Path: filepath.Join("/", strings.TrimPrefix(found, root))})
			}
			requests += len(paths)
			return resolved, nil
		}
		found, err := locateDirectly(t.Context(), resolve, writes, []string{test.mount})
		must(t, err)
		if err := checkWrites(writes, found, []string{test.mount}); (err != nil) != test.refused || requests != test.requests {
			t.Errorf("%s: got %v after %d requests", name, err, requests)
		}
	}
}
