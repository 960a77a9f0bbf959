package build

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

func tarOf(members files) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range sortedKeys(members) {
		header, text := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(members[name]))}, members[name]
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			header, text = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}, ""
		}
		_ = w.WriteHeader(header) // a buffer takes everything
		_, _ = w.Write([]byte(text))
	}
	_ = w.Close()
	return out.String()
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text)) // a buffer takes everything
	_ = w.Close()
	return out.String()
}

func jsonOf(value any) string {
	data, _ := json.Marshal(value) // the tests give only plain values
	return string(data)
}

// layout is the files of an OCI layout.
type layout files

func blobPath(blob ocispec.Descriptor) string { return "blobs/sha256/" + blob.Digest.Encoded() }

func (l layout) add(mediaType, text string) ocispec.Descriptor {
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromString(text), Size: int64(len(text))}
	l[blobPath(blob)] = text
	return blob
}

func layerOf(page string) string { return tarOf(files{"page": page}) }

func configOf(platform string, layers ...string) string {
	config := ocispec.Image{Platform: platforms.MustParse(platform), RootFS: ocispec.RootFS{Type: "layers"}}
	for _, layer := range layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, digest.FromString(layer))
	}
	return jsonOf(config)
}

// image adds an image with one file, and returns its entry for an index.
func (l layout) image(platform, page string) ocispec.Descriptor {
	manifest := ocispec.Manifest{
		MediaType: ocispec.MediaTypeImageManifest,
		Config:    l.add(ocispec.MediaTypeImageConfig, configOf(platform, layerOf(page))),
		Layers:    []ocispec.Descriptor{l.add(ocispec.MediaTypeImageLayerGzip, gzipped(layerOf(page)))},
	}
	entry := l.add(manifest.MediaType, jsonOf(manifest))
	entry.Platform = new(platforms.MustParse(platform))
	return entry
}

func (l layout) index(entries ...ocispec.Descriptor) ocispec.Descriptor {
	return l.add(ocispec.MediaTypeImageIndex, jsonOf(ocispec.Index{MediaType: ocispec.MediaTypeImageIndex, Manifests: entries}))
}

func (l layout) with(entries ...ocispec.Descriptor) files {
	l["index.json"] = jsonOf(ocispec.Index{Manifests: entries})
	return files(l)
}

func ociFiles(platform, page string) files {
	l := layout{}
	return l.with(l.image(platform, page))
}

func dockerFiles(layerName, layer string) files {
	return files{
		"manifest.json": `[{"Config": "config.json", "Layers": ["` + layerName + `"]}]`,
		"config.json":   configOf("linux/amd64", layerOf("hello")), layerName: layer,
	}
}

// leaving runs a command that leaves a file or, given files, a folder.
func leaving[T string | files](t *testing.T, store *Store, left T, wanted ...string) (ocispec.Descriptor, error) {
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "absent"))
	list, err := platforms.ParseAll(wanted)
	must(t, err)
	run := func(_ context.Context, _, _, output string) error {
		if text, isFile := any(left).(string); isFile {
			return os.WriteFile(output, []byte(text), 0o644)
		}
		buildtest.Write(t, output, any(left).(files))
		return nil
	}
	return store.RunCommand(t.Context(), Command{Name: "api", Platforms: list, Run: run, Landed: func(ocispec.Descriptor) {}})
}

