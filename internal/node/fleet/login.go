package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

var errNoLogin = errors.New("cannot log in")

// attempt is the outcome of logging in under one of a node's names.
type attempt struct {
	host   transport.SSH
	survey transport.Survey
	err    error
}

// sshHost adds the settings that are not cached between runs to an ssh target.
func (r *connector) sshHost(s transport.SSH) transport.SSH {
	s.Config = r.fleet.opts.SSHConfig
	s.Share = fmt.Sprintf("%q %q %q %q", r.node.UID, r.node.Name, r.node.Status.NodeInfo.BootID, s.Config)
	// If the user may not read nodes, only the node's name is known, and a node of another cluster can have that
	// name too.
	switch cluster := r.fleet.opts.REST; {
	case r.isServer(s):
		s.Share = r.fleet.opts.Server.Share
	case r.fleet.opts.ClusterID != "":
		s.Share += " " + r.fleet.opts.ClusterID
	case cluster != nil:
		s.Share += fmt.Sprintf(" %q %q %q", cluster.Host, cluster.CAFile, cluster.CAData)
	}
	if s.Jump != nil {
		s.Jump = r.fleet.opts.Server
	}
	if r.override.SSH == "" || s.Jump != nil {
		// A guessed name may be another machine's. A name that the user has set is trusted, as this machine sees it.
		s.MachineID, s.BootID = r.node.Status.NodeInfo.MachineID, r.node.Status.NodeInfo.BootID
		s.Unlisted = r.override.SSH == "" && !slices.Contains(r.listedNames(), s.Host)
	}
	return s
}

// listedNames are the node's name and the addresses that it reports.
func (r *connector) listedNames() []string {
	names := []string{r.node.Name}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeHostName, corev1.NodeExternalIP, corev1.NodeInternalDNS, corev1.NodeExternalDNS} {
		for _, a := range r.node.Status.Addresses {
			if a.Type == kind && !slices.Contains(names, a.Address) && len(names) < 8 {
				names = append(names, a.Address)
			}
		}
	}
	return names
}

// serverHost is the host of the kubeconfig's server. Behind NAT or a VPN, that may be the only one of a node's
// addresses that this machine can reach. It is "" if the node has no boot ID with which a login could confirm the
// guess, or if the server is this machine, as when shipit runs on the control plane.
func (r *connector) serverHost(ctx context.Context) string {
	if r.fleet.opts.REST == nil || r.node.Status.NodeInfo.BootID == "" {
		return ""
	}
	server, _, err := rest.DefaultServerUrlFor(r.fleet.opts.REST)
	if err != nil || thisMachine().answersAt(ctx, server.Hostname()) {
		return ""
	}
	return server.Hostname()
}

// sshTargets lists the node's name and addresses, with those that the user's ssh configuration
// mentions first, and last the kubeconfig's server.
func (r *connector) sshTargets(ctx context.Context) ([]transport.SSH, error) {
	opts := r.fleet.opts
	if r.override.SSH != "" {
		s, err := transport.ParseSSH(r.override.SSH)
		if err != nil {
			return nil, fmt.Errorf("nodes.%s.ssh: %w", r.node.Name, err)
		}
		s.User, s.Port = cmp.Or(s.User, opts.SSHUser), cmp.Or(s.Port, opts.SSHPort)
		return r.withServer(ctx, []transport.SSH{r.sshHost(s)}, nil), nil
	}
	names := r.listedNames()
	targets := make([]transport.SSH, len(names))
	configured := make([]bool, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		targets[i] = r.sshHost(transport.SSH{Host: name, User: opts.SSHUser, Port: opts.SSHPort})
		wg.Go(func() { configured[i] = targets[i].Configured(ctx) })
	}
	wg.Wait()
	var first, others []transport.SSH
	for i, target := range targets {
		if configured[i] {
			first = append(first, target)
		} else {
			others = append(others, target)
		}
	}
	if server := r.serverHost(ctx); server != "" && !slices.Contains(names, server) {
		others = append(others, r.sshHost(transport.SSH{Host: server, User: opts.SSHUser, Port: opts.SSHPort}))
	}
	return r.withServer(ctx, first, others), nil
}

