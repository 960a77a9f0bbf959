package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/node/ctr"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// connector finds out how to reach one node's containerd, and keeps what it has found.
type connector struct {
	fleet    *Fleet
	node     *corev1.Node
	override Override

	host   transport.Host
	prefix string // where the host's programs see the node's files

	configOnce sync.Once
	config     *kubeletConfig
	early      atomic.Pointer[measurement]
}

// accessMethod is how to get from a host to containerd.
type accessMethod struct {
	SSH    *transport.SSH `json:"ssh,omitempty"`
	Socket string         `json:"socket"`
	// With neither Relay nor Ctr, the socket is on this machine and open to this user.
	Relay    string   `json:"relay,omitempty"`
	Ctr      []string `json:"ctr,omitempty"`
	Sudo     bool     `json:"sudo,omitempty"`
	Password bool     `json:"password,omitempty"`
	User     string   `json:"user,omitempty"`
	// Ambiguous says that the node has another containerd that could serve a kubelet.
	Ambiguous bool `json:"contested,omitempty"`
}

func (w accessMethod) describe(host transport.Host) string {
	text := host.String()
	if w.Password {
		text += ", sudo with a password"
	} else if w.Sudo {
		text += ", sudo"
	}
	if w.Relay != "" {
		text += ", " + path.Base(w.Relay)
	} else if w.Ctr != nil {
		text += ", ctr"
	}
	return text
}

func (r *connector) open(ctx context.Context) (*Node, error) {
	if name, _, _ := strings.Cut(r.node.Status.NodeInfo.ContainerRuntimeVersion, "://"); name != "" && name != "containerd" {
		name = cmp.Or(map[string]string{"cri-o": "CRI-O", "docker": "Docker Engine through cri-dockerd"}[name], name)
		advice := "set `registry` in deploy.yaml to push the images instead"
		if isMinikube(r.node) {
			advice = "make the cluster with `minikube start --container-runtime=containerd`, or " + advice
		}
		return nil, fmt.Errorf("its runtime is %s, and shipit can import only into containerd\n  %s", name, advice)
	}
	if r.override.Socket != "" {
		if err := transport.CheckSocket(transport.CleanSocket(r.override.Socket)); err != nil {
			return nil, fmt.Errorf("nodes.%s.socket: %w", r.node.Name, err)
		}
	}
	via, err := r.via(ctx)
	if err != nil {
		return nil, err
	}
	if via != "ssh" {
		if err := r.chooseHost(ctx, via); err != nil {
			return nil, err
		}
	}
	var tried *attempt
	if w, ok := r.cachedAccess(via); ok {
		node, err := r.reopen(ctx, w)
		var login *transport.LoginError
		switch {
		case err == nil:
			return node, nil
		case errors.As(err, &login):
			tried = &attempt{host: *w.SSH, err: err}
		case errors.Is(err, errNoPassword) || ctx.Err() != nil:
			r.closeHost()
			return nil, err
		}
	}
	node, err := r.discover(ctx, via, tried)
	if err != nil {
		r.closeHost()
		return nil, err
	}
	r.cacheAccess(via, node.access)
	return node, nil
}

// reopen uses the method that worked last time.
func (r *connector) reopen(ctx context.Context, w accessMethod) (*Node, error) {
	if w.SSH != nil {
		host := r.sshHost(*w.SSH)
		if err := r.withUser(host).OpenShared(ctx); err != nil {
			return nil, err
		}
		r.host = host
	}
	// Even if sudo wanted a password last time, it may not any more.
	free := w
	free.Password = false
	node, err := r.connect(ctx, free)
	if w.Password && transport.NeedsPassword(err) {
		node, err = r.connect(ctx, w)
	}
	if err != nil {
		return nil, err
	}
	stale := !r.versionMatches(node)
	if w.Ambiguous && !stale {
		pods, _ := node.store.Pods(ctx)
		stale = len(pods) == 0
	}
	if stale {
		_ = node.store.Close()
		return nil, errors.New("the cached socket no longer belongs to the kubelet's containerd")
	}
	return node, nil
}

