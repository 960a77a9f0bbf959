// Package ctr imports images by running containerd's ctr program on the node. It is for nodes that
// have nothing to relay the socket with, or whose sudoers allow only ctr. It sends as little as
// package importer does and leaves the same records, but starts a program for every step, and an
// interrupted image is sent again from its start.
//
// This package is frozen: it keeps working, and gets no new features.
package ctr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// Node is a node's containerd, as seen through ctr. Its methods are those of importer.Node.
type Node struct {
	host    transport.Host
	command []string
	opts    importer.Options
	runtime importer.Runtime
	pods    []string
	// local is the flag that has ctr 1.7 and later do the work itself, as 1.6 always does. The
	// transfer service wants every layer, and does not copy labels.
	local []string
	disk  nodeimage.Guard

	importing sync.Mutex // one image at a time, so that a shared layer goes once
	staged    atomic.Bool
}

var (
	versionLine = regexp.MustCompile(`(?m)^\s*Version:\s*v?(\S+)`)
	criPlugin   = regexp.MustCompile(`(?m)^io\.containerd\.grpc\.v1\s+cri\s.*\sok\s*$`)
	rootExport  = regexp.MustCompile(`(?m)\sroot\s+(/.*\S)`)
)

// Connect checks that program, which is ctr or something like `k3s ctr`, reaches the socket.
func Connect(ctx context.Context, host transport.Host, program []string, socket string, opts importer.Options) (*Node, error) {
	if err := errors.Join(nodeimage.CheckOwner(opts.Owner), transport.CheckSocket(socket)); err != nil {
		return nil, err
	}
	n := &Node{host: host, opts: opts, command: slices.Concat(program, []string{"--address", socket, "--namespace", nodeimage.Namespace})}
	out, err := n.run(ctx, "--connect-timeout", "3s", "version")
	if err != nil {
		return nil, err
	}
	versions := versionLine.FindAllStringSubmatch(out, 2)
	if len(versions) != 2 {
		return nil, fmt.Errorf("`ctr version` printed %q", out)
	}
	n.runtime.Version = versions[1][1]
	if !strings.HasPrefix(versions[0][1], "1.6.") {
		n.local = []string{"--local"}
	}
	var g errgroup.Group
	g.Go(func() error {
		plugins, err := n.run(ctx, "plugins", "ls")
		if err == nil && !criPlugin.MatchString(plugins) {
			err = errors.New("this containerd does not serve Kubernetes: it has no CRI service")
		}
		return err
	})
	g.Go(func() error { return n.findSnapshotter(ctx) })
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if opts.Disk != nil {
		n.disk.Measure = func(ctx context.Context) (nodeimage.Space, error) {
			disk, err := opts.Disk(ctx, n.runtime.ImageDir)
			return nodeimage.Space(disk), err
		}
	}
	return n, nil
}

// findSnapshotter looks at a pod's sandbox, as ctr cannot ask CRI.
func (n *Node) findSnapshotter(ctx context.Context) error {
	n.runtime.Snapshotter = "overlayfs"
	out, err := n.run(ctx, "containers", "ls", "--quiet", `labels."io.cri-containerd.kind"==sandbox`)
	if err != nil {
		return err
	}
	for _, id := range strings.Fields(out) {
		var sandbox struct {
			Snapshotter string
			Labels      map[string]string
		}
		// A container that has gone since the listing is skipped.
		if info, err := n.run(ctx, "containers", "info", id); err == nil && json.Unmarshal([]byte(info), &sandbox) == nil && sandbox.Snapshotter != "" {
			n.runtime.Snapshotter, n.pods = sandbox.Snapshotter, []string{sandbox.Labels["io.kubernetes.pod.uid"]}
			break
		}
	}
	out, err = n.run(ctx, "plugins", "ls", "--detailed", fmt.Sprintf("type==io.containerd.snapshotter.v1,id==%q", n.runtime.Snapshotter))
	if root := rootExport.FindStringSubmatch(out); root != nil {
		n.runtime.ImageDir = root[1]
	}
	return err
}

func (n *Node) run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute, errors.New("ctr gave no answer for 2 minutes"))
	defer cancel()
	return n.feed(ctx, nil, args...)
}

func (n *Node) feed(ctx context.Context, input io.Reader, args ...string) (string, error) {
	out, err := transport.Run(ctx, n.host, input, slices.Concat(n.command, args)...)
	var exit *transport.ExitError
	if errors.As(err, &exit) && strings.Contains(exit.Stderr, "ctr: ") {
		switch {
		case strings.Contains(exit.Stderr, "no space left on device"):
			err = fmt.Errorf("%w: %w", nodeimage.ErrDiskFull, err)
		case strings.HasSuffix(exit.Stderr, "not found"):
			err = errdefs.ErrNotFound.WithMessage(exit.Stderr)
		case strings.HasSuffix(exit.Stderr, "already exists"):
			err = errdefs.ErrAlreadyExists.WithMessage(exit.Stderr)
		}
	}
	return string(out), err
}

// Runtime describes the containerd.
func (n *Node) Runtime() importer.Runtime { return n.runtime }

// Pods returns the UID of one of the pods that containerd runs, if it runs any.
func (n *Node) Pods(context.Context) ([]string, error) { return n.pods, nil }

// Close removes what was staged and never tagged, which has no lease to expire with.
func (n *Node) Close() error {
	if !n.staged.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	return n.dropStaged(ctx, "")
}
