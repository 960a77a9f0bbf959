package secrets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"
)

var errNotRun = errors.New("its command was not run")

// commandOutput runs a key's command unless it has succeeded before. One that has failed runs again, as at the
// next save under --watch.
func (a App) commandOutput(ctx context.Context, command string, mayRun bool) (string, error) {
	a.shared.running.Lock()
	defer a.shared.running.Unlock()
	if output, known := a.shared.outputs.all()[command]; known {
		return output, nil
	}
	if !mayRun || a.withoutPrompts {
		return "", errNotRun
	}
	output, err := a.run(ctx, command)
	if err == nil {
		a.shared.outputs.set(command, output)
	}
	return output, err
}

// run gives the command shipit's own input and error output, for its prompts.
func (a App) run(ctx context.Context, command string) (string, error) {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-e", "-c", "--", command)
	cmd.Dir = a.config.Dir
	cmd.Env = cmd.Environ()
	for name, value := range a.ScriptVariables() {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second // an agent that the command starts may keep the pipe open
	return a.capture(ctx, a.config.Dir, func(stdout io.Writer) error {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, stdout, os.Stderr
		return cmd.Run()
	})
}

// capture returns the value that a command prints. Errors do not quote the command, which may have a value in it.
func (r Reader) capture(ctx context.Context, dir string, run func(stdout io.Writer) error) (string, error) {
	defer r.memory().console.Pause()()
	var output limitedBuffer
	err := run(&output)
	value := trimLineEnd(output.data.String())
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case output.full:
		return "", fmt.Errorf("its command printed more than the limit of %d MiB", maxSize>>20)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return "", fmt.Errorf("its command failed: %w\n  run it yourself in %s", err, dir)
	case strings.TrimSpace(value) == "":
		return "", fmt.Errorf("its command printed nothing\n"+
			"  run it yourself in %s: the value must go to standard output", dir)
	}
	return value, nil
}

// trimLineEnd drops the line break after a single line of text. Several lines, such as a PEM key, and binary
// data keep theirs.
func trimLineEnd(value string) string {
	line := strings.TrimSuffix(value, "\n")
	if line == value || strings.ContainsAny(line, "\n\x00") || !utf8.ValidString(line) {
		return value
	}
	return strings.TrimSuffix(line, "\r")
}

type limitedBuffer struct {
	data bytes.Buffer
	full bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	b.full = b.full || b.data.Len()+len(p) > maxSize
	if b.full {
		return 0, bytes.ErrTooLarge
	}
	return b.data.Write(p)
}