// versionMatches compares only the numbers: the kubelet reports Debian's 1.6.20~ds1 as 1.6.20.
func (r *connector) versionMatches(n *Node) bool {
	_, reported, _ := strings.Cut(r.node.Status.NodeInfo.ContainerRuntimeVersion, "://")
	want, errWant := version.ParseGeneric(reported)
	got, errGot := version.ParseGeneric(n.store.Runtime().Version)
	return errWant != nil || errGot != nil || want.EqualTo(got)
}

var errNoPassword = errors.New("sudo needs a password")

// ctrSilence is how long a node may send nothing while ctr runs. It is longer than ssh's own limit after an ordinary
// login.
const ctrSilence = 25 * time.Second

// connect reaches containerd by one method.
func (r *connector) connect(ctx context.Context, w accessMethod) (*Node, error) {
	host := r.host
	if ssh, ok := host.(transport.SSH); ok && w.Ctr != nil { // package importer watches a relay itself
		host = transport.Watched{SSH: ssh, Silence: ctrSilence}
	}
	if w.Password {
		password, err := r.password(ctx, w.User)
		if err != nil {
			return nil, err
		}
		host = transport.Sudo{Host: host, Password: password}
	} else if w.Sudo {
		host = transport.Sudo{Host: host}
	}
	opts := importer.Options{
		Owner: r.fleet.opts.Owner, Platform: placement.Platform(r.node), Disk: r.disk, CollectLater: true, PodImages: r.podImages,
	}
	node := &Node{connector: r, access: w, reading: make(chan struct{}, parallelReads)}
	var err error
	if w.Ctr != nil {
		limited, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		node.store, err = ctr.Connect(limited, host, w.Ctr, r.prefix+w.Socket, opts)
	} else {
		node.store, err = importer.Connect(ctx, func(ctx context.Context) (net.Conn, error) {
			if w.Relay == "" {
				return new(net.Dialer).DialContext(ctx, "unix", w.Socket)
			}
			return transport.Dial(ctx, host, w.Relay, r.prefix+w.Socket)
		}, opts)
	}
	if w.Password && transport.WrongPassword(err) {
		r.fleet.opts.Passwords.Forget(r.account(w.User))
		return nil, fmt.Errorf("%w for %q, and did not accept the one that was given\n  run again to retry", errNoPassword, w.User)
	}
	if err != nil {
		return nil, err
	}
	return node, nil
}

func (r *connector) account(user string) string {
	if _, local := r.host.(transport.Local); local {
		return transport.LocalAccount
	}
	if ssh, ok := r.host.(transport.SSH); ok && r.isServer(ssh) { // its kubeconfig may have needed the password already
		return ssh.Destination()
	}
	return user + "@" + r.node.Name
}

func (r *connector) password(ctx context.Context, user string) (string, error) {
	passwords, account := r.fleet.opts.Passwords, r.account(user)
	if passwords == nil {
		return "", fmt.Errorf("containerd's socket is closed to user %q, %w, and there is no terminal to ask on\n"+
			"  run shipit in a terminal, allow sudo without a password (for ctr alone is enough), or set nodes.%s.via: pod",
			user, errNoPassword, r.node.Name)
	}
	if r.fleet.noPrompts.Load() && !passwords.Known(account) {
		return "", fmt.Errorf("%w for %q, and shipit asks for none at the end of a deploy", errNoPassword, user)
	}
	r.fleet.terminal.Lock()
	defer r.fleet.terminal.Unlock()
	password, err := passwords.Get(ctx, account, fmt.Sprintf("[sudo] password for %s on %s: ", user, r.node.Name))
	switch {
	case err != nil:
		return "", fmt.Errorf("%w for %q: %w", errNoPassword, user, err)
	case password == "" || strings.ContainsAny(password, "\r\n"):
		passwords.Forget(account)
		return "", fmt.Errorf("%w for %q, and none was given", errNoPassword, user)
	}
	return password, nil
}
