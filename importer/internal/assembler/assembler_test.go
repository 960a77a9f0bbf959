package assembler_test

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/importer/internal/assembler"
	"github.com/shipit-k8s/shipit/importer/internal/assembler/sources"
	"github.com/shipit-k8s/shipit/importer/internal/patch"
)

const regenerate = "run `go generate ./importer/internal/assembler`"

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func program(architecture string) []byte {
	archive := tar.NewReader(must(patch.Decompress(bytes.NewReader(assembler.Layer(architecture)))))
	must(archive.Next())
	return must(io.ReadAll(archive))
}

func recorded() (goVersion, list string) {
	goVersion, list, _ = strings.Cut(string(must(os.ReadFile("sources.txt"))), "\n")
	return goVersion, list
}

func TestProgramsAreUpToDate(t *testing.T) {
	if _, list := recorded(); list != must(sources.List()) {
		t.Errorf("the program's sources have changed: %s", regenerate)
	}
	for architecture, machine := range machines {
		file := must(elf.NewFile(bytes.NewReader(program(architecture))))
		if file.Machine != machine || file.Section(".interp") != nil {
			t.Errorf("the program for %s is not a static one for %s", architecture, machine)
		}
	}
	if assembler.Layer("riscv64") != nil {
		t.Error("there is a program for riscv64")
	}
}

// The committed programs run as root on users' nodes, so their bytes must follow from the sources.
func TestProgramsAreWhatTheSourcesCompileTo(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.Command("go", "run", "./generate", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for architecture := range machines {
		if !bytes.Equal(must(os.ReadFile(filepath.Join(dir, architecture+".tar.zst"))), assembler.Layer(architecture)) {
			goVersion, _ := recorded()
			t.Errorf("the program for %s differs: test with %s, or %s", architecture, goVersion, regenerate)
		}
	}
}
