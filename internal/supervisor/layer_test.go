package supervisor

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"io"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

func TestProgramsAreWhatTheSourcesCompileTo(t *testing.T) {
	buildtest.CheckPrecompiled(t, protocol.Path[1:])
}

func TestLayerHasAStaticProgramAndTheCommand(t *testing.T) {
	for architecture, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		layer, err := Layer(ocispec.Image{
			Platform: ocispec.Platform{Architecture: architecture}, Config: ocispec.ImageConfig{Cmd: []string{"say", "", "two words"}},
		})
		buildtest.Must(t, err)
		files, archive := map[string][]byte{}, tar.NewReader(bytes.NewReader(layer))
		for header, err := archive.Next(); err == nil; header, err = archive.Next() {
			files["/"+header.Name], _ = io.ReadAll(archive)
		}
		program, err := elf.NewFile(bytes.NewReader(files[protocol.Path]))
		buildtest.Must(t, err)
		if program.Machine != machine || program.Section(".interp") != nil {
			t.Errorf("the program for %s is not a static one for that processor", architecture)
		}
		if got := string(files[protocol.EntrypointPath]) + "|" + string(files[protocol.CmdPath]); got != "|say\x00\x00two words\x00" {
			t.Errorf("the entrypoint and the command are %q", got)
		}
	}
	if _, err := Layer(ocispec.Image{Platform: ocispec.Platform{Architecture: "riscv64"}}); err == nil {
		t.Error("there is a layer for riscv64")
	}
}
