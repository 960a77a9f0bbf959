package fleet

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// usualSockets lists the distributions' own sockets first. On a node that has one of them, the last socket probably
// belongs to Docker.
var usualSockets = []string{
	"/run/k3s/containerd/containerd.sock",
	"/run/k0s/containerd.sock",
	"/var/snap/microk8s/common/run/containerd.sock",
	"/run/containerd/containerd.sock",
}

// ctrPrograms are ctr, and the programs that have it as a subcommand.
var ctrPrograms = []string{"ctr", "k3s", "k0s", "microk8s"}

// discover finds the kubelet's containerd with no help from earlier runs.
func (r *connector) discover(ctx context.Context, via string, tried *attempt) (*Node, error) {
	named := transport.CleanSocket(r.override.Socket)
	likely := []string{named}
	if r.override.Socket == "" {
		likely = slices.DeleteFunc(slices.Concat([]string{
			transport.CleanSocket(r.kubelet(ctx).ContainerRuntimeEndpoint),
			transport.CleanSocket(r.node.Annotations["kubeadm.alpha.kubernetes.io/cri-socket"]),
		}, usualSockets), func(s string) bool { return transport.CheckSocket(s) != nil })
	}
	look := func(ctx context.Context, host transport.Host) (transport.Survey, error) {
		return transport.Look(ctx, host, r.prefix, slices.Concat(transport.Relays, ctrPrograms), likely)
	}
	var base accessMethod
	var survey transport.Survey
	if via == "ssh" {
		in, err := r.login(ctx, tried, look)
		if err != nil {
			return nil, err
		}
		r.host, base.SSH, survey = in.host, &in.host, in.survey
	} else {
		var err error
		if survey, err = look(ctx, r.host); err != nil {
			return nil, fmt.Errorf("%s: %w", r.host, err)
		}
	}
	base.User = survey.User
	if r.override.Socket != "" {
		writable := slices.Contains(survey.Sockets, transport.Socket{Path: named, Writable: true})
		survey.Sockets = []transport.Socket{{Path: named, Writable: writable}}
	}
	if len(survey.Sockets) == 0 {
		advice := "check that containerd is running, or set nodes." + r.node.Name + ".socket"
		if via == "pod" {
			advice += "; " + transport.AdviceSELinux
		}
		return nil, fmt.Errorf("%s: found no containerd socket\n  %s", r.host, advice)
	}
	found, err := r.openSockets(ctx, base, survey)
	if err != nil {
		return nil, err
	}
	return r.choose(ctx, found)
}

// accessMethods lists how a socket might be opened, best first.
func (r *connector) accessMethods(base accessMethod, survey transport.Survey, socket transport.Socket) []accessMethod {
	base.Socket, base.Sudo = socket.Path, !survey.Root && !socket.Writable
	if _, local := r.host.(transport.Local); local && !base.Sudo {
		return []accessMethod{base}
	}
	var methods []accessMethod
	for _, program := range survey.Programs {
		w := base
		switch name := path.Base(program); {
		case slices.Contains(transport.Relays, name):
			w.Relay = program
		case name == "ctr":
			w.Ctr = []string{program}
		default:
			w.Ctr = []string{program, "ctr"}
		}
		methods = append(methods, w)
	}
	return methods
}

