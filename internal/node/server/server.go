// Package server gets at a cluster through one of its control-plane nodes, which is this machine or one that ssh
// reaches. It reads the distribution's own kubeconfig there, and connects to the API server from there.
package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// IsRemote reports whether a context's name is an ssh destination, as that of deploy.yaml's `server` is.
func IsRemote(contextName string) bool { return strings.HasPrefix(contextName, "ssh://") }

// ContextFor returns the context that stands for a node's own kubeconfig, or "" if the user's kubeconfig applies.
// That is so whenever the user has or names one, even if it does not work, since it may be for another cluster.
func ContextFor(kubeconfig, contextName string) string {
	if IsRemote(contextName) || contextName == kube.LocalNode {
		return contextName
	}
	files := kube.Files(kubeconfig)
	if contextName != "" || len(files) != 1 {
		return ""
	}
	if len(among(files)) > 0 {
		if _, err := os.ReadFile(files[0]); errors.Is(err, fs.ErrPermission) {
			return kube.LocalNode // the very file that was named is read, through sudo
		}
	}
	_, err := os.Lstat(files[0])
	hasNone := kubeconfig == "" && files[0] == clientcmd.RecommendedHomeFile && errors.Is(err, fs.ErrNotExist)
	if hasNone && slices.ContainsFunc(distributions, distribution.mayBeHere) {
		return kube.LocalNode
	}
	return ""
}

// Options say how to ask and tell the user. All may be empty.
type Options struct {
	// Kubeconfig is the flag. If it or $KUBECONFIG names a distribution's file, no other is looked for on this machine.
	Kubeconfig string
	// Lent is the kubeconfig that an outer shipit gave to the script that this one runs in. If it is for the same
	// node, it is used in place of a login, for which a hook has no terminal.
	Lent string
	// SSHConfig replaces ~/.ssh/config.
	SSHConfig string
	// Passwords is nil without a terminal.
	Passwords *transport.Passwords
	Pause     func() (resume func())
	Note      func(string)
}

// Server is a control-plane node. It implements kube.Node.
type Server struct {
	opts Options
	id   string
	ssh  *transport.SSH // nil for this machine
	// candidates are the distributions to look for.
	candidates []distribution

	loggingIn sync.Mutex // also for the fields below
	failure   error      // of the last login that failed
	failedAt  time.Time
}

// New takes a name that ContextFor has returned. It does not connect.
func New(contextName string, opts Options) (*Server, error) {
	s := &Server{opts: opts, candidates: distributions}
	if !IsRemote(contextName) {
		hostname, _ := os.Hostname()
		s.id = "node://" + hostname
		if named := among(kube.Files(opts.Kubeconfig)); len(named) > 0 {
			s.candidates = named
		}
		return s, nil
	}
	ssh, err := transport.ParseSSH(contextName)
	if err != nil {
		return nil, fmt.Errorf("the context is not of the form ssh://USER@HOST:PORT: %w", err)
	}
	s.id = "ssh://" + transport.SSH{Host: ssh.Host, Port: ssh.Port}.Destination()
	// Ctrl-C must not end the tunnel: the interruption has yet to be recorded, or is meant for a task.
	ssh.Share, ssh.Config, ssh.Detached = "server "+opts.SSHConfig, opts.SSHConfig, true
	if !isThisNode(ssh) {
		s.ssh = &ssh
	}
	return s, nil
}

// isThisNode lets one deploy.yaml serve on the server too, which seldom has a key for itself.
func isThisNode(ssh transport.SSH) bool {
	if !slices.ContainsFunc(distributions, distribution.mayBeHere) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	host := ssh.DirectHost(ctx)
	return host != "" && fleet.IsThisMachine(ctx, host)
}

// ID names the cluster in caches and refs.
func (s *Server) ID() string { return s.id }

// SSH is the login on the server, or nil if that is this machine.
func (s *Server) SSH() *transport.SSH { return s.ssh }

func (s *Server) String() string {
	if s.ssh == nil {
		return "this machine"
	}
	return s.ssh.Destination()
}

// Command spells out, for advice, how to run a command as root on the server.
func (s *Server) Command(words string) string {
	switch {
	case s.ssh == nil:
		return "sudo " + words
	case s.ssh.User == "root":
		return s.ssh.String() + " " + words
	}
	return "ssh -t" + strings.TrimPrefix(s.ssh.String(), "ssh") + " sudo " + words
}
