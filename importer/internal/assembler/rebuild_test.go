package assembler_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/shipit-k8s/shipit/importer/internal/differ"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestRandomLayersAreRebuiltExactly(t *testing.T) {
	if runtime.GOOS != "linux" || machines[runtime.GOARCH] == 0 {
		t.Skip("the program is for Linux")
	}
	rebuildRandomLayers(t, 12, executable(t, runtime.GOARCH))
}

// Run directly, qemu-user needs no binfmt entry.
func TestSoakRandomLayersAreRebuiltOnEachProcessor(t *testing.T) {
	labtest.Soak(t)
	for architecture, emulator := range map[string]string{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"} {
		t.Run(architecture, func(t *testing.T) {
			if architecture == runtime.GOARCH {
				rebuildRandomLayers(t, 300, executable(t, architecture))
				return
			}
			path, err := exec.LookPath(emulator + "-static")
			if err != nil {
				t.Fatalf("%v\n  run `e2e/lab install qemu`", err)
			}
			rebuildRandomLayers(t, 40, path, executable(t, architecture))
		})
	}
}

func executable(t *testing.T, architecture string) string {
	path := filepath.Join(t.TempDir(), "assemble")
	check(t, os.WriteFile(path, program(architecture), 0o755))
	return path
}

func rebuildRandomLayers(t *testing.T, seeds int, command ...string) {
	dir := t.TempDir()
	check(t, os.MkdirAll(filepath.Join(dir, "ingest", "x"), 0o755))
	write := func(name string, data []byte) { check(t, os.WriteFile(filepath.Join(dir, name), data, 0o644)) }
	for seed := range seeds {
		random := layers{rand.New(rand.NewPCG(uint64(seed), 0))}
		before := random.entries(random.IntN(40))
		if seed%10 == 9 { // over the differ's window
			before = append(before, entry{header: tar.Header{Name: "large"}, data: slices.Concat(make([]byte, 4<<20), random.data())})
		}
		base, target := compress(t, before), compress(t, random.edit(before))
		if !differ.Reproducible(target[:min(len(target), differ.HeadSize)]) {
			t.Errorf("seed %d: the layer is taken for another encoder's", seed)
		}

		var patch bytes.Buffer
		scratch := must(os.Create(filepath.Join(dir, "scratch")))
		old := must(differ.Expand(t.Context(), scratch, bytes.NewReader(base)))
		check(t, differ.Layers(t.Context(), &patch, 1<<30, old, bytes.NewReader(target)))
		check(t, scratch.Close())
		write("base", base)
		name := strings.Repeat("a", 64)
		write(name, patch.Bytes())
		write("ingest/x/ref", []byte("k8s.io/7/layer"))
		write("ingest/x/data", []byte(name))
		cmd := exec.Command(command[0], append(command[1:], "base", ".", "ingest", "layer")...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("seed %d: %v\n%s", seed, err, out)
		}
		if !bytes.Equal(must(os.ReadFile(filepath.Join(dir, "ingest/x/data"))), target) {
			t.Fatalf("seed %d: the rebuilt layer differs", seed)
		}
	}
}

type entry struct {
	header tar.Header
	data   []byte
	// holes makes it a sparse file, in GNU's format 1.0: data follows a hole of that size.
	holes int
}

// compress packs entries as BuildKit does.
func compress(t *testing.T, entries []entry) []byte {
	var plain, blob bytes.Buffer
	archive := tar.NewWriter(&plain)
	for _, e := range entries {
		if e.holes > 0 {
			// Package tar drops GNU's sparse records, so they get their prefix afterwards.
			e.header.PAXRecords = map[string]string{
				"XXX.sparse.major": "1", "XXX.sparse.minor": "0", "XXX.sparse.realsize": fmt.Sprint(e.holes + len(e.data)),
			}
			extents := make([]byte, 512)
			copy(extents, fmt.Sprintf("1\n%d\n%d\n", e.holes, len(e.data)))
			e.data = append(extents, e.data...)
		}
		e.header.Size = int64(len(e.data))
		check(t, archive.WriteHeader(&e.header))
		must(archive.Write(e.data))
	}
	check(t, archive.Close())
	encoder := must(zstd.NewWriter(&blob, zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(1))))
	must(io.Copy(encoder, bytes.NewReader(bytes.ReplaceAll(plain.Bytes(), []byte("XXX.sparse."), []byte("GNU.sparse.")))))
	check(t, encoder.Close())
	return blob.Bytes()
}

type layers struct{ *rand.Rand }

func (r layers) data() []byte {
	data := make([]byte, r.IntN(1<<r.IntN(18)))
	alphabet := []int{1, 4, 256}[r.IntN(3)]
	for i := range data {
		data[i] = byte(r.IntN(alphabet))
	}
	return data
}

func (r layers) entries(count int) (entries []entry) {
	for range count {
		name := strings.Repeat("folder/", r.IntN(1<<r.IntN(7))) + fmt.Sprint("ü", r.Uint32())
		e := entry{header: tar.Header{Name: name, Mode: r.Int64N(0o10000), Uid: r.IntN(1 << 22), ModTime: time.Unix(r.Int64N(1<<31), 0)}}
		switch r.IntN(12) {
		case 0:
			e.header.Typeflag, e.header.Linkname = tar.TypeSymlink, "../"+name
		case 1:
			e.header.Typeflag, e.header.Linkname = tar.TypeLink, "large"
		case 2:
			e.header.Name = filepath.Join(filepath.Dir(name), []string{".wh.gone", ".wh..wh..opq"}[r.IntN(2)])
		case 3:
			e.header.Typeflag = []byte{tar.TypeDir, tar.TypeFifo, tar.TypeChar}[r.IntN(3)]
		case 4: // an empty file
		case 5:
			e.data, e.holes = r.data(), 1+r.IntN(1<<30)
		case 6:
			e.data, e.header.PAXRecords = r.data(), map[string]string{"SCHILY.xattr.security.capability": "\x01\x00\x00\x02" + name}
		default:
			e.data = r.data()
		}
		entries = append(entries, e)
	}
	return entries
}

// edit adds, drops, repeats, moves and changes entries.
func (r layers) edit(before []entry) (after []entry) {
	touch := r.IntN(2) == 0
	for _, e := range before {
		if touch {
			e.header.ModTime = e.header.ModTime.Add(time.Hour)
		}
		at := r.IntN(len(e.data) + 1)
		switch r.IntN(12) {
		case 0:
			continue
		case 1:
			after = append(after, r.entries(2)...)
		case 2:
			after = append(after, before[r.IntN(len(before))])
		case 3:
			if len(e.data) > 0 {
				e.data = slices.Concat(e.data[:at], r.data(), e.data[at:])
			}
		case 4:
			e.data = slices.Concat(e.data[at:], e.data[:at/2])
		case 5, 6: // as addresses in a program
			e.data = slices.Clone(e.data)
			for i := at; i < len(e.data); i += 1 + r.IntN(60) {
				e.data[i] += 32
			}
		}
		after = append(after, e)
	}
	return after
}