// login finds a name under which ssh can log in to the node. tried is an attempt that has just failed and is not
// repeated, or nil.
func (r *connector) login(ctx context.Context, tried *attempt, look func(context.Context, transport.Host) (transport.Survey, error)) (attempt, error) {
	targets, err := r.sshTargets(ctx)
	if err != nil {
		return attempt{}, err
	}
	var failures []attempt
	if tried != nil {
		tried.host = r.sshHost(tried.host)
		failures = append(failures, *tried)
		targets = slices.DeleteFunc(targets, func(s transport.SSH) bool { return s.String() == tried.host.String() })
	}
	try := func(ctx context.Context, s transport.SSH) attempt {
		if err := r.withUser(s).OpenShared(ctx); err != nil {
			return attempt{host: s, err: err}
		}
		survey, err := look(ctx, r.withUser(s)) // it logs in too, if the shared connection was dead
		return attempt{s, survey, err}
	}
	outcomes := race(ctx, targets, try)
	if last := len(outcomes) - 1; last >= 0 && outcomes[last].err == nil {
		return outcomes[last], nil
	}
	failures = append(failures, outcomes...)
	if i := toAskAbout(failures); i >= 0 && r.attended() {
		host := failures[i].host
		if failures[i].err = r.loginAsking(ctx, host); failures[i].err == nil {
			failures[i] = try(ctx, host)
			if failures[i].err == nil {
				return failures[i], nil
			}
		}
	}
	return attempt{}, r.explainLogin(failures)
}

// toAskAbout picks the one failed login to repeat with the user's help, or returns -1 if the user can help with none.
func toAskAbout(failures []attempt) int {
	if i := slices.IndexFunc(failures, unapproved); i >= 0 {
		return i
	}
	return slices.IndexFunc(failures, func(a attempt) bool {
		login, ok := errors.AsType[*transport.LoginError](a.err)
		return ok && login.Askable()
	})
}

func unapproved(a attempt) bool { return errors.Is(a.err, transport.ErrNotApproved) }

func (r *connector) explainLogin(failures []attempt) error {
	var reasons []string
	for _, failure := range failures {
		reasons = append(reasons, fmt.Sprintf("%s: %v", failure.host, failure.err))
	}
	advice := fmt.Sprintf("make that ssh command work, or set ssh.user, nodes.%[1]s.ssh or nodes.%[1]s.via: pod", r.node.Name)
	server := slices.IndexFunc(failures, func(a attempt) bool { return a.host.Unlisted && errors.Is(a.err, transport.ErrOtherMachine) })
	switch {
	case slices.ContainsFunc(failures, unapproved):
		advice = "run shipit in a terminal, where it waits for the approval, or set nodes." + r.node.Name + ".via: pod"
	case r.fleet.opts.Server != nil && toAskAbout(failures) >= 0 && !r.attended():
		advice = "run shipit in a terminal, where ssh can ask about a new host key; or " + advice
	case isMinikube(r.node):
		advice = "for minikube on Docker or Podman, point DOCKER_HOST at that engine; for minikube in a VM, set `via: pod`"
	case slices.ContainsFunc(failures, silent) && r.node.UID != "":
		reasons = append(reasons, "if it is switched off, run again in a minute: a node is skipped once it is NotReady")
		fallthrough
	default:
		if server >= 0 && r.fleet.opts.Server == nil {
			reasons = append(reasons, "if it can be reached only from the API server's machine, give it `ProxyJump "+failures[server].host.Host+"` in ~/.ssh/config")
		}
	}
	return fmt.Errorf("%w: %s\n  %s", errNoLogin, strings.Join(reasons, "\n  "), advice)
}

// silent reports whether nothing at all answered.
func silent(a attempt) bool {
	return slices.ContainsFunc([]string{"timed out", "No route to host", "no answer within"}, func(sign string) bool {
		return strings.Contains(a.err.Error(), sign)
	})
}

// attended reports whether there is a terminal, and the user may be expected at it.
func (r *connector) attended() bool {
	return r.fleet.opts.Passwords != nil && !r.fleet.noPrompts.Load()
}

// withUser lets a first login wait for the user's approval. Later logins do not get this, since they may happen after
// this run has left the terminal.
func (r *connector) withUser(s transport.SSH) transport.SSH {
	s.Attended, s.Note = r.attended(), r.fleet.opts.Note
	return s
}

// loginAsking opens the shared connection with the terminal at ssh's disposal.
func (r *connector) loginAsking(ctx context.Context, s transport.SSH) error {
	r.fleet.terminal.Lock()
	defer r.fleet.terminal.Unlock()
	return s.LoginAsking(ctx, r.fleet.opts.Pause, r.fleet.opts.Note)
}

// race tries targets in order until one works, which is then the last of the outcomes. When one is
// slow to fail, the rest start without waiting for it, so that a dead node costs one timeout.
func race(ctx context.Context, targets []transport.SSH, try func(context.Context, transport.SSH) attempt) (outcomes []attempt) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan attempt, len(targets))
	started := 0
	startUpTo := func(n int) {
		for ; started < min(n, len(targets)); started++ {
			target := targets[started]
			running.Go(func() { results <- try(ctx, target) })
		}
	}
	slow := time.After(2 * time.Second)
	for len(outcomes) < len(targets) {
		startUpTo(len(outcomes) + 1)
		select {
		case result := <-results:
			outcomes = append(outcomes, result)
			if result.err == nil {
				return outcomes
			}
		case <-slow:
			startUpTo(len(targets))
		}
	}
	return outcomes
}
