package fleet_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

var must = nodetest.Must

func unique() string { return strings.ToLower(rand.Text()[:16]) }

// target is a node, one connection to it, and another for checking what the first did.
type target struct {
	opts fleet.Options
	node *corev1.Node
	ctr  func(args ...string) string
	// shared says that other tests use the node. Any of them may be the one to remove an image with no owner.
	shared bool
}

func nodeObject(name, machineID string, addresses ...string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Status.NodeInfo = corev1.NodeSystemInfo{MachineID: machineID, BootID: machineID, Architecture: runtime.GOARCH}
	for _, address := range addresses {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
	}
	return node
}

func overSSH(t *testing.T, m *nodetest.Machine, user string) target {
	if m.Address == "" {
		m.StartSSH()
	}
	return target{
		opts: fleet.Options{SSHUser: user, SSHConfig: m.SSHConfig, CacheDir: t.TempDir(), Owner: unique()},
		node: nodeObject(m.Address, m.ID, m.Address), ctr: m.Ctr,
	}
}

func (tg target) tryReach(t *testing.T) (*fleet.Node, error) {
	f := fleet.New(tg.opts)
	t.Cleanup(f.Close)
	return f.Reach(t.Context(), tg.node)
}

func (tg target) reach(t *testing.T) *fleet.Node {
	t.Helper()
	n, err := tg.tryReach(t)
	must(t, err)
	return n
}

// ship stages and tags an image, and returns the bytes sent.
func ship(t *testing.T, n *fleet.Node, ref string, image ocispec.Descriptor, from content.Provider) (sent int64) {
	t.Helper()
	must(t, n.Stage(t.Context(), image, from, func(now, _ int64) { sent = now }))
	must(t, n.Tag(t.Context(), ref, image, from))
	return sent
}

func wantImage(t *testing.T, n *fleet.Node, ref string, want digest.Digest) {
	t.Helper()
	found, err := n.Lookup(t.Context(), ref)
	if err != nil || found.ID != want || found.Usable != (want != "") {
		t.Fatalf("Lookup(%s) = %+v, %v; want %q", ref, found, err, want)
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("want an error with %q, got: %v", text, err)
		}
	}
}

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("want %q, got: %v", want, err)
	}
}

// TestImport runs the suite over each transport that needs no cluster. The others have tests of their own.
func TestImport(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, version, user, connection string }{
		{"local", "2.4", "", "local"},
		{"ssh as root", "1.6", "root", "ssh root@"},
		{"sudo with a password", "2.4", "asked", ", sudo with a password, "},
		{"sudo for ctr only", "1.6", "ctrfree", ", sudo, ctr"},
	} {
		t.Run(c.name, func(t *testing.T) { importAs(t, c.version, c.user, c.connection) })
	}
}

func TestSoakImportThroughNewCtr(t *testing.T) {
	labtest.Soak(t)
	importAs(t, "2.4", "ctrasked", ", sudo with a password, ctr")
}

// importAs runs the suite on a throw-away node: over ssh, or with no user through its socket.
func importAs(t *testing.T, version, user, connection string) {
	t.Parallel()
	m := nodetest.NewNode(t, version)
	tg := overSSH(t, m, user)
	if user == "" {
		tg.opts.Nodes = map[string]fleet.Override{tg.node.Name: {Via: "local", Socket: m.Path(nodetest.Socket)}}
	}
	if strings.HasSuffix(user, "asked") {
		tg.opts.Passwords = transport.NewPasswords(func(context.Context, string) (string, error) { return nodetest.Password, nil })
	}
	suite(t, tg, connection)
}