func emptyStore(t *testing.T) *Store {
	store, err := OpenStore(t.TempDir())
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestEveryFormOfAnArchiveGivesTheSameImage(t *testing.T) {
	want, err := leaving(t, emptyStore(t), ociFiles("linux/amd64", "hello"), "linux/amd64")
	must(t, err)

	partial := layout{}
	own, absent := partial.image("linux/amd64", "hello"), layout{}.image("linux/s390x", "absent")
	nested := partial.index(absent, own, partial.image("unknown/unknown", "attestation"), partial.image("linux/386", "old"))
	linked, dotted := dockerFiles("b/layer.tar", "-> ../a/layer.tar"), files{}
	linked["a/layer.tar"] = layerOf("hello")
	for name, text := range ociFiles("linux/amd64", "hello") {
		dotted["./"+name] = text
	}
	for name, saved := range map[string]string{
		"OCI":                         tarOf(ociFiles("linux/amd64", "hello")),
		"made with tar -C":            tarOf(dotted),
		"names what it lacks":         tarOf(partial.with(nested, own)),
		"Docker":                      tarOf(dockerFiles("a/layer.tar", layerOf("hello"))),
		"Docker with a linked layer":  tarOf(linked),
		"compressed layers, as ko's":  tarOf(dockerFiles("a.tar.gz", gzipped(layerOf("hello")))),
		"compressed whole, as by Nix": gzipped(tarOf(dockerFiles("a/layer.tar", layerOf("hello")))),
	} {
		store := emptyStore(t)
		got, err := leaving(t, store, saved, "linux/amd64")
		if err != nil || got.Digest != want.Digest || buildtest.Contents(t, store, got, "")["page"] != "hello" {
			t.Errorf("%s: got %s, %v; want %s", name, got.Digest, err, want.Digest)
		}
	}
}

func TestEachPlatformGetsItsImageFromAnArchive(t *testing.T) {
	l, store := layout{}, emptyStore(t)
	saved := l.with(l.image("linux/arm/v5", "v5"), l.image("linux/arm/v6", "v6"), l.image("linux/arm64/v8", "64"))
	image, err := leaving(t, store, saved, "linux/arm64", "linux/arm/v7")
	must(t, err)
	for platform, want := range map[string]string{"linux/arm64": "64", "linux/arm/v7": "v6"} {
		if got := buildtest.Contents(t, store, image, platform)["page"]; got != want {
			t.Errorf("%s has the image %q, want %q", platform, got, want)
		}
	}
}

func TestBadArchivesAreRefused(t *testing.T) {
	two, noLayer := layout{}, ociFiles("linux/amd64", "hello")
	maps.DeleteFunc(noLayer, func(_, text string) bool { return text == gzipped(layerOf("hello")) })
	whole := tarOf(dockerFiles("z/layer.tar", layerOf("hello")))
	for want, saved := range map[string]string{
		"it is empty":                  "",
		"no tar file":                  strings.Repeat("#!/bin/sh\n", 100),
		"it is cut short":              whole[:len(whole)-2000],
		"decompressing it: it is cut":  gzipped(whole)[:100],
		"is no saved image":            layerOf("a root file system"),
		"the archive lacks it":         tarOf(noLayer),
		"does not match that digest":   tarOf(dockerFiles("a/layer.tar", layerOf("other"))),
		"2 different images":           tarOf(two.with(two.image("linux/amd64", "a"), two.image("linux/amd64", "b"))),
		"linux/amd64, but for linux/3": tarOf(ociFiles("linux/386", "hello")),
	} {
		_, err := leaving(t, emptyStore(t), saved, "linux/amd64")
		wantError(t, err, want)
	}
	_, err := leaving(t, emptyStore(t), files{}, "linux/amd64")
	wantError(t, err, "has left no archive", "$SHIPIT_OUTPUT")
}

// Only the padding at the end of a tar file may be missing.
func TestAnArchiveThatIsCutAnywhereIsRefused(t *testing.T) {
	for _, members := range []files{ociFiles("linux/amd64", "hello"), dockerFiles("z/layer.tar", layerOf("hello"))} {
		whole, names := tarOf(members), sortedKeys(members)
		last := members[names[len(names)-1]]
		for size := 0; size < strings.LastIndex(whole, last)+len(last); size += 128 {
			if _, err := leaving(t, emptyStore(t), whole[:size], "linux/amd64"); err == nil {
				t.Errorf("%d of %d bytes were accepted", size, len(whole))
			}
		}
	}
}

func TestCommandsInOneFolderTakeTurns(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "absent"))
	store, stopped := emptyStore(t), errors.New("stopped")
	var running atomic.Int32
	run := func(_ context.Context, _, _, output string) error {
		if _, err := os.Stat(output); running.Add(1) > 1 || err == nil {
			t.Error("a command has met another, or its output")
		}
		defer running.Add(-1)
		time.Sleep(20 * time.Millisecond)
		return errors.Join(stopped, os.WriteFile(output, nil, 0o644))
	}
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() {
			if _, err := store.RunCommand(t.Context(), Command{Name: "api", Dir: "/src", Run: run}); !errors.Is(err, stopped) {
				t.Errorf("got %v, want the command's error", err)
			}
		})
	}
	all.Wait()
}
