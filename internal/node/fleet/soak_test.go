package fleet_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

func TestEditSendsLittle(t *testing.T) {
	t.Parallel()
	m, store := nodetest.NewNode(t, "2.4"), nodetest.NewStore(t)
	tg, base := overSSH(t, m, "free"), store.Random(t, 2<<20)
	ship(t, tg.reach(t), "app:0", store.Image(t, base).Descriptor, store)
	before, n := m.Received(), tg.reach(t)
	ship(t, n, "app:1", store.Image(t, base, store.Random(t, 1000)).Descriptor, store)
	_, err := n.Retain(t.Context(), []string{"app:1"})
	must(t, err)
	sent := m.Received() - before
	t.Logf("%d bytes on the wire", sent)
	if sent > 50_000 {
		t.Error("too many for a layer of 1 kB")
	}
}

// TestSoakLatency prints the times that a deploy waits for, on the cluster's nodes.
func TestSoakLatency(t *testing.T) {
	labtest.Soak(t)
	for _, name := range []string{"node1", "node2"} {
		tg, _ := clusterNode(t, name)
		ctx, store, app := t.Context(), nodetest.NewStore(t), "latency/"+unique()
		base, times := store.Random(t, 1<<20), map[string][]time.Duration{}
		timed := func(step string, do func()) {
			start := time.Now()
			do()
			times[step] = append(times[step], time.Since(start))
		}
		for i := range 21 {
			f, ref, image := fleet.New(tg.opts), fmt.Sprint(app, ":", i), store.Image(t, base, store.Random(t, 1000))
			var n *fleet.Node
			var err error
			timed("reach", func() { n, err = f.Reach(ctx, tg.node); must(t, err) })
			n.Expect(ctx)
			time.Sleep(300 * time.Millisecond) // the build
			timed("stage", func() { must(t, n.Stage(ctx, image.Descriptor, store, nil)) })
			timed("tag", func() { must(t, n.Tag(ctx, ref, image.Descriptor, store)) })
			timed("lookup", func() { wantImage(t, n, ref, image.Config.Digest) })
			timed("retain", func() { _, err = n.Retain(ctx, []string{ref}); must(t, err) })
			timed("close", f.Close)
		}
		for _, step := range []string{"reach", "lookup", "stage", "tag", "retain", "close"} {
			later := slices.Sorted(slices.Values(times[step][1:]))
			t.Logf("%s %-6s first %v, then median %v, least %v", name, step, times[step][0], later[len(later)/2], later[0])
		}
		_, err := tg.reach(t).Retain(ctx, nil)
		must(t, err)
	}
}

func TestSoakFanOut(t *testing.T) {
	labtest.Soak(t)
	const nodes = 20
	ctx, store := t.Context(), nodetest.NewStore(t)
	var targets []target
	config := t.TempDir() + "/config"
	for i := range nodes {
		m := nodetest.NewNode(t, nodetest.Versions[i%2])
		targets = append(targets, overSSH(t, m, "free"))
		nodetest.Output(t, exec.Command("sh", "-c", `sed "s/^Host .*/Host $1/" "$2" >>"$3"`, "sh", m.Address, m.SSHConfig, config))
	}
	opts := targets[0].opts
	opts.SSHConfig = config
	deploy := func(what string, targets []target, image nodetest.Image) {
		f, start := fleet.New(opts), time.Now()
		defer f.Close()
		var g errgroup.Group
		for _, tg := range targets {
			g.Go(func() error {
				ref := "app:" + image.Digest.Encoded()
				n, err := f.Reach(ctx, tg.node)
				if err != nil {
					return err
				}
				if found, err := n.Lookup(ctx, ref); found.Usable || err != nil {
					return err
				}
				if err := n.Stage(ctx, image.Descriptor, store, nil); err != nil {
					return err
				}
				return n.Tag(ctx, ref, image.Descriptor, store)
			})
		}
		must(t, g.Wait())
		t.Logf("%2d nodes, %s: %v", len(targets), what, time.Since(start).Round(time.Millisecond))
	}
	for _, count := range []int{2, nodes} {
		base := store.Random(t, 30<<20)
		edited := store.Image(t, base, store.Random(t, 1000))
		deploy("a new image of 30 MB", targets[:count], store.Image(t, base))
		deploy("an edit", targets[:count], edited)
		deploy("nothing changed", targets[:count], edited)
	}
	var usage syscall.Rusage
	must(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	t.Logf("peak memory %d MB", usage.Maxrss>>10)
	if usage.Maxrss>>10 > 150 {
		t.Error("over 150 MB")
	}
}

func TestSoakLargeImage(t *testing.T) {
	labtest.Soak(t)
	m, store := nodetest.NewNode(t, "2.4"), nodetest.NewStore(t)
	tg, image := overSSH(t, m, "free"), store.Image(t, store.Random(t, 1<<30), store.Random(t, 1<<30))
	// The node shares this machine's disk. With no kubelet to ask, the import would have to leave 15% of it free.
	kubelet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"kubeletconfig": {"evictionHard": {"imagefs.available": "1Mi"}}}`)
	}))
	defer kubelet.Close()
	large := tg.job(store, image)
	large.Server = kubelet.URL
	cmd, start := large.in(t, exec.Command(self(t))), time.Now()
	nodetest.Output(t, cmd)
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
	t.Logf("2 GiB in %v, peak memory %d MB", time.Since(start).Round(time.Second), peak)
	if peak > 150 {
		t.Error("over 150 MB")
	}
	wantImage(t, tg.reach(t), "job:1", image.Config.Digest)
}
