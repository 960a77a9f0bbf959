package dev

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"sync/atomic"

	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

const (
	// holdOutput runs a command from a shell that keeps standard output and error open until the command has ended.
	// containerd ends the input as soon as either is closed, as `sh -c 'cat >file'` does at once.
	// The shell then prints its first argument, at which shipit ends the input, and reads what is left. A connection that
	// is closed with unread input is reset, and the exit status and the last output can be lost.
	holdOutput = `read -r _; (shift; exec "$@"); status=$?; echo "$1" >&2; ` +
		`cat >/dev/null 2>&1 || while read -r _; do :; done; exit $status`
	// canHoldOutput succeeds if that shell would run the command unchanged. dash drops variables such as a.b=c.
	canHoldOutput = `command -v "$1" && { [ -n "$BASH" ] || ! grep -qzv '^[A-Za-z_][A-Za-z0-9_]*=' /proc/$$/environ; }`
)

var errInputLeft = errors.New("it ended, or closed its output, before all of its input was sent\n" +
	"  containerd ends the input when a command closes its output, and this container has no sh that could prevent that")

// runner runs a command in one container, and returns its exit status.
type runner func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error)

// runWithWholeInput runs a command so that it can read all of a redirected input. Where that cannot be
// arranged, it fails if the command succeeds without having been sent all of the input.
func runWithWholeInput(ctx context.Context, run runner, command []string, streams remotecommand.StreamOptions) (int, error) {
	if !isRedirected(streams.Stdin) {
		if terminalOf(streams.Stdin) < 0 {
			streams.Stdin = nil // containerd can lose the end of an empty input
		}
		return run(ctx, command, streams)
	}
	shell := shellFor(command)
	inShell := func(script string, args ...string) []string {
		return slices.Concat(shell, []string{"-c", script, "sh"}, args, command)
	}
	status, err := run(ctx, inShell(canHoldOutput), remotecommand.StreamOptions{Stdout: io.Discard, Stderr: io.Discard})
	if err == nil && status == 0 {
		marker := "\x01" + rand.Text()
		return runUntilMarker(ctx, run, inShell(holdOutput, marker), streams, marker+"\n")
	}
	input := &trackedInput{Reader: streams.Stdin}
	streams.Stdin = input
	streams.Stdout = trackedOutput{cmp.Or(streams.Stdout, io.Discard), &input.outputEnded}
	streams.Stderr = trackedOutput{cmp.Or(streams.Stderr, io.Discard), &input.outputEnded}
	status, err = run(ctx, command, streams)
	if err == nil && status == 0 && (input.unfinished.Load() || input.late.Load()) {
		return 0, errInputLeft
	}
	return status, err
}

// runUntilMarker ends a command's input when a marker appears on its standard error, and leaves the marker out.
func runUntilMarker(ctx context.Context, run runner, command []string, streams remotecommand.StreamOptions, marker string) (int, error) {
	input, feed := io.Pipe()
	defer func() { _ = input.Close() }()
	go func(stdin io.Reader) { // it is not joined, since a read of standard input cannot be interrupted
		_, err := io.Copy(feed, stdin)
		feed.CloseWithError(err)
	}(streams.Stdin)
	stderr := &markerWriter{out: cmp.Or(streams.Stderr, io.Discard), marker: []byte(marker), found: feed.Close}
	streams.Stdin, streams.Stderr = podstream.AfterEmptyLine(input), stderr
	return run(ctx, command, streams)
}

// markerWriter passes on all but a marker, which may be split between writes. The marker's first byte is
// nowhere else in it.
type markerWriter struct {
	out          io.Writer
	marker, held []byte
	found        func() error
}

func (w *markerWriter) Write(p []byte) (int, error) {
	text, after, found := bytes.Cut(append(w.held, p...), w.marker)
	w.held = nil
	if found {
		text = append(text, after...)
		_ = w.found() // closing a pipe cannot fail
	} else if i := bytes.LastIndexByte(text, w.marker[0]); i >= 0 && bytes.HasPrefix(w.marker, text[i:]) {
		text, w.held = text[:i], slices.Clone(text[i:])
	}
	_, err := w.out.Write(text)
	return len(p), err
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

// trackedInput is unfinished from its first byte until its end. It is late if a part came after an output ended.
type trackedInput struct {
	io.Reader
	unfinished, late, outputEnded atomic.Bool
}

func (t *trackedInput) Read(into []byte) (int, error) {
	n, err := t.Reader.Read(into)
	if n > 0 && t.outputEnded.Load() {
		t.late.Store(true)
	}
	t.unfinished.Store(!errors.Is(err, io.EOF))
	return n, err
}

// trackedOutput notes when its stream ends. client-go's io.Copy gives the stream to ReadFrom.
type trackedOutput struct {
	io.Writer
	ended *atomic.Bool
}

func (t trackedOutput) ReadFrom(stream io.Reader) (int64, error) {
	defer t.ended.Store(true)
	return io.Copy(t.Writer, stream)
}

// isRedirected reports whether standard input is anything but a terminal or /dev/null.
func isRedirected(stdin io.Reader) bool {
	file, ok := stdin.(*os.File)
	if !ok {
		return stdin != nil
	}
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && terminalOf(file) < 0 && !os.SameFile(info, null)
}
