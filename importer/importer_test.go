package importer_test

// These tests break containerd and the connection to it. What must hold over every transport is in
// the suite of internal/node/fleet.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

var must = nodetest.Must

func eachVersion(t *testing.T, test func(*testing.T, *nodetest.Machine, nodetest.Store)) {
	t.Parallel()
	for _, version := range nodetest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, nodetest.NewNode(t, version), nodetest.NewStore(t))
		})
	}
}

// counted is a node, and the bytes written to it.
type counted struct {
	*importer.Node
	written *atomic.Int64
}

type countingConn struct {
	net.Conn
	written *atomic.Int64
}

func (c countingConn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.written.Add(int64(n))
	return n, err
}

func connect(t *testing.T, m *nodetest.Machine, opts importer.Options) counted {
	t.Helper()
	written := new(atomic.Int64)
	node, err := importer.Connect(t.Context(), func(ctx context.Context) (net.Conn, error) {
		conn, err := m.Dial(ctx)
		return countingConn{conn, written}, err
	}, opts)
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	return counted{node, written}
}

func (c counted) wantUsable(t *testing.T, ref string, image nodetest.Image) {
	t.Helper()
	if found, err := c.Lookup(t.Context(), ref); found.ID != image.Config.Digest || !found.Usable || err != nil {
		t.Fatalf("Lookup(%s) = %+v, %v", ref, found, err)
	}
}

// tripwire is a source that calls trip before it serves a blob past an offset.
type tripwire struct {
	nodetest.Store
	blob   ocispec.Descriptor
	offset int64
	trip   func() error
}

func (w tripwire) ReaderAt(ctx context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	r, err := w.Store.ReaderAt(ctx, desc)
	if err != nil || desc.Digest != w.blob.Digest {
		return r, err
	}
	return trippingReader{r, w}, nil
}

type trippingReader struct {
	content.ReaderAt
	wire tripwire
}

func (r trippingReader) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= r.wire.offset {
		if err := r.wire.trip(); err != nil {
			return 0, err
		}
	}
	return r.ReaderAt.ReadAt(p, offset)
}

// interrupt leaves a node with the first layer unpacked and over 5 MB of the second.
func interrupt(t *testing.T, m *nodetest.Machine, store nodetest.Store, opts importer.Options) (nodetest.Image, nodetest.Layer) {
	t.Helper()
	first, second := store.Random(t, 4<<20), store.Random(t, 8<<20)
	image := store.Image(t, first, second)
	stopped := errors.New("stopped")
	node := connect(t, m, opts)
	err := node.Stage(t.Context(), image.Descriptor, tripwire{store, second.Descriptor, 5 << 20, func() error {
		nodetest.Eventually(t, "the first layer is unpacked and the second under way", func() bool {
			return strings.Contains(m.Ctr("snapshots", "ls"), first.DiffID.String()) && strings.Contains(m.Ctr("content", "active"), "6.19")
		})
		return stopped
	}}, nil)
	if !errors.Is(err, stopped) {
		t.Fatalf("Stage: %v", err)
	}
	must(t, node.Close())
	return image, second
}

func TestInterruptedImportResumes(t *testing.T) {
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		image, _ := interrupt(t, m, store, importer.Options{Owner: "a"})
		node := connect(t, m, importer.Options{Owner: "a"})
		must(t, node.Tag(t.Context(), "app:1", image.Descriptor, store))
		node.wantUsable(t, "app:1", image)
		if sent := node.written.Load(); sent > 3<<20 {
			t.Errorf("sent %d bytes, though about 2 MB were missing", sent)
		}
		_, err := node.Retain(t.Context(), []string{"app:1"})
		must(t, err)
		if leases := m.Ctr("leases", "ls", "-q"); leases != "" {
			t.Errorf("leases are left: %s", leases)
		}

		t.Log("a damaged partial blob is sent again, not blamed on the source")
		image, _ = interrupt(t, m, store, importer.Options{Owner: "a"})
		m.Sh(`printf damage | dd of="$(echo /var/lib/main/*.content/ingest/*/data)" conv=notrunc`)
		must(t, node.Tag(t.Context(), "app:2", image.Descriptor, store))
		node.wantUsable(t, "app:2", image)
	})
}

func TestAbandonedImportExpires(t *testing.T) {
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		node := connect(t, m, importer.Options{Owner: "a"}.WithLeaseTime(5*time.Second))
		first, second := store.Random(t, 100), store.Random(t, 4<<20)
		stopped := errors.New("stopped")
		must(t, node.Stage(t.Context(), store.Image(t, first).Descriptor, store, nil))
		source := tripwire{store, second.Descriptor, 2 << 20, func() error { return stopped }}
		if err := node.Stage(t.Context(), store.Image(t, second).Descriptor, source, nil); !errors.Is(err, stopped) {
			t.Fatal(err)
		}
		must(t, node.Close())
		nodetest.Eventually(t, "no lease, blob, partial blob or snapshot is left", func() bool {
			// containerd collects after a deletion, of which a working node has plenty.
			m.Sh(`/usr/local/bin/ctr leases create --id nudge; /usr/local/bin/ctr leases rm --sync nudge`)
			return m.Ctr("leases", "ls", "-q") == "" && m.Sh(`cd /var/lib/main; find *.content -type f; find *.overlayfs/snapshots -mindepth 1`) == ""
		})
	})
}

