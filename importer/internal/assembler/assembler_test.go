package assembler_test

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"io"
	"testing"

	"github.com/shipit-k8s/shipit/importer/internal/assembler"
	"github.com/shipit-k8s/shipit/importer/internal/patch"
	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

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

func TestProgramsAreStatic(t *testing.T) {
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
func TestProgramsAreWhatTheSourcesCompileTo(t *testing.T) { buildtest.CheckPrecompiled(t, "assemble") }
