package dev

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/iotest"

	"k8s.io/client-go/tools/remotecommand"
)

// runHere runs the commands on this machine.
func runHere(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = streams.Stdin, streams.Stdout, streams.Stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

func TestTheShellAroundACommandChangesNothing(t *testing.T) {
	for _, test := range []struct {
		variable, input, want string
		command               []string
		status                int
	}{
		{"PLAIN", "input", "input", []string{"sh", "-c", "cat; exit 7"}, 7},
		{"PLAIN", "input", "[a b][$c]", []string{"printf", "[%s]", "a b", "$c"}, 0},
		{"with.dot", "", "set\n", []string{"printenv", "with.dot"}, 0}, // with no shell around it, unread input may be a failure
	} {
		t.Setenv(test.variable, "set")
		var output strings.Builder
		streams := remotecommand.StreamOptions{Stdin: strings.NewReader(test.input), Stdout: &output}
		status, err := runWithWholeInput(t.Context(), runHere, test.command, streams)
		if status != test.status || err != nil || output.String() != test.want {
			t.Errorf("%q: got %q, %d, %v", test.command, output.String(), status, err)
		}
	}
}

func TestInputThatIsLeftOverFailsWithNoShell(t *testing.T) {
	for taken, want := range map[int64]error{0: nil, 2: errInputLeft, 100: nil} {
		noShell := func(_ context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
			if command[0] == "sh" {
				return 0, exec.ErrNotFound
			}
			_, err := io.Copy(io.Discard, io.LimitReader(streams.Stdin, taken))
			return 0, err
		}
		streams := remotecommand.StreamOptions{Stdin: strings.NewReader("input")}
		if _, err := runWithWholeInput(t.Context(), noShell, []string{"/load"}, streams); !errors.Is(err, want) {
			t.Errorf("after %d bytes: got %v, want %v", taken, err, want)
		}
	}
}

func TestInputAfterTheOutputHasEndedFailsWithNoShell(t *testing.T) {
	closesOutput := func(_ context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
		if command[0] == "sh" {
			return 0, exec.ErrNotFound
		}
		_, outputErr := io.Copy(streams.Stdout, iotest.HalfReader(strings.NewReader("")))
		_, inputErr := io.Copy(io.Discard, streams.Stdin) // as the connection's buffers do
		return 0, errors.Join(outputErr, inputErr)
	}
	streams := remotecommand.StreamOptions{Stdin: strings.NewReader("input")}
	if _, err := runWithWholeInput(t.Context(), closesOutput, []string{"/load"}, streams); !errors.Is(err, errInputLeft) {
		t.Errorf("got %v", err)
	}
}

func TestInputThatNeverEndsIsEndedWithTheCommand(t *testing.T) {
	idle, _ := io.Pipe()
	defer func() { _ = idle.Close() }()
	for _, input := range []io.Reader{idle, rand.Reader} {
		var stderr strings.Builder
		streams := remotecommand.StreamOptions{Stdin: input, Stderr: &stderr}
		status, err := runWithWholeInput(t.Context(), runHere, []string{"sh", "-c", `printf 'a\001' >&2; exit 3`}, streams)
		if status != 3 || err != nil || stderr.String() != "a\x01" {
			t.Errorf("got %q, %d, %v", stderr.String(), status, err)
		}
	}
}

func TestAnEmptyInputNeverReachesTheNode(t *testing.T) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = null.Close() }()
	busyNode := func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
		if streams.Stdin != nil {
			buffered := bufio.NewReader(streams.Stdin)
			if _, err := buffered.Peek(1); err != nil {
				return 0, errors.New("containerd lost the end of the input")
			}
			streams.Stdin = buffered
		}
		return runHere(ctx, command, streams)
	}
	for _, input := range []io.Reader{null, strings.NewReader("")} {
		var output strings.Builder
		streams := remotecommand.StreamOptions{Stdin: input, Stdout: &output}
		if status, err := runWithWholeInput(t.Context(), busyNode, []string{"cat"}, streams); status != 0 || err != nil || output.Len() > 0 {
			t.Errorf("with a %T: got %q, %d, %v", input, output.String(), status, err)
		}
	}
}

func TestAMarkerIsFoundAcrossWrites(t *testing.T) {
	var out strings.Builder
	w := &markerWriter{out: &out, marker: []byte("<end"), found: func() error { return out.WriteByte('|') }}
	if _, err := io.Copy(w, iotest.OneByteReader(strings.NewReader("a<e<endb"))); err != nil || out.String() != "a<e|b" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