func TestContainerdRestartsMidImport(t *testing.T) {
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		node := connect(t, m, importer.Options{Owner: "a"})
		base, big := store.Random(t, 100), store.Random(t, 8<<20)
		old := store.Image(t, base)
		must(t, node.Tag(t.Context(), "app:old", old.Descriptor, store))
		m.Ctr("content", "rm", base.Digest.String())
		must(t, os.Remove(store.Path(base.Descriptor)))

		image := store.Image(t, base, big)
		restart := sync.OnceFunc(m.RestartContainerd)
		must(t, node.Tag(t.Context(), "app:new", image.Descriptor, tripwire{store, big.Descriptor, 4 << 20, func() error { restart(); return nil }}))
		node.wantUsable(t, "app:new", image)
		node.wantUsable(t, "app:old", old) // CRI has loaded it anew, with no blob for its layer
	})
}

func TestSoakContainerdStaysDown(t *testing.T) {
	labtest.Soak(t)
	t.Parallel()
	m := nodetest.NewNode(t, "1.6")
	node := connect(t, m, importer.Options{Owner: "a"})
	m.SignalContainerd("main", "KILL")
	_, err := node.Lookup(t.Context(), "app:1")
	if err == nil || !strings.Contains(err.Error(), "not back within 15s") || !strings.Contains(err.Error(), "connection refused") {
		t.Fatalf("got %v", err)
	}
}

// With no Disk in its options, the importer learns of a full disk from containerd.
func TestDiskFillsUp(t *testing.T) {
	t.Parallel()
	m, store := nodetest.NewMachine(t, "2.4"), nodetest.NewStore(t)
	m.Sh(`d=/var/lib/main/io.containerd.content.v1.content; mkdir -p $d; mount -t tmpfs -o size=4m none $d`)
	m.StartContainerd("main", "2.4", nodetest.Socket, "")
	node := connect(t, m, importer.Options{Owner: "a"})
	if err := node.Stage(t.Context(), store.Image(t, store.Random(t, 6<<20)).Descriptor, store, nil); !errors.Is(err, importer.ErrDiskFull) {
		t.Fatalf("got %v", err)
	}
	must(t, node.Stage(t.Context(), store.Image(t, store.Random(t, 2<<20)).Descriptor, store, nil)) // the partial blob has gone
}

func TestPreloadedLayerIsSentOnce(t *testing.T) {
	t.Parallel()
	m, store := nodetest.NewNode(t, "1.6"), nodetest.NewStore(t)
	node := connect(t, m, importer.Options{Owner: "a"})
	layer := store.Random(t, 4<<20)
	image := store.Image(t, layer, layer)
	var g errgroup.Group
	for range 3 {
		g.Go(func() error { _, err := node.Preload(t.Context(), layer.Descriptor, store); return err })
		g.Go(func() error { return node.Tag(t.Context(), "app:1", image.Descriptor, store) })
	}
	must(t, g.Wait())
	node.wantUsable(t, "app:1", image)
	if sent := node.written.Load(); sent > layer.Size+100<<10 {
		t.Errorf("sent %d bytes for a layer of %d", sent, layer.Size)
	}

	upper, fresh := store.Random(t, 100), store.Random(t, 100)
	must(t, node.Tag(t.Context(), "app:2", store.Image(t, layer, upper).Descriptor, store))
	node.Finish(t.Context())
	m.Ctr("content", "rm", upper.Digest.String())
	for _, c := range []struct {
		layer nodetest.Layer
		want  int64
	}{{layer, 0}, {upper, upper.Size}, {fresh, fresh.Size}} {
		if sent, err := node.Preload(t.Context(), c.layer.Descriptor, store); sent != c.want || err != nil {
			t.Errorf("Preload = %d, %v; want %d", sent, err, c.want)
		}
	}
}

func TestOwnersRaceForOneName(t *testing.T) {
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		image := store.Image(t, store.Random(t, 100))
		var g errgroup.Group
		for _, owner := range []string{"a", "b", "c"} {
			node := connect(t, m, importer.Options{Owner: owner})
			g.Go(func() error {
				for range 15 {
					if err := node.Tag(t.Context(), "app:1", image.Descriptor, store); err != nil {
						return err
					}
					if found, err := node.Lookup(t.Context(), "app:1"); found.ID == "" {
						return fmt.Errorf("%s lost its image to another owner (%v)", owner, err)
					}
					if _, err := node.Retain(t.Context(), nil); err != nil {
						return err
					}
				}
				return nil
			})
		}
		must(t, g.Wait())
	})
}

func TestRetainRemovesRecordByID(t *testing.T) {
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		node := connect(t, m, importer.Options{Owner: "a"})
		image := store.Image(t, store.Random(t, 100))
		must(t, node.Tag(t.Context(), "app:1", image.Descriptor, store))
		m.Ctr("images", "label", "docker.io/library/app:1", "io.cri-containerd.image=")
		nodetest.Eventually(t, "CRI adds its record", func() bool {
			return strings.Count(m.Ctr("images", "ls"), "image=managed") == 2
		})
		_, err := node.Retain(t.Context(), nil)
		must(t, err)
		if left := m.Ctr("images", "ls", "-q") + m.Ctr("content", "ls", "-q"); left != "" {
			t.Errorf("left on the node:\n%s", left)
		}
	})
}

func TestImageMovesFromNodeToNode(t *testing.T) {
	t.Parallel()
	store := nodetest.NewStore(t)
	image := store.Image(t, store.Random(t, 3<<20))
	source := connect(t, nodetest.NewNode(t, "1.6"), importer.Options{Owner: "a"})
	must(t, source.Tag(t.Context(), "app:1", image.Descriptor, store))
	must(t, os.RemoveAll(store.Dir))
	must(t, source.Tag(t.Context(), "app:2", image.Descriptor, store))
	other := connect(t, nodetest.NewNode(t, "2.4"), importer.Options{Owner: "a"})
	must(t, other.Tag(t.Context(), "app:1", image.Descriptor, source.Content()))
	other.wantUsable(t, "app:1", image)
}
