package dev

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/term"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
)

// defaultShell prefers bash, for its line editing.
var defaultShell = []string{"sh", "-c", "if command -v bash >/dev/null; then exec bash; fi; exec sh"}

// ExecOptions say what Exec runs, and where.
type ExecOptions struct {
	Workload, Container string
	Command             []string // if it is empty, Exec starts a shell
	Stdin               io.Reader
	Stdout, Stderr      io.Writer
}

// Exec runs a command in a pod of a workload, and returns its exit status. The command gets a
// terminal if Stdin and Stdout are one.
func Exec(ctx context.Context, s *target.Session, opts ExecOptions) (int, error) {
	pod, err := choosePod(ctx, s, opts.Workload)
	if err != nil {
		return 0, err
	}
	containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
	container, err := podstream.ChooseContainer(containers, pod.Annotations, opts.Container)
	if err != nil {
		return 0, target.Usage(fmt.Errorf("pod %s %w", pod.Name, err))
	}
	s.App.Console.Pause()() // flushes pending messages before the terminal's mode changes
	streams := remotecommand.StreamOptions{Stdin: opts.Stdin, Stdout: opts.Stdout, Stderr: opts.Stderr}
	if in, out := terminalOf(opts.Stdin), terminalOf(opts.Stdout); in >= 0 && out >= 0 {
		before, err := term.MakeRaw(in)
		if err != nil {
			return 0, err
		}
		defer func() { _ = term.Restore(in, before) }()
		sizes := watchSize(out)
		defer sizes.stop()
		streams.Tty, streams.Stderr, streams.TerminalSizeQueue = true, nil, sizes
	}
	command, advice := opts.Command, ""
	if len(command) == 0 {
		command, advice = defaultShell, "\n  if the image has no sh, name a program after --, or use `kubectl debug`"
	}
	run := func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
		return podstream.Run(ctx, s.Cluster.Config, pod, container.Name, command, streams)
	}
	var status int
	if terminalOf(opts.Stdout) >= 0 { // read-ahead would keep printing after Ctrl-C
		status, err = runWithWholeInput(ctx, run, command, streams)
	} else {
		err = withReadAhead(ctx, opts.Stdout, func(ctx context.Context, out io.Writer) (err error) {
			streams.Stdout = out
			status, err = runWithWholeInput(ctx, run, command, streams)
			return err
		})
	}
	if err != nil {
		return 0, fmt.Errorf("running %s in pod %s: %w%s", command[0], pod.Name, err, advice)
	}
	return status, nil
}

func choosePod(ctx context.Context, s *target.Session, workload string) (*corev1.Pod, error) {
	refs, err := inspect.Workloads(ctx, s)
	if err != nil {
		return nil, err
	}
	ref, err := inspect.ChooseOne(s, refs, "workload", workload)
	if err != nil {
		return nil, err
	}
	object, err := s.Objects.Get(ctx, ref)
	var pods []*corev1.Pod
	if object != nil {
		pods, err = podstream.Running(ctx, s.Cluster.Core, object)
	}
	if len(pods) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s has no running pod\n  `%s` shows why", ref, s.App.Options.Command("status")))
	}
	if !podstream.Ready(pods[0]) {
		s.App.Console.Warn(fmt.Sprintf("%s has no ready pod, so this is %s, which is not ready", ref, pods[0].Name))
	}
	return pods[0], nil
}

// terminalOf returns the descriptor of a terminal, or -1.
func terminalOf(stream any) int {
	if file, ok := stream.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return int(file.Fd())
	}
	return -1
}

// terminalSizes gives a terminal's size, at first and after each change.
type terminalSizes struct {
	fd      int
	resized chan os.Signal
}

func watchSize(fd int) terminalSizes {
	sizes := terminalSizes{fd, make(chan os.Signal, 1)}
	sizes.resized <- syscall.SIGWINCH
	signal.Notify(sizes.resized, syscall.SIGWINCH)
	return sizes
}

func (t terminalSizes) Next() *remotecommand.TerminalSize {
	for range t.resized {
		if width, height, err := term.GetSize(t.fd); err == nil {
			return &remotecommand.TerminalSize{Width: uint16(width), Height: uint16(height)}
		}
	}
	return nil
}

func (t terminalSizes) stop() {
	signal.Stop(t.resized)
	close(t.resized)
}
