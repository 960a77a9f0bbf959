package build

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

// serve makes a layout a repository whose tag 1 is root, and returns its name.
func serve(t *testing.T, l layout, root ocispec.Descriptor) string {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		if name == "1" || name == root.Digest.String() {
			name = root.Digest.String()
			w.Header().Set("Content-Type", root.MediaType)
		}
		text, found := l["blobs/sha256/"+strings.TrimPrefix(name, "sha256:")]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Docker-Content-Digest", name)
		w.Header().Set("Content-Length", strconv.Itoa(len(text)))
		_, _ = w.Write([]byte(text)) // the client reports a failure
	}))
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://") + "/db"
}

func pullInto(t *testing.T, store *Store, ref string, wanted ...string) (Pulled, error) {
	list, err := platforms.ParseAll(wanted)
	must(t, err)
	return NewRegistry(true).Pull(t.Context(), ref, list, store, func(ocispec.Descriptor) {})
}

func TestPullFetchesOnlyThePlatformsThatAreNeeded(t *testing.T) {
	l := layout{}
	amd64, notServed := l.image("linux/amd64", "amd"), layout{}.image("linux/s390x", "s390x")
	root := l.index(notServed, amd64, l.image("linux/arm64/v8", "arm"), layout{}.image("unknown/unknown", "attestation"))
	repository, store := serve(t, l, root), emptyStore(t)

	one, err := pullInto(t, store, repository+":1", "linux/amd64")
	if err != nil || one.Image.Digest != amd64.Digest || one.Digest != root.Digest {
		t.Fatalf("got %+v, %v; want the manifest %s of %s", one, err, amd64.Digest, root.Digest)
	}
	both, err := pullInto(t, store, repository+":1", "linux/arm64", "linux/amd64")
	must(t, err)
	if !store.Holds(t.Context(), both.Image) || buildtest.Contents(t, store, both.Image, "linux/arm64")["page"] != "arm" {
		t.Error("the store lacks a part of the image")
	}
	// A rollback depends on this.
	again, err := pullInto(t, emptyStore(t), repository+":moved@"+root.Digest.String(), "linux/amd64", "linux/arm64")
	if err != nil || again.Image.Digest != both.Image.Digest {
		t.Errorf("by its digest the image is %s, %v; want %s", again.Image.Digest, err, both.Image.Digest)
	}
	_, err = pullInto(t, store, repository+":1", "linux/riscv64")
	wantError(t, err, "no image for linux/riscv64, but for linux/amd64, linux/arm64, linux/s390x", "nodeSelector")
	if _, err = pullInto(t, store, repository+":2", "linux/amd64"); !errors.Is(err, ErrNoSuchImage) {
		t.Errorf("got %v for a missing tag", err)
	}
}

func TestPullVerifiesWhatItGets(t *testing.T) {
	l := layout{}
	root := l.image("linux/arm64", "arm")
	repository := serve(t, l, root)
	_, err := pullInto(t, emptyStore(t), repository+":1", "linux/amd64")
	wantError(t, err, "no image for linux/amd64, but for linux/arm64")

	layer := gzipped(layerOf("arm"))
	l[blobPath(l.add("", layer))] = strings.Repeat("x", len(layer))
	_, err = pullInto(t, emptyStore(t), repository+":1", "linux/arm64")
	wantError(t, err, "pulling "+repository, "expected the blob")
}
