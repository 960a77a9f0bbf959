package fleet_test

import (
	"context"
	"os/exec"
	"testing"

	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

func TestSoakHelperOnAnAwkwardHost(t *testing.T) {
	labtest.Soak(t)
	tg, _ := clusterNode(t, "node1")
	store, overSSH, ref := nodetest.NewStore(t), tg.reach(t), "helper/"+unique()+":1"
	ship(t, overSSH, ref, store.Image(t, shell(t, store), store.Files(t, map[string][]byte{"bin/buildctl": program(t, "buildctl")}, nil)).Descriptor, store)
	dir := t.TempDir()
	onNode := func(script string) {
		nodetest.Output(t, exec.Command(labtest.Script(), "on", "node1", "sh", "-ec", script, "sh", dir))
	}
	t.Cleanup(func() {
		onNode(`umount -R $1`)
		_, err := overSSH.Retain(context.Background(), nil)
		must(t, err)
	})
	// The helper mounts the folder of a socket that it is given, so this one stands in for a private /run.
	onNode(`mount -t tmpfs none $1; mount --make-private $1; touch $1/open.sock; mount --bind /run/containerd/containerd.sock $1/open.sock
		perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); bind(S, pack_sockaddr_un($ARGV[0]))' $1/closed.sock; chown 1000 $1/closed.sock`)
	through := func(socket string) target {
		pod := tg
		pod.opts.Via, pod.opts.HelperImage, pod.opts.Nodes = "pod", ref, map[string]fleet.Override{"node1": {Socket: dir + socket}}
		return pod
	}
	if found, err := through("/open.sock").reach(t).Lookup(t.Context(), ref); err != nil || !found.Usable {
		t.Errorf("with a private mount: %t, %v", found.Usable, err)
	}
	// To the helper, SELinux's denial is the same error as this.
	_, err := through("/closed.sock").tryReach(t)
	wantError(t, err, "permission denied", "SELinux")
}
