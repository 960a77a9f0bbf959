package importer_test

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

// serveOn starts a registry on the machine's loopback, in which every tag names one image. It returns the address.
func serveOn(t *testing.T, m *nodetest.Machine, store nodetest.Store, image nodetest.Image) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		blob := ocispec.Descriptor{Digest: digest.Digest(path.Base(r.URL.Path))}
		if strings.Contains(r.URL.Path, "/manifests/") {
			blob = image.Descriptor
			w.Header().Set("Content-Type", blob.MediaType)
			w.Header().Set("Docker-Content-Digest", blob.Digest.String())
		}
		http.ServeFile(w, r, store.Path(blob))
	}))
	must(t, server.Listener.Close())
	network, err := os.Open(path.Join(path.Dir(m.Path("")), "ns/net"))
	must(t, err)
	defer func() { _ = network.Close() }()
	listening := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		err := unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			server.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		listening <- err
	}()
	must(t, <-listening)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestSoakPullChecksWhatItGot(t *testing.T) {
	labtest.Soak(t)
	m, store := nodetest.NewNode(t, "2.4"), nodetest.NewStore(t)
	served, built := store.Image(t, store.Random(t, 1<<10)), store.Image(t, store.Random(t, 1<<10))
	node, repository := connect(t, m, native), serveOn(t, m, store, served)+"/app"

	if err := node.Pull(t.Context(), repository+":2", built.Descriptor, store, 0); !errors.Is(err, importer.ErrPulledOther) {
		t.Errorf("pulling another image than was built: %v", err)
	}
	must(t, node.Pull(t.Context(), repository+":1", served.Descriptor, store, 0))
	node.wantUsable(t, repository+":1", served)
}
