package importer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/importer/internal/differ"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

var native = importer.Options{Owner: "a", Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}}

// edited is an app whose large layer changes a little in each version.
type edited struct {
	t       *testing.T
	store   nodetest.Store
	data    []byte
	other   nodetest.Layer // as large, and never changed
	version int

	layer nodetest.Layer
	image nodetest.Image
}

func newEdited(t *testing.T, store nodetest.Store, size int) *edited {
	e := &edited{t: t, store: store, data: make([]byte, size), other: store.Random(t, int64(size))}
	_, _ = rand.Read(e.data)
	return e.edit()
}

func (e *edited) edit() *edited {
	e.version++
	e.data = slices.Insert(e.data, len(e.data)/2, []byte(rand.Text())...)
	e.layer = e.store.Files(e.t, map[string][]byte{"app": e.data}, map[string]string{"link": "app"})
	e.image = e.store.Image(e.t, e.layer, e.other)
	return e
}

func (e *edited) ref() string { return fmt.Sprint("app:", e.version) }

// outcomes collects what a source reports.
type outcomes struct {
	mu  sync.Mutex
	all []importer.Delta
}

func deltaSource(t *testing.T, from, cache content.Provider) (content.Provider, *outcomes) {
	deltas, o := importer.NewDeltas(importer.DeltaOptions{Cache: cache, TempDir: t.TempDir(), Always: true}), &outcomes{}
	t.Cleanup(func() { must(t, deltas.Close()) })
	return deltas.Source(from, "app", func(d importer.Delta) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.all = append(o.all, d)
	}), o
}

// deploy tags the current version, and returns the bytes that it took and what became of its deltas.
func (e *edited) deploy(node counted, from, cache content.Provider) (int64, []importer.Delta) {
	e.t.Helper()
	source, o := deltaSource(e.t, from, cache)
	before := node.written.Load()
	must(e.t, node.Tag(e.t.Context(), e.ref(), e.image.Descriptor, source))
	sent := node.written.Load() - before
	node.wantUsable(e.t, e.ref(), e.image)
	r, err := node.Content().ReaderAt(e.t.Context(), e.layer.Descriptor)
	must(e.t, err)
	blob := make([]byte, r.Size())
	_, err = r.ReadAt(blob, 0)
	must(e.t, err)
	if digest.FromBytes(blob) != e.layer.Digest {
		e.t.Fatal("the node has another layer than was built")
	}
	return sent, o.all
}

func (e *edited) wantDelta(node counted, from, cache content.Provider) {
	e.t.Helper()
	if sent, got := e.deploy(node, from, cache); sent > 30<<10 || len(got) != 1 || got[0].Err != nil || got[0].Sent == 0 || got[0].Sent > sent {
		e.t.Fatalf("version %d took %d bytes: %+v", e.version, sent, got)
	}
}

func (e *edited) wantWhole(node counted, reason string) {
	e.t.Helper()
	if sent, got := e.deploy(node, e.store, e.store); sent < e.layer.Size || len(got) != 1 || !strings.Contains(fmt.Sprint(got[0].Err), reason) {
		e.t.Fatalf("version %d took %d bytes, and should go whole for %q: %+v", e.version, sent, reason, got)
	}
}

// stored lists the node's containers, shims, mounts, blobs, unfinished writes and snapshots, after a collection.
func stored(m *nodetest.Machine) []string {
	return strings.Fields(m.Sh(`ctr="/usr/local/bin/ctr -n k8s.io"; $ctr leases create --id nudge >/dev/null; $ctr leases rm --sync nudge >/dev/null
		$ctr containers ls -q; grep -ls '^State:.[^Z]' $(grep -ls '^Name:.containerd-shim' /proc/[0-9]*/status) /dev/null || true
		grep -o 'shipit-v1-assemble[^ /]*' /proc/mounts || true
		cd /var/lib/main; find *.content -type f; find *.overlayfs/snapshots -mindepth 1 -maxdepth 1`))
}

func wantEmpty(t *testing.T, m *nodetest.Machine, node counted) {
	t.Helper()
	_, err := node.Retain(t.Context(), nil)
	must(t, err)
	var left []string
	defer func() { t.Log("last seen on the node:", left) }()
	nodetest.Eventually(t, "nothing is left", func() bool { left = stored(m); return len(left) == 0 })
}

