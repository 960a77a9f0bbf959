package differ_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/shipit-k8s/shipit/importer/internal/differ"
	"github.com/shipit-k8s/shipit/importer/internal/patch"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func compress(t testing.TB, data []byte, level zstd.EncoderLevel) []byte {
	var blob bytes.Buffer
	w, err := zstd.NewWriter(&blob, zstd.WithEncoderLevel(level))
	if err == nil {
		_, err = w.Write(data)
	}
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return blob.Bytes()
}

// roundTrip returns a patch, having checked it.
func roundTrip(t *testing.T, old, target []byte) []byte {
	var made, rebuilt bytes.Buffer
	base := io.NewSectionReader(bytes.NewReader(old), 0, int64(len(old)))
	if err := differ.Diff(t.Context(), &made, base, bytes.NewReader(target)); err != nil {
		t.Fatal(err)
	}
	if err := patch.Apply(&rebuilt, base, bytes.NewReader(made.Bytes())); err != nil || !bytes.Equal(rebuilt.Bytes(), target) {
		t.Fatalf("the patch does not give the target: %v", err)
	}
	return made.Bytes()
}

func TestPatchIsAboutAsLargeAsTheChange(t *testing.T) {
	old := noise(0, 1<<20)
	shifted := slices.Concat(noise(1, 7), old)
	for i := 0; i < len(shifted); i += 40 {
		shifted[i] += 32
	}
	for name, c := range map[string]struct {
		target []byte
		most   int
	}{
		"nothing":           {old, 100},
		"an insertion":      {slices.Concat(old[:1001], noise(1, 500), old[1001:]), 700},
		"a large insertion": {slices.Concat(old[:1001], noise(1, 1<<19), old[1001:]), 1<<19 + 500},
		"a replacement":     {slices.Concat(old[:1001], noise(1, 500), old[1501:]), 700},
		"a move":            {slices.Concat(old[3<<18+5:], old[:1<<18]), 150},
		"shifted addresses": {shifted, 1000},
	} {
		if size := len(compress(t, roundTrip(t, old, c.target), zstd.SpeedDefault)); size > c.most {
			t.Errorf("%s takes %d bytes, over %d", name, size, c.most)
		}
	}
}

func TestLayersRefuses(t *testing.T) {
	base, other := compress(t, noise(0, 300<<10), zstd.SpeedFastest), compress(t, noise(1, 300<<10), zstd.SpeedFastest)
	diff := func(base, target []byte) error {
		scratch, err := os.Create(filepath.Join(t.TempDir(), "scratch"))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = scratch.Close() }()
		old, err := differ.Expand(t.Context(), scratch, bytes.NewReader(base))
		if err != nil {
			return err
		}
		return differ.Layers(t.Context(), io.Discard, 200<<10, old, bytes.NewReader(target))
	}
	if err := diff(base, other); !errors.Is(err, differ.ErrTooLarge) {
		t.Errorf("an unrelated layer: %v", err)
	}
	if diff(base[:200<<10], base) == nil || diff(base, base[:200<<10]) == nil {
		t.Error("a layer that is cut short gave a patch")
	}
}

func TestReproducible(t *testing.T) {
	text := noise(0, 1<<20)
	for i := range text {
		text[i] = 'a' + text[i]%8
	}
	for level, want := range map[zstd.EncoderLevel]bool{zstd.SpeedFastest: true, zstd.SpeedDefault: false} {
		if got := differ.Reproducible(compress(t, text, level)[:differ.HeadSize]); got != want {
			t.Errorf("level %s: got %t", level, got)
		}
	}
}

func FuzzDiff(f *testing.F) {
	old := noise(0, 600)
	f.Add(old, []byte("new"), uint16(200), uint16(300))
	f.Add(make([]byte, 300), make([]byte, 200), uint16(0), uint16(1))
	f.Fuzz(func(t *testing.T, old, added []byte, keep, resume uint16) {
		roundTrip(t, old, slices.Concat(old[:min(int(keep), len(old))], added, old[min(int(resume), len(old)):]))
	})
}
