package importer

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive"
)

func TestAProbeLayerResolvesLinks(t *testing.T) {
	root := t.TempDir()
	err := errors.Join(
		os.MkdirAll(root+"/www/a b", 0o755), os.Mkdir(root+"/data", 0o755), os.WriteFile(root+"/www/page", nil, 0o644),
		os.Symlink("/data", root+"/www/uploads"), os.Symlink("../data/db", root+"/www/db"), os.Symlink("../../..", root+"/www/up"))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]Resolved{
		"/www/a b": {"/www/a b", true}, "/www/page": {"/www/page", true}, "/www/new/deep": {"/www/new/deep", false},
		"/www/uploads": {"/data", true}, "/www/uploads/x": {"/data/x", false}, "/www/db": {"/data/db", false}, "/www/up": {"/", true},
		"/www/page/./../new/./..": {"/www", true}, "/www/db/./../page/./..": {"/data", true},
	} {
		layer, err := probeLayer(name)
		if err != nil {
			t.Fatal(err)
		}
		_, err = archive.Apply(t.Context(), root, bytes.NewReader(layer))
		if got, err := readProbe(err); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if entries, _ := filepath.Glob(root + "/*"); len(entries) != 2 {
		t.Errorf("the root now has %q", entries)
	}
}
