package fleet_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

// job is an import for a copy of the test program to do: one that can be killed, measured or run
// as another user.
type job struct {
	Via, SSHUser, SSHConfig, HelperImage, Owner, Password, Store string
	Node                                                         *corev1.Node
	Image                                                        ocispec.Descriptor
	// HangAt is a number of bytes, after which the copy prints "hanging" and waits to be killed.
	HangAt int64
	// Server, if set, is the address of a stand-in for the API server.
	Server string
}

func TestMain(m *testing.M) {
	if text := os.Getenv("FLEET_TEST_JOB"); text != "" {
		if err := runJob(text); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func runJob(text string) (err error) {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	ctx, store := context.Background(), nodetest.Store{Dir: j.Store}
	opts := fleet.Options{Via: j.Via, SSHUser: j.SSHUser, SSHConfig: j.SSHConfig, HelperImage: j.HelperImage, Owner: j.Owner}
	opts.Passwords = transport.NewPasswords(func(_ context.Context, prompt string) (string, error) { fmt.Println(prompt); return j.Password, nil })
	if j.Via == "pod" {
		if opts.REST, err = restConfig(); err != nil {
			return err
		}
	}
	if j.Server != "" {
		opts.REST = &rest.Config{Host: j.Server}
	}
	f := fleet.New(opts)
	defer f.Close()
	n, err := f.Reach(ctx, j.Node)
	if err != nil {
		return err
	}
	fmt.Println(n.Check(ctx).Connection)
	if err := n.Stage(ctx, j.Image, store, func(sent, _ int64) {
		if j.HangAt > 0 && sent >= j.HangAt {
			fmt.Println("hanging")
			_, _ = os.Stdin.Read(make([]byte, 1))
			os.Exit(1)
		}
	}); err != nil {
		return err
	}
	return n.Tag(ctx, "job:1", j.Image, store)
}

func (tg target) job(store nodetest.Store, image nodetest.Image) job {
	o := tg.opts
	return job{Via: o.Via, SSHUser: o.SSHUser, SSHConfig: o.SSHConfig, HelperImage: o.HelperImage, Owner: o.Owner, Store: store.Dir, Node: tg.node, Image: image.Descriptor}
}

func (j job) in(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	text, err := json.Marshal(j)
	must(t, err)
	cmd.Env = append(os.Environ(), "FLEET_TEST_JOB="+string(text))
	return cmd
}

func self(t *testing.T) string {
	path, err := os.Executable()
	must(t, err)
	return path
}

// killMidway starts the job and ends it with SIGKILL.
func (j job) killMidway(t *testing.T) {
	t.Helper()
	cmd := j.in(t, exec.Command(self(t)))
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	var last string
	for lines := bufio.NewScanner(out); last != "hanging" && lines.Scan(); {
		last = lines.Text()
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	if last != "hanging" {
		t.Fatalf("the job ended by itself: %s", last)
	}
}

func TestKillLeavesNoRelay(t *testing.T) {
	t.Parallel()
	m, store := nodetest.NewNode(t, "1.6"), nodetest.NewStore(t)
	tg, image := overSSH(t, m, "free"), store.Image(t, store.Random(t, 12<<20))
	j := tg.job(store, image)
	j.HangAt = 10 << 20
	j.killMidway(t)
	nodetest.Eventually(t, "the relay ends", func() bool { return m.Sh(`pgrep -x sudo || true`) == "" })
	if sent := ship(t, tg.reach(t), "app:1", image.Descriptor, store); sent > 6<<20 {
		t.Errorf("sent %d bytes after 10 of 12 MB had gone", sent)
	}
}

func TestSoakSSHEnds(t *testing.T) {
	labtest.Soak(t)
	t.Parallel()
	m, store := nodetest.NewNode(t, "1.6"), nodetest.NewStore(t)
	j := overSSH(t, m, "free").job(store, store.Image(t, store.Random(t, 4<<20)))
	j.HangAt = 1 << 20
	j.killMidway(t)
	nodetest.Eventually(t, "the shared connection ends", func() bool { return m.Sh(`ss -Htn state established`) == "" })
}

func TestCutLink(t *testing.T) { cutLink(t, "1.6", "free", "no answer for 15s") }

func TestSoakCutLinkWithCtr(t *testing.T) {
	labtest.Soak(t)
	cutLink(t, "2.4", "ctrfree", "importing with ctr")
}

func cutLink(t *testing.T, version, user, complaint string) {
	t.Parallel()
	m, store := nodetest.NewNode(t, version), nodetest.NewStore(t)
	tg := overSSH(t, m, user)
	finished, cut := store.Random(t, 4<<20), store.Random(t, 24<<20)
	n, image := tg.reach(t), store.Image(t, finished, cut)
	must(t, n.Stage(t.Context(), store.Image(t, finished).Descriptor, store, nil))
	unplug := sync.OnceFunc(func() { m.SetLink("down") })
	wantError(t, n.Stage(t.Context(), image.Descriptor, store, func(sent, _ int64) {
		if sent > 12<<20 {
			unplug()
		}
	}), tg.node.Name+": ", complaint)
	m.SetLink("up")

	// The node may still hold the dead connection and its lock on the blob, and this side a dead master.
	before, next := m.Received(), tg.reach(t)
	ship(t, next, "app:1", image.Descriptor, store)
	wantImage(t, next, "app:1", image.Config.Digest)
	if sent := m.Received() - before; sent > cut.Size+finished.Size/2 {
		t.Errorf("%d bytes were sent, so the finished layer went again", sent)
	} else {
		t.Logf("resumed with %d of %d bytes", sent, cut.Size)
	}
}

func TestDeadSharedConnection(t *testing.T) {
	t.Parallel()
	m := nodetest.NewNode(t, "1.6")
	tg := overSSH(t, m, "root")
	tg.reach(t)
	// Freezing the node's end of the session is what a router that has forgotten it looks like.
	m.Sh(`kill -STOP $(pgrep -P "$(cat /run/sshd.pid)")`)
	var runs sync.WaitGroup
	for _, run := range []string{"one run", "another at the same time"} {
		runs.Go(func() { t.Run(run, func(t *testing.T) { wantImage(t, tg.reach(t), "app:1", "") }) })
	}
	runs.Wait()
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	m, store := nodetest.NewMachine(t, "1.6"), nodetest.NewStore(t)
	m.Sh(`mkdir /var/lib/main; mount -t tmpfs -o size=64m,mode=711 none /var/lib/main`)
	m.StartContainerd("main", "1.6", nodetest.Socket, "")
	n := overSSH(t, m, "free").reach(t)
	n.Expect(t.Context())
	for name, layer := range map[string]nodetest.Layer{
		"fits, but would pass the eviction threshold": store.Random(t, 26<<20),
		"small until it is unpacked":                  store.Files(t, map[string][]byte{"log": compressible(60 << 20)}, nil),
	} {
		before := m.Received()
		err := n.Stage(t.Context(), store.Image(t, layer).Descriptor, store, nil)
		wantIs(t, err, fleet.ErrDiskFull)
		wantError(t, err, "MB of 67 MB is free", "below 10 MB the kubelet evicts")
		if sent := m.Received() - before; sent > 100<<10 {
			t.Errorf("%s: %d bytes were sent before the refusal", name, sent)
		}
	}
	ship(t, n, "app:1", store.Image(t, store.Random(t, 16<<20)).Descriptor, store)
}

// compressible returns data that packs to about a fifteenth.
func compressible(size int) []byte {
	data := make([]byte, size)
	for i := 0; i < size; i += 1 << 10 {
		copy(data[i:], digest.FromString(fmt.Sprint(i)).Encoded()+digest.FromString(fmt.Sprint(-i)).Encoded())
	}
	return data
}

func TestOnTheNodeItself(t *testing.T) {
	t.Parallel()
	m := nodetest.NewNode(t, "1.6")
	tg, store := overSSH(t, m, ""), nodetest.Store{Dir: filepath.Join(m.Dir, "store")}
	must(t, os.Mkdir(store.Dir, 0o755))
	j := tg.job(store, store.Image(t, store.Random(t, 100)))
	j.Password = nodetest.Password
	m.Sh(`cp "$1" "$2/test"; chmod -R a+rX "$2/store" "$2/test"`, self(t), m.Dir)
	for user, want := range map[string]string{
		"root":  "local\n",
		"asked": "[sudo] password for asked on " + tg.node.Name + ": \nlocal, sudo with a password, ",
	} {
		run := m.Command("setpriv", "--reuid", user, "--regid", "5000", "--clear-groups", "env", "PATH=/usr/bin", m.Dir+"/test")
		if out := nodetest.Output(t, j.in(t, run)); !strings.HasPrefix(out, want) {
			t.Errorf("as %s: got %q, want %q", user, out, want)
		}
	}
}