func TestLayerTravelsAsDelta(t *testing.T) {
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		node, app := connect(t, m, native), newEdited(t, store, 400<<10)
		if _, got := app.deploy(node, store, store); len(got) > 0 {
			t.Errorf("the first image has no base, yet: %+v", got)
		}
		app.edit().wantDelta(node, store, store)

		t.Log("the base may be a delta's result, and the only image that is left")
		_, err := node.Retain(t.Context(), []string{app.ref()})
		must(t, err)
		app.edit().wantDelta(node, store, store)

		t.Log("with no cache, the base comes from the node")
		app.edit().wantDelta(node, store, nil)

		t.Log("a damaged base")
		m.Sh(`printf damage | dd of="$(echo /var/lib/main/*.content/blobs/sha256/$1)" seek=9 conv=notrunc`, app.layer.Digest.Encoded())
		app.edit().wantWhole(node, "could not decompress the earlier layer")

		t.Log("containerd refuses a layer that was rebuilt wrongly")
		base := app.layer
		m.Sh(`cat "$2" >"$(echo /var/lib/main/*.content/blobs/sha256/$1)"`, base.Digest.Encoded(), onMachine(t, m, store, store.Random(t, 500<<10)))
		app.edit().wantWhole(node, "another digest")

		t.Log("the node has lost the base")
		_, err = node.Retain(t.Context(), []string{app.ref()})
		must(t, err)
		m.Ctr("content", "rm", app.layer.Digest.String())
		if sent, _ := app.edit().deploy(node, store, store); sent < app.layer.Size {
			t.Errorf("sent only %d bytes", sent)
		}

		t.Log("a layer from another encoder")
		app.edit()
		app.layer = recompressed(t, store, app.layer)
		app.image = store.Image(t, app.layer, app.other)
		app.wantWhole(node, "compression cannot be reproduced")

		t.Log("a layer with nothing in common")
		_, _ = rand.Read(app.data)
		app.edit().wantWhole(node, "too much")
		wantEmpty(t, m, node)
	})
}

// onMachine copies a blob to where the machine sees it.
func onMachine(t *testing.T, m *nodetest.Machine, store nodetest.Store, layer nodetest.Layer) string {
	data, err := os.ReadFile(store.Path(layer.Descriptor))
	must(t, err)
	must(t, os.WriteFile(m.Dir+"/blob", data, 0o644))
	return m.Dir + "/blob"
}

func recompressed(t *testing.T, store nodetest.Store, layer nodetest.Layer) nodetest.Layer {
	data, err := os.ReadFile(store.Path(layer.Descriptor))
	must(t, err)
	plain, err := zstd.NewReader(bytes.NewReader(data))
	must(t, err)
	defer plain.Close()
	var blob bytes.Buffer
	w, err := zstd.NewWriter(&blob)
	must(t, err)
	_, err = io.Copy(w, plain)
	must(t, errors.Join(err, w.Close()))
	layer.Digest, layer.Size = digest.FromBytes(blob.Bytes()), int64(blob.Len())
	must(t, os.WriteFile(store.Path(layer.Descriptor), blob.Bytes(), 0o644))
	return layer
}

func TestNodeThatGotADeltaIsASource(t *testing.T) {
	t.Parallel()
	store := nodetest.NewStore(t)
	first, m := connect(t, nodetest.NewNode(t, "1.6"), native), nodetest.NewNode(t, "2.4")
	second, app := connect(t, m, native), newEdited(t, store, 400<<10)
	app.deploy(first, store, store)
	app.edit().wantDelta(first, store, store)
	app.deploy(second, first.Content(), nil)
	app.edit().wantDelta(first, store, store)
	app.wantDelta(second, first.Content(), nil)

	t.Log("a node that cannot run the container")
	m.Sh(`mount -t tmpfs -o ro none /run/main-state/io.containerd.runtime.v2.task`)
	app.edit().wantWhole(second, "read-only file system")
	wantEmpty(t, m, second)
}

func TestSoakRenamedFileIsADelta(t *testing.T) {
	labtest.Soak(t)
	store := nodetest.NewStore(t)
	node, app := connect(t, nodetest.NewNode(t, "2.4"), native), newEdited(t, store, 400<<10)
	app.image = store.Image(t, app.layer)
	app.deploy(node, store, store)
	for name, cache := range map[string]content.Provider{"cached": store, "uncached": nil} {
		app.edit()
		app.layer = store.Files(t, map[string][]byte{name: app.data}, nil)
		app.image = store.Image(t, app.layer)
		app.wantDelta(node, store, cache)
	}
}

func TestSoakUnrelatedLayerIsNoBase(t *testing.T) {
	labtest.Soak(t)
	store := nodetest.NewStore(t)
	node, app := connect(t, nodetest.NewNode(t, "2.4"), native), newEdited(t, store, 400<<10)
	app.deploy(node, store, store)
	for name, cache := range map[string]content.Provider{"cached": store, "uncached": nil} {
		app.edit()
		_, _ = rand.Read(app.data)
		app.layer = store.Files(t, map[string][]byte{name: app.data}, nil)
		app.image = store.Image(t, app.layer, app.other)
		if sent, got := app.deploy(node, store, cache); sent < app.layer.Size || len(got) > 0 {
			t.Errorf("%s: a new layer took %d bytes, and is reported as %+v", name, sent, got)
		}
	}
}

func TestSoakDiskFillsUpDuringADelta(t *testing.T) {
	labtest.Soak(t)
	m, store := nodetest.NewMachine(t, "2.4"), nodetest.NewStore(t)
	// Two unpacked versions fit, but not one with the program and the decompressed base.
	m.Sh(`d=/var/lib/main/io.containerd.snapshotter.v1.overlayfs; mkdir -p $d; mount -t tmpfs -o size=6600k none $d`)
	m.StartContainerd("main", "2.4", nodetest.Socket, "")
	node, app := connect(t, m, native), newEdited(t, store, 1500<<10)
	app.deploy(node, store, store)
	app.edit().wantWhole(node, "could not decompress the earlier layer")
	wantEmpty(t, m, node)
}

