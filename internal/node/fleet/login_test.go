package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

func TestTheKubeconfigsServerIsTried(t *testing.T) {
	t.Parallel()
	m := nodetest.NewNode(t, "1.6")
	behindNAT := func(machineID string) target {
		tg := overSSH(t, m, "root")
		tg.node, tg.opts.REST = nodeObject("pi-"+unique(), machineID), &rest.Config{Host: "https://" + m.Address + ":6443"}
		tg.node.Status.NodeInfo.BootID = m.ID
		return tg
	}
	tg := behindNAT(m.ID)
	for range 2 { // the second time, from the cache
		if got := tg.reach(t).Check(t.Context()).Connection; !strings.HasPrefix(got, "ssh root@"+m.Address) {
			t.Errorf("the connection is %q", got)
		}
	}

	for _, machineID := range []string{"an agent's", ""} {
		_, err := behindNAT(machineID).tryReach(t)
		wantError(t, err, "its machine-id is not the node's", "ProxyJump "+m.Address)
	}
	for _, clone := range []target{behindNAT(m.ID), overSSH(t, m, "root")} {
		clone.node.Status.NodeInfo.BootID = "another"
		_, err := clone.tryReach(t)
		wantError(t, err, "its boot ID is not the node's")
	}
}

const approvalPage = "https://login.invalid/a/1"

// holdLogins starts a second sshd, which as Tailscale's sends a link and holds each login until it is approved.
func holdLogins(t *testing.T) (_ target, approve func()) {
	return holdLoginsOf(t, nodetest.NewNode(t, "1.6"), "root")
}

func holdLoginsOf(t *testing.T, m *nodetest.Machine, user string) (_ target, approve func()) {
	tg := overSSH(t, m, user)
	tg.reach(t) // a connection with other settings, as another app has, is of no help
	tg.opts.SSHPort = 2222
	m.Sh(`cd $1; printf '# An additional check is required.\n# To authenticate, visit: %s\n' $2 >banner
		echo "until [ -e $1/approved ]; do sleep 0.1; done; cat $1/user.pub" >hold
		/usr/sbin/sshd -f /dev/null -p 2222 -h $1/host -E $1/held.log -o PidFile=none -o Banner=$1/banner -o AuthorizedKeysFile=none \
			-o "AuthorizedKeysCommand=/bin/sh $1/hold" -o AuthorizedKeysCommandUser=root -o KexAlgorithms=curve25519-sha256 -o SetEnv=PATH=/usr/local/bin:/usr/bin
		until grep -qs listening held.log; do sleep 0.01; done`, m.Dir, approvalPage)
	return tg, func() { _ = os.WriteFile(filepath.Join(m.Dir, "approved"), nil, 0o600) }
}

// terminal records what a user would see: nothing that is said while the display is paused.
type terminal struct {
	mu     sync.Mutex
	paused bool
	seen   string
}

func (term *terminal) attach(tg target, onPage func()) target {
	set := func(paused bool) {
		term.mu.Lock()
		defer term.mu.Unlock()
		term.paused = paused
	}
	tg.opts.Passwords = transport.NewPasswords(func(context.Context, string) (string, error) { return "", nil })
	tg.opts.Pause = func() func() {
		set(true)
		return func() { set(false) }
	}
	tg.opts.Note = func(text string) {
		term.mu.Lock()
		defer term.mu.Unlock()
		if !term.paused {
			term.seen += text + "\n"
		}
		if strings.Contains(text, approvalPage) {
			onPage()
		}
	}
	return tg
}

func approvesAfter(t *testing.T, delay time.Duration) {
	tg, approve := holdLogins(t)
	term := &terminal{}
	term.attach(tg, func() { time.AfterFunc(delay, approve) }).reach(t)
	if strings.Count(term.seen, approvalPage) != 1 {
		t.Errorf("want one link, got:\n%s", term.seen)
	}
}

func TestALoginThatWaitsForApproval(t *testing.T) {
	t.Parallel()
	approvesAfter(t, 0)
}