// openSockets connects to every containerd that serves CRI. It asks for sudo's password only if
// none that it can reach without one runs pods.
func (r *connector) openSockets(ctx context.Context, base accessMethod, survey transport.Survey) (found []*Node, err error) {
	reasons := map[string]error{}
	var needPassword []accessMethod // the methods for which sudo wants one
	try := func(methods []accessMethod) error {
		for _, w := range methods {
			if slices.ContainsFunc(found, func(n *Node) bool { return n.access.Socket == w.Socket }) || socketUnusable(reasons[w.Socket]) {
				continue
			}
			node, err := r.connect(ctx, w)
			var login *transport.LoginError
			switch {
			case err == nil:
				found = append(found, node)
			case errors.Is(err, errNoPassword), errors.As(err, &login), ctx.Err() != nil:
				return err
			case transport.NeedsPassword(err) && !w.Password:
				w.Password = true
				needPassword = append(needPassword, w)
			case reasons[w.Socket] == nil || socketUnusable(err):
				reasons[w.Socket] = err
			}
		}
		return nil
	}
	for _, socket := range survey.Sockets {
		if err == nil {
			err = try(r.accessMethods(base, survey, socket))
		}
	}
	if err == nil && len(needPassword) > 0 && !slices.ContainsFunc(found, func(n *Node) bool {
		pods, _ := n.store.Pods(ctx)
		return len(pods) > 0
	}) {
		err = try(needPassword)
	}
	if err != nil {
		closeAll(found)
		return nil, err
	}
	if len(found) > 0 {
		return found, nil
	}
	if len(reasons) == 0 {
		return nil, fmt.Errorf("%s: the node has no ctr, and none of %s to reach containerd's socket with\n  install one, or set nodes.%s.via: pod",
			r.host, strings.Join(transport.Relays, ", "), r.node.Name)
	}
	var lines []string
	for _, socket := range survey.Sockets {
		if reason := reasons[socket.Path]; reason != nil {
			lines = append(lines, fmt.Sprintf("%s: %v", socket.Path, reason))
		}
	}
	text := strings.Join(lines, "\n  ")
	if _, pod := r.host.(*transport.Pod); !pod {
		return nil, fmt.Errorf("%s: cannot reach containerd as user %q: %s\n"+
			"  check that containerd is running and that the user may use sudo, or set nodes.%[4]s.socket or nodes.%[4]s.via: pod",
			r.host, survey.User, text, r.node.Name)
	}
	advice := "check that containerd is running, or set nodes." + r.node.Name + ".socket"
	if strings.Contains(strings.ToLower(text), "permission denied") {
		advice = "the socket must be root's; and " + transport.AdviceSELinux
	}
	return nil, fmt.Errorf("%s: cannot reach containerd: %s\n  %s", r.host, text, advice)
}

// socketUnusable reports whether the socket itself is of no use, whichever program opens it.
func socketUnusable(err error) bool {
	if err == nil {
		return false
	}
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "no cri service") || strings.Contains(text, "connection refused") ||
		strings.Contains(text, "connect: no such file") || strings.Contains(text, "no answer")
}

// choose keeps the containerd that runs the node's pods, and closes the rest.
func (r *connector) choose(ctx context.Context, found []*Node) (*Node, error) {
	if len(found) == 1 && (r.override.Socket != "" || r.versionMatches(found[0])) {
		return found[0], nil
	}
	expected := r.podUIDs(ctx)
	best, bestScore := 0, 0
	for i, n := range found {
		pods, _ := n.store.Pods(ctx)
		score := 0
		for _, sign := range []bool{ // strongest first
			slices.ContainsFunc(pods, func(uid string) bool { return expected[uid] }),
			n.access.Socket == transport.CleanSocket(r.kubelet(ctx).ContainerRuntimeEndpoint),
			len(pods) > 0 && expected == nil,
			r.versionMatches(n),
		} {
			score *= 2
			if sign {
				score++
			}
		}
		if score > bestScore {
			best, bestScore = i, score
		}
	}
	chosen := found[best]
	if bestScore == 0 {
		closeAll(found)
		return nil, fmt.Errorf("the kubelet uses %s, but %s is containerd %s and runs none of its pods\n  set nodes.%s.socket",
			r.node.Status.NodeInfo.ContainerRuntimeVersion, chosen.access.Socket, chosen.store.Runtime().Version, r.node.Name)
	}
	chosen.access.Ambiguous = len(found) > 1
	closeAll(slices.Delete(found, best, best+1))
	return chosen, nil
}

func closeAll(nodes []*Node) {
	for _, n := range nodes {
		_ = n.store.Close()
	}
}
