package target

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/shipit-k8s/shipit/internal/config"
)

// SecretCommands runs each command of `secrets:` once, since it may ask for a passphrase. One that
// has failed runs again, at the next save under --watch. It is safe for concurrent use.
type SecretCommands struct {
	mu      sync.Mutex
	outputs map[string]string
}

func (c *SecretCommands) values() []string {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.outputs))
}

func (c *SecretCommands) output(ctx context.Context, a *App, command string, mayRun bool) (string, error) {
	if c == nil {
		c = &SecretCommands{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if output, known := c.outputs[command]; known {
		return output, nil
	}
	if !mayRun {
		return "", config.ErrNotRun
	}
	output, err := a.runSecretCommand(ctx, command)
	if err == nil {
		if c.outputs == nil {
			c.outputs = map[string]string{}
		}
		c.outputs[command] = output
	}
	return output, err
}

// runSecretCommand gives the command shipit's own input and error output, for its prompts. Errors
// do not quote the command, which may have a value in it.
func (a *App) runSecretCommand(ctx context.Context, command string) (string, error) {
	defer a.Console.Pause()()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-e", "-c", "--", command)
	cmd.Dir = a.Config.Dir
	cmd.Env = append(cmd.Environ(), "SHIPIT_APP="+a.Config.Name, "SHIPIT_ENV="+a.Config.Environment)
	var output limitedBuffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, &output, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second // an agent that it starts may keep the pipe open
	err := cmd.Run()
	value := config.TrimLineEnd(output.data.String())
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case output.full:
		return "", fmt.Errorf("its command printed more than the limit of %d KiB", config.MaxSecretSize>>10)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return "", fmt.Errorf("its command failed: %w\n  run it yourself in %s", err, a.Config.Dir)
	case strings.TrimSpace(value) == "":
		return "", fmt.Errorf("its command printed nothing\n  run it yourself in %s: the value must go to standard output", a.Config.Dir)
	}
	return value, nil
}

type limitedBuffer struct {
	data bytes.Buffer
	full bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	b.full = b.full || b.data.Len()+len(p) > config.MaxSecretSize
	if b.full {
		return 0, bytes.ErrTooLarge
	}
	return b.data.Write(p)
}