// cutConn ends, and cancels the import, at a write that names the assembler's container.
type cutConn struct {
	net.Conn
	left   *atomic.Int64
	cancel func()
}

func (c cutConn) Write(b []byte) (int, error) {
	if bytes.Contains(b, []byte("shipit-v1-assemble-")) && c.left.Add(-1) < 0 {
		c.cancel()
		return 0, errors.Join(net.ErrClosed, c.Close())
	}
	return c.Conn.Write(b)
}

// The number of calls after which each step of rebuilding a layer is done.
const created, started, patched, committed = 4, 5, 6, 8

// interruptDeltas ends the connection for good, as when shipit is killed, after each number of the
// calls that rebuild a layer. The next import must still be a delta, and remove what was left.
func interruptDeltas(t *testing.T, m *nodetest.Machine, store nodetest.Store, calls ...int64) {
	node, app := connect(t, m, native), newEdited(t, store, 400<<10)
	app.deploy(node, store, store)
	containers := 0
	for _, allowed := range calls {
		ctx, cancel := context.WithCancel(t.Context())
		left := new(atomic.Int64)
		left.Store(allowed)
		killed, err := importer.Connect(ctx, func(context.Context) (net.Conn, error) {
			conn, err := m.Dial(ctx)
			return cutConn{conn, left, cancel}, err
		}, native)
		must(t, err)
		source, _ := deltaSource(t, store, store)
		err = killed.Stage(ctx, app.edit().image.Descriptor, source, nil)
		must(t, killed.Close())
		if (err != nil || allowed < committed) && !errors.Is(err, context.Canceled) || ctx.Err() == nil {
			t.Fatalf("after %d calls: %v", allowed, err)
		}
		cancel()
		containers += len(strings.Fields(m.Ctr("containers", "ls", "-q")))
		if allowed < committed {
			app.wantDelta(node, store, store)
		} else if sent, got := app.deploy(node, store, store); sent > 30<<10 || len(got) > 0 {
			t.Fatalf("the rebuilt layer was sent again, in %d bytes: %+v", sent, got)
		}
		_, err = node.Retain(t.Context(), []string{app.ref()})
		must(t, err)
	}
	if containers == 0 {
		t.Error("no interruption met the container")
	}
	wantEmpty(t, m, node)
}

func TestInterruptedDeltaLeavesNothing(t *testing.T) {
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		interruptDeltas(t, m, store, created, started, patched)
	})
}

func TestSoakDeltaInterruptedAtEachCall(t *testing.T) {
	labtest.Soak(t)
	eachVersion(t, func(t *testing.T, m *nodetest.Machine, store nodetest.Store) {
		interruptDeltas(t, m, store, 0, 1, 2, 3, 4, 5, 6, 7, committed, committed+1)
	})
}

// stalled holds back the reads from which a patch is made.
type stalled struct {
	content.Provider
	until func()
}

func (s stalled) ReaderAt(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	r, err := s.Provider.ReaderAt(ctx, blob)
	return stalledReader{r, s.until}, err
}

type stalledReader struct {
	blob  content.ReaderAt
	until func()
}

func (r stalledReader) Size() int64  { return r.blob.Size() }
func (r stalledReader) Close() error { return r.blob.Close() }

func (r stalledReader) ReadAt(p []byte, offset int64) (int, error) {
	if len(p) > differ.HeadSize {
		r.until()
	}
	return r.blob.ReadAt(p, offset)
}

func TestSoakPatchThatOutlastsTheProgram(t *testing.T) {
	labtest.Soak(t)
	m, store := nodetest.NewNode(t, "2.4"), nodetest.NewStore(t)
	node, app := connect(t, m, native), newEdited(t, store, 400<<10)
	app.deploy(node, store, store)
	var gaveUp bool
	app.edit().wantDelta(node, stalled{store, sync.OnceFunc(func() {
		for start := time.Now(); !gaveUp && time.Since(start) < time.Minute; time.Sleep(time.Second) {
			gaveUp = strings.Contains(m.Ctr("tasks", "ls"), "STOPPED")
		}
	})}, store)
	if !gaveUp {
		t.Error("the program did not end by itself")
	}
	wantEmpty(t, m, node)
}

func TestSoakHundredDeltasLeaveNoGrowth(t *testing.T) {
	labtest.Soak(t)
	m, store := nodetest.NewNode(t, "1.6"), nodetest.NewStore(t)
	node, app := connect(t, m, native), newEdited(t, store, 300<<10)
	app.deploy(node, store, store)
	_, err := node.Retain(t.Context(), []string{app.ref()})
	must(t, err)
	before := stored(m)
	for range 100 {
		app.edit().wantDelta(node, store, store)
		_, err := node.Retain(t.Context(), []string{app.ref()})
		must(t, err)
	}
	if after := stored(m); len(after) != len(before) {
		t.Errorf("the node had %q, and has %q", before, after)
	}
}
