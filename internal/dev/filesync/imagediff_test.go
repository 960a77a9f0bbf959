package filesync

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// blobs holds layers, and counts how often each is read.
type blobs struct {
	t     *testing.T
	data  map[digest.Digest][]byte
	reads map[digest.Digest]int
}

type blob struct{ *bytes.Reader }

func (blob) Close() error { return nil }

func newBlobs(t *testing.T) blobs {
	return blobs{t, map[digest.Digest][]byte{}, map[digest.Digest]int{}}
}

func (b blobs) ReaderAt(_ context.Context, d ocispec.Descriptor) (content.ReaderAt, error) {
	b.reads[d.Digest]++
	return blob{bytes.NewReader(b.data[d.Digest])}, nil
}

// layer makes one from entries such as "/a/", "/a/file=content", "/a/link->target", "/a/same=>/a/file" and "/a/.wh.file=".
func (b blobs) layer(entries ...string) nodeimage.Layer {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, e := range entries {
		name, text, _ := strings.Cut(e, "=")
		header := tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}
		if name, target, ok := strings.Cut(e, "->"); ok {
			header, text = tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}, ""
		} else if name, target, ok := strings.Cut(e, "=>"); ok {
			header, text = tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}, ""
		}
		must(b.t, archive.WriteHeader(&header))
		_, err := archive.Write([]byte(text))
		must(b.t, err)
	}
	must(b.t, archive.Close())
	id := digest.FromBytes(data.Bytes())
	b.data[id] = data.Bytes()
	return nodeimage.Layer{Blob: ocispec.Descriptor{Digest: id}, DiffID: id}
}

func (b blobs) difference(before, after []nodeimage.Layer, edited map[string]*file) (map[string]*file, error) {
	return layerReader{b, map[digest.Digest]*layerIndex{}}.difference(b.t.Context(), before, after, edited, 100)
}

// unpacked is what a container of the layers has.
func (b blobs) unpacked(layers []nodeimage.Layer) tree {
	files := tree{}
	for _, layer := range layers {
		must(b.t, files.apply(b.data[layer.DiffID]))
	}
	return files
}

func TestDifferenceTurnsOneImageIntoTheOther(t *testing.T) {
	for seed := range 500 {
		random, store := rand.New(rand.NewPCG(uint64(seed), 0)), newBlobs(t)
		randomLayers := func() (layers []nodeimage.Layer) {
			for range random.IntN(3) {
				var entries []string
				for range random.IntN(5) {
					folder := "/"
					for range random.IntN(3) {
						folder += string(rune('a'+random.IntN(2))) + "/"
						entries = append(entries, folder)
					}
					entries = append(entries, fmt.Sprintf("%sf%d=%d", folder, random.IntN(2), random.IntN(2)))
				}
				// A layer never deletes what it has itself.
				if gone := []string{"/a", "/b", "/f0", "/a/b", "/a/f1", "", ""}[random.IntN(7)]; gone != "" {
					entries = slices.DeleteFunc(entries, func(e string) bool { return strings.HasPrefix(e, gone) })
					if path.Dir(gone) != "/" {
						entries = append(entries, path.Dir(gone)+"/")
					}
					entries = append(entries, path.Join(path.Dir(gone), whiteout+path.Base(gone))+"=")
				}
				layers = append(layers, store.layer(entries...))
			}
			return layers
		}
		base := randomLayers()
		before, after := slices.Concat(base, randomLayers()), slices.Concat(base, randomLayers())
		files, err := store.difference(before, after, nil)
		must(t, err)
		written, err := layer(writesOf(slices.Collect(maps.Values(files))))
		must(t, err)
		got := store.unpacked(before)
		must(t, got.apply(written))
		if want := store.unpacked(after); !maps.Equal(got, want) {
			t.Fatalf("seed %d: the container has\n%v, and the new image\n%v", seed, got, want)
		}
	}
}

func TestDifferenceHasOnlyWhatDiffers(t *testing.T) {
	store := newBlobs(t)
	base := store.layer("/etc/", "/etc/motd=base", "/etc/issue=base", "/lib->usr/lib")
	on := func(entries ...string) []nodeimage.Layer { return []nodeimage.Layer{base, store.layer(entries...)} }
	for _, c := range []struct {
		name          string
		before, after []nodeimage.Layer
		edited, want  string
		readsBase     bool
	}{
		{"one of two files", on("/app/", "/app/a=1", "/app/b=1"), on("/app/", "/app/a=1", "/app/b=2"), "", "/app/b=2", false},
		{"a hard link", on("/a=1"), on("/a=2", "/b=>/a"), "", "/a=2 /b=2", false},
		{"a link's target", on("/a->1"), on("/a->2"), "", "/a=2", false},
		{"the base's file comes back", on("/etc/", "/etc/motd=own"), on(), "", "/etc/motd=base", true},
		{"an opaque folder", on(), on("/etc/.wh..wh..opq=", "/etc/motd=own"), "", "-/etc/issue /etc/motd=own", true},
		{"a folder with no entry of its own", on("/app/", "/app/a=1"), on("/app/a=2"), "", "/app/a=2", false},
		{"an edit that was synced and undone", on("/a=1"), on("/a=1", "/b=1"), "/a", "/a=1 /b=1", false},
		{"a synced file that is gone", on("/a=1"), on("/a=1"), "/new", "-/new", true},
		{"a synced file behind a link", on("/a=1"), on("/a=1"), "/lib/x", "/lib/x: one of its folders is a link", true},
		{"a file that becomes a folder", on("/a=1"), on("/a/"), "", "/a: " + errKindChanged.Error(), false},
		{"too much", on(), on("/a=" + strings.Repeat("x", 101)), "", errBuiltTooLarge.Error(), false},
	} {
		clear(store.reads)
		edited := map[string]*file{c.edited: {}}
		delete(edited, "")
		files, err := store.difference(c.before, c.after, edited)
		var got []string
		for name, f := range files {
			if f.deleted {
				got = append(got, "-"+name)
			} else {
				got = append(got, name+"="+string(f.data))
			}
		}
		if slices.Sort(got); err != nil {
			got = []string{err.Error()}
		}
		if strings.Join(got, " ") != c.want || (store.reads[base.DiffID] > 0) != c.readsBase {
			t.Errorf("%s: got %q after %d reads of the base, want %q", c.name, got, store.reads[base.DiffID], c.want)
		}
	}
}

func TestBuiltFilesStayOutOfVolumes(t *testing.T) {
	store, i := newBlobs(t), &image{mounts: []string{"/data"}}
	files, err := store.difference(nil, []nodeimage.Layer{store.layer("/data/", "/app=1")}, nil)
	if err = errors.Join(err, i.checkBuilt(files, nil)); err != nil || len(files) != 1 {
		t.Errorf("a folder that a volume hides: got %d writes and %v", len(files), err)
	}
	files, err = store.difference(nil, []nodeimage.Layer{store.layer("/data/seed=1")}, nil)
	must(t, err)
	if err := i.checkBuilt(files, nil); err == nil || !strings.Contains(err.Error(), "/data is a volume") {
		t.Errorf("a file in a volume: got %v", err)
	}
}

func TestLastRunOfALog(t *testing.T) {
	const log = "old\nunendedshipit: starting the program again\nlistening\npanic: no\r\nshipit: the program has ended, and waits for the next save: exit status 2\n"
	if got := lastRun(log); !slices.Equal(got, []string{"listening", "panic: no"}) {
		t.Errorf("got %q", got)
	}
}
