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
	for name, want := range map[string]string{
		"/www/a b": "/www/a b", "/www/page": "/www/page", "/www/new/deep": "/www/new/deep",
		"/www/uploads": "/data", "/www/uploads/x": "/data/x", "/www/db": "/data/db", "/www/up": "/",
		"/www/page/./../new/./..": "/www", "/www/db/./../page/./..": "/data",
	} {
		layer, err := probeLayer(name)
		if err != nil {
			t.Fatal(err)
		}
		_, err = archive.Apply(t.Context(), root, bytes.NewReader(layer))
		if got, err := readProbe(err); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	if entries, _ := filepath.Glob(root + "/*"); len(entries) != 2 {
		t.Errorf("the root now has %q", entries)
	}
}
