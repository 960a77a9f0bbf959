// This program runs on a node, in a container, and makes a layer from an earlier one and a patch.
//
//	assemble BASE BLOBS INGESTS REF
//
// BASE is a compressed blob. INGESTS is the folder of containerd's unfinished writes, and the layer
// goes into the one named REF. containerd checks its digest when shipit commits it.
//
// The program starts while the patch is still being made. Once that is in the folder BLOBS, shipit
// writes its name into REF.
package main

import (
	"bufio"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/importer/internal/patch"
)

// patience is short, so that the program soon ends by itself after shipit was killed.
const patience = 20 * time.Second

func main() {
	if len(os.Args) != 5 {
		os.Exit(patch.ExitUsage)
	}
	layer, err := openIngest(os.Args[3], os.Args[4])
	check(err, patch.ExitIngest)
	base, err := expand(os.Args[1])
	check(err, patch.ExitBase)
	name, err := awaitPatch(layer)
	check(err, patch.ExitNoPatch)
	check(assemble(layer, base, os.Args[2]+"/"+name), patch.ExitAssemble)
}

func check(err error, status int) {
	if err != nil {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		os.Exit(status)
	}
}

// openIngest searches, because containerd names the folder by a hash that includes a counter of its own.
func openIngest(dir, ref string) (*os.File, error) {
	ingests, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, ingest := range ingests {
		folder := dir + "/" + ingest.Name()
		if name, err := os.ReadFile(folder + "/ref"); err == nil && strings.HasSuffix(string(name), "/"+ref) {
			return os.OpenFile(folder+"/data", os.O_RDWR, 0)
		}
	}
	return nil, errors.New("no unfinished write is named " + ref)
}

// expand decompresses the base into a file with no name, since a patch may read it in any order.
func expand(path string) (*io.SectionReader, error) {
	blob, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	tar, err := os.CreateTemp(".", "base")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(tar.Name()); err != nil {
		return nil, err
	}
	size, err := patch.Expand(tar, bufio.NewReaderSize(blob, 1<<20))
	return io.NewSectionReader(tar, 0, size), err
}

// awaitPatch takes the patch's name, a SHA-256 in hexadecimal, out of the file that the layer goes into.
func awaitPatch(layer *os.File) (string, error) {
	name := make([]byte, 64)
	for start := time.Now(); time.Since(start) < patience; time.Sleep(2 * time.Millisecond) {
		if n, _ := layer.ReadAt(name, 0); n == len(name) {
			return string(name), layer.Truncate(0)
		}
	}
	return "", errors.New("no patch has arrived")
}

func assemble(layer *os.File, base *io.SectionReader, patchPath string) error {
	blob, err := os.Open(patchPath)
	if err != nil {
		return err
	}
	operations, err := patch.Decompress(blob)
	if err != nil {
		return err
	}
	tar, err := patch.Compress(layer)
	if err != nil {
		return err
	}
	return errors.Join(patch.Apply(tar, base, operations), tar.Close(), layer.Close())
}
