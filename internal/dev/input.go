package dev

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"sync/atomic"

	"k8s.io/client-go/tools/remotecommand"
)

const (
	// holdOutput runs a command from a shell that keeps standard output and error open until the command has ended.
	// containerd ends the input as soon as either is closed, as `sh -c 'cat >file'` does at once.
	// The shell then reads what input is left, since containerd would wait forever for room in a full pipe.
	holdOutput = `(exec "$@"); status=$?; exec >&- 2>&-; cat >/dev/null; exit $status`
	// canHoldOutput succeeds if that shell would run the command unchanged. dash drops variables such as a.b=c.
	canHoldOutput = `command -v "$1" && { [ -n "$BASH" ] || ! grep -qzv '^[A-Za-z_][A-Za-z0-9_]*=' /proc/$$/environ; }`
)

var errInputLeft = errors.New("it ended before all of its input was sent, so it may have got only a part\n" +
	"  containerd ends the input when a command closes its output, and this container has no sh that could prevent that")

// runner runs a command in one container, and returns its exit status.
type runner func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error)

// runWithWholeInput runs a command so that it can read all of a redirected input. Where that cannot be
// arranged, it fails if the command succeeds without having been sent all of the input.
func runWithWholeInput(ctx context.Context, run runner, command []string, streams remotecommand.StreamOptions) (int, error) {
	if !isRedirected(streams.Stdin) {
		return run(ctx, command, streams)
	}
	shell := shellFor(command)
	inShell := func(script string) []string { return slices.Concat(shell, []string{"-c", script, "sh"}, command) }
	status, err := run(ctx, inShell(canHoldOutput), remotecommand.StreamOptions{Stdout: io.Discard, Stderr: io.Discard})
	if err == nil && status == 0 {
		return run(ctx, inShell(holdOutput), streams)
	}
	input := &trackedInput{Reader: streams.Stdin}
	streams.Stdin = input
	status, err = run(ctx, command, streams)
	if err == nil && status == 0 && input.unfinished.Load() {
		return 0, errInputLeft
	}
	return status, err
}

// shellFor prefers a shell that the command itself names, since the container need not have one on its path.
func shellFor(command []string) []string {
	switch path.Base(command[0]) {
	case "sh", "ash", "dash", "bash":
		return command[:1]
	case "busybox":
		return []string{command[0], "sh"}
	}
	return []string{"sh"}
}

// trackedInput is unfinished from its first byte until its end.
type trackedInput struct {
	io.Reader
	unfinished atomic.Bool
}

func (t *trackedInput) Read(into []byte) (int, error) {
	n, err := t.Reader.Read(into)
	t.unfinished.Store(!errors.Is(err, io.EOF))
	return n, err
}

// isRedirected reports whether standard input is a file or a pipe, and not a terminal or /dev/null.
func isRedirected(stdin io.Reader) bool {
	file, ok := stdin.(*os.File)
	if !ok {
		return stdin != nil
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}
