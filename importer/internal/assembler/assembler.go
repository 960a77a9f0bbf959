// Package assembler holds the program that applies a patch on a node, compiled for each processor.
// The compiled form is in the repository because `go install` can run no second build, and shipit's
// own binary may be for another system than the node's.
package assembler

import (
	"embed"
	"errors"
	"fmt"

	"github.com/shipit-k8s/shipit/importer/internal/patch"
)

//go:generate go run ../../../internal/precompile assemble

//go:embed *.tar.zst
var layers embed.FS

// Path is where the program is in its layer.
const Path = "/assemble"

// ErrGaveUp means that the program has ended before its patch arrived.
var ErrGaveUp = errors.New("the node did not get the patch in time")

// Layer returns a zstd layer that has only the program, or nil if there is none for the processor.
func Layer(architecture string) []byte {
	layer, _ := layers.ReadFile(architecture + ".tar.zst")
	return layer
}

// Failure explains an exit status of the program.
func Failure(status int) error {
	switch status {
	case patch.ExitIngest:
		return errors.New("the node found no place for the layer in containerd's store")
	case patch.ExitBase:
		return errors.New("the node could not decompress the earlier layer")
	case patch.ExitNoPatch:
		return ErrGaveUp
	case patch.ExitAssemble:
		return errors.New("the node could not apply the patch or write the layer")
	}
	return fmt.Errorf("the program that applies the patch on the node exited with status %d", status)
}