// The delays are longer than every limit on a login that nobody attends.
func TestSoakSlowApproval(t *testing.T) {
	labtest.Soak(t)
	var all sync.WaitGroup
	defer all.Wait()
	for name, test := range map[string]func(*testing.T){
		"on a web page":    func(t *testing.T) { approvesAfter(t, 20*time.Second) },
		"with no terminal": nobodyApproves,
		"in an agent":      agentAsks,
	} {
		all.Go(func() { t.Run(name, test) })
	}
}

func TestSoakCutLinkAfterApproval(t *testing.T) {
	labtest.Soak(t)
	m, store := nodetest.NewNode(t, "1.6"), nodetest.NewStore(t)
	tg, approve := holdLoginsOf(t, m, "ctrfree")
	tg = new(terminal).attach(tg, approve)
	n, image := tg.reach(t), store.Image(t, store.Random(t, 24<<20))

	// A program that says nothing for longer than the limit is not ended.
	host := transport.Watched{SSH: transport.SSH{Host: m.Address, User: "root", Config: m.SSHConfig}, Silence: 5 * time.Second}
	_, err := transport.Run(t.Context(), host, strings.NewReader("its input"), "sh", "-c", "sleep 9; cat >&2; exit 3")
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 || err.Error() != "its input" {
		t.Errorf("a quiet program ended with %v", err)
	}

	unplug := sync.OnceValue(func() time.Time {
		m.SetLink("down")
		return time.Now()
	})
	wantError(t, n.Stage(t.Context(), image.Descriptor, store, func(sent, _ int64) {
		if sent > 12<<20 {
			unplug()
		}
	}), "importing with ctr: no answer for 25s")
	if took := time.Since(unplug()); took > 40*time.Second {
		t.Errorf("it took %s to notice", took)
	}
	m.SetLink("up")
	next := tg.reach(t)
	ship(t, next, "app:1", image.Descriptor, store)
	wantImage(t, next, "app:1", image.Config.Digest)
}

func nobodyApproves(t *testing.T) {
	tg, _ := holdLogins(t)
	term := &terminal{}
	tg = term.attach(tg, func() {})
	tg.opts.Passwords = nil
	_, err := tg.tryReach(t)
	wantError(t, err, "was not approved", approvalPage, "run shipit in a terminal")
	if !strings.Contains(term.seen, approvalPage) {
		t.Errorf("while it waited: %q", term.seen)
	}
}

// agentAsks has a real agent hold each signature, as 1Password's and a security key do.
func agentAsks(t *testing.T) {
	m := nodetest.NewNode(t, "1.6")
	tg, socket := overSSH(t, m, "root"), filepath.Join(m.Dir, "agent")
	must(t, os.WriteFile(m.Dir+"/confirm", []byte("#!/bin/sh\necho asked >>$0.log; sleep 20\n"), 0o700))
	agent := exec.Command("ssh-agent", "-D", "-a", socket)
	agent.Env = append(os.Environ(), "SSH_ASKPASS="+m.Dir+"/confirm", "SSH_ASKPASS_REQUIRE=force")
	must(t, agent.Start())
	defer func() {
		_ = agent.Process.Kill()
		_ = agent.Wait()
	}()
	nodetest.Eventually(t, "the agent has the key", func() bool {
		return exec.Command("env", "SSH_AUTH_SOCK="+socket, "ssh-add", "-c", m.Dir+"/user").Run() == nil
	})
	must(t, os.WriteFile(m.SSHConfig, fmt.Appendf(nil, "IdentityAgent %s\nUserKnownHostsFile %s/known_hosts\n", socket, m.Dir), 0o600))
	for i, from := range []string{"discovery", "the cache"} {
		term := &terminal{}
		term.attach(tg, nil).reach(t)
		if asked := m.Sh(`cat $1/confirm.log`, m.Dir); strings.Count(asked, "asked") != i+1 || !strings.Contains(term.seen, "approve the login") {
			t.Errorf("from %s: the agent %q, and the user saw %q", from, asked, term.seen)
		}
		// The shared connection ends, as it does after a minute.
		m.Sh(`kill $(pgrep -P "$(cat /run/sshd.pid)")`)
		nodetest.Eventually(t, "the shared connection has ended", func() bool {
			return exec.Command("pgrep", "-f", "--", "-F "+m.SSHConfig).Run() != nil && m.Sh(`pgrep -P "$(cat /run/sshd.pid)" || true`) == ""
		})
	}
}