// suite is what must hold over every transport. Its steps build on each other.
func suite(t *testing.T, tg target, connection string) {
	ctx, store, app := t.Context(), nodetest.NewStore(t), "suite/"+unique()
	n := tg.reach(t)
	if report := n.Check(ctx); !strings.Contains(report.Connection, connection) || report.Snapshotter != "overlayfs" {
		t.Fatalf("want the connection %q and overlayfs, got %+v", connection, report)
	}
	if !strings.HasSuffix(connection, "ctr") {
		deltaSuite(t, tg)
	}
	base, topA, topB := store.Random(t, 3<<20), store.Random(t, 50<<10), store.Random(t, 100)
	a, b := store.Image(t, base, topA), store.Image(t, base, topB)
	own := func(image nodetest.Image, top nodetest.Layer) int64 { return image.Size + image.Config.Size + top.Size }

	t.Log("images staged at once send what they share once, and have no name yet")
	if missing, err := n.Missing(ctx, a.Descriptor, store); err != nil || missing != base.Size+own(a, topA) {
		t.Fatalf("Missing = %d, %v; want %d", missing, err, base.Size+own(a, topA))
	}
	var sent [2]atomic.Int64
	var g errgroup.Group
	for i, image := range []nodetest.Image{a, b} {
		g.Go(func() error { return n.Stage(ctx, image.Descriptor, store, func(now, _ int64) { sent[i].Store(now) }) })
	}
	must(t, g.Wait())
	if got, want := sent[0].Load()+sent[1].Load(), base.Size+own(a, topA)+own(b, topB); got != want {
		t.Fatalf("sent %d bytes, want %d", got, want)
	}
	wantImage(t, n, app+":a", "")

	t.Log("a name is pinned, can be given twice, and is never moved")
	for range 2 {
		must(t, n.Tag(ctx, app+":a", a.Descriptor, store))
	}
	wantIs(t, n.Tag(ctx, app+":a", b.Descriptor, store), fleet.ErrTagTaken)
	must(t, n.Tag(ctx, app+":b", b.Descriptor, store))
	wantImage(t, n, app+":a", a.Config.Digest)
	if row := tg.ctr("images", "ls", "name==docker.io/"+app+":a"); !strings.Contains(row, "io.cri-containerd.pinned=pinned") {
		t.Fatalf("not pinned:\n%s", row)
	}

	t.Log("the node serves its blobs")
	got, err := content.ReadBlob(ctx, n.Content(), base.Descriptor)
	must(t, err)
	if want, _ := os.ReadFile(store.Path(base.Descriptor)); !bytes.Equal(got, want) {
		t.Fatal("the blob came back changed")
	}

	t.Log("a layer that the node has only unpacked gets its blob back")
	wantComplete := func(ref string, want bool) {
		t.Helper()
		row := tg.ctr("images", "check", "name==docker.io/"+ref)
		if !strings.Contains(row, ref) || strings.Contains(row, "incomplete") == want {
			t.Fatalf("want complete: %t, got:\n%s", want, row)
		}
	}
	tg.ctr("content", "rm", base.Digest.String())
	wantComplete(app+":a", false)
	n = tg.reach(t) // a connection remembers which blobs it has sent
	// Nothing has to travel if containerd has not yet collected the removed blob's file.
	if sent := ship(t, n, app+":a", a.Descriptor, store); sent != base.Size && sent != 0 {
		t.Fatalf("sent %d bytes, want %d", sent, base.Size)
	}
	wantComplete(app+":a", true)

	t.Log("if the source lacks that blob too, the image is incomplete, and can still start")
	tg.ctr("content", "rm", base.Digest.String())
	baseBlob, err := os.ReadFile(store.Path(base.Descriptor))
	must(t, err)
	must(t, os.Remove(store.Path(base.Descriptor)))
	topC := store.Random(t, 100)
	c := store.Image(t, base, topC)
	n = tg.reach(t)
	wantIs(t, n.Stage(ctx, c.Descriptor, store, nil), fleet.ErrIncomplete)
	must(t, n.Tag(ctx, app+":c", c.Descriptor, store))
	must(t, os.WriteFile(store.Path(base.Descriptor), baseBlob, 0o600))
	wantImage(t, n, app+":c", c.Config.Digest)

	t.Log("a bad source is told from other failures, and can be repaired")
	bad := store.Random(t, 100<<10)
	d := store.Image(t, base, bad)
	good, err := os.ReadFile(store.Path(bad.Descriptor))
	must(t, err)
	must(t, os.WriteFile(store.Path(bad.Descriptor), make([]byte, bad.Size), 0o600))
	wantIs(t, n.Stage(ctx, d.Descriptor, store, nil), fleet.ErrCorrupt)
	must(t, os.Remove(store.Path(bad.Descriptor)))
	wantIs(t, n.Stage(ctx, d.Descriptor, store, nil), fleet.ErrUnavailable)
	must(t, os.WriteFile(store.Path(bad.Descriptor), good, 0o600))
	must(t, n.Stage(ctx, d.Descriptor, store, nil))

	t.Log("a second owner, whose node says that it is arm64, gets only that platform")
	second := tg
	second.opts.Owner, second.node = unique(), tg.node.DeepCopy()
	second.node.Status.NodeInfo.Architecture = "arm64"
	other := second.reach(t)
	armLayer, amdLayer := store.Random(t, 100), store.Random(t, 100)
	arm, amd := store.ImageFor(t, "arm64", armLayer), store.ImageFor(t, "amd64", amdLayer)
	wantIs(t, other.Stage(ctx, amd.Descriptor, store, nil), fleet.ErrUnavailable)
	ship(t, other, app+":multi", store.Index(t, amd, arm), store)
	wantImage(t, other, app+":multi", arm.Config.Digest)
	held := tg.ctr("content", "ls", "-q")
	for blob, want := range map[digest.Digest]bool{arm.Digest: true, armLayer.Digest: true, amd.Digest: false, amd.Config.Digest: false, amdLayer.Digest: false} {
		if strings.Contains(held, blob.String()) != want {
			t.Fatalf("containerd holds %s: %t, want %t", blob, !want, want)
		}
	}

	t.Log("an image goes with its last owner, and one that shipit did not make stays")
	must(t, other.Claim(ctx, app+":b"))
	wantIs(t, other.Claim(ctx, app+":absent"), fleet.ErrUnavailable)
	foreign := "docker.io/" + app + ":c"
	tg.ctr("images", "label", "--replace-all", foreign, "io.cri-containerd.image=managed")
	must(t, n.Claim(ctx, foreign))
	must(t, n.Tag(ctx, foreign, c.Descriptor, store))
	retain := func(n *fleet.Node, keep []string, want ...string) {
		t.Helper()
		removed, err := n.Retain(ctx, keep)
		removed = slices.DeleteFunc(removed, func(name string) bool { return !strings.HasPrefix(name, app) })
		for _, name := range want {
			if tg.shared && !slices.Contains(removed, name) {
				nodetest.Eventually(t, "another has removed "+name, func() bool { return tg.ctr("images", "ls", "-q", "name==docker.io/"+name) == "" })
				removed = append(removed, name)
			}
		}
		slices.Sort(removed)
		if err != nil || !slices.Equal(removed, want) {
			t.Fatalf("Retain removed %v, %v; want %v", removed, err, want)
		}
	}
	retain(n, []string{app + ":a"})
	retain(n, nil, app+":a")
	wantImage(t, n, app+":b", b.Config.Digest)
	retain(other, nil, app+":b", app+":multi")
	if row := tg.ctr("images", "ls", "name=="+foreign); !strings.Contains(row, foreign) || strings.Contains(row, "shipit") || strings.Contains(row, "pinned") {
		t.Fatalf("the foreign image was touched:\n%s", row)
	}
	defer tg.ctr("images", "rm", foreign, c.Config.Digest.String())

	t.Log("the space has come back")
	gone := []string{tg.opts.Owner, second.opts.Owner, armLayer.DiffID.String()}
	for _, layer := range []nodetest.Layer{topA, topB, bad} {
		gone = append(gone, layer.Digest.String(), identity.ChainID([]digest.Digest{base.DiffID, layer.DiffID}).String())
	}
	allGone := func() bool {
		left := tg.ctr("content", "ls", "-q") + tg.ctr("content", "active") + tg.ctr("snapshots", "ls") + tg.ctr("leases", "ls") + tg.ctr("images", "ls")
		gone = slices.DeleteFunc(gone, func(name string) bool { return !strings.Contains(left, name) })
		return len(gone) == 0
	}
	if tg.shared {
		nodetest.Eventually(t, "the space has come back", allGone)
	} else if !allGone() {
		t.Errorf("still there: %v", gone)
	}
}
