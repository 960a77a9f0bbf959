package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// git runs the git program in one folder.
type git struct {
	program string
	dir     string
	env     []string
	user    *syscall.Credential // nil for the current user
}

// gitError is a git command that ended with a failure.
type gitError struct {
	command, dir, stderr string
	status               int
}

func (e *gitError) Error() string {
	return fmt.Sprintf("git %s in %s: %s", e.command, e.dir, strings.ReplaceAll(e.stderr, "\n", "\n  "))
}

func unreadableOutput(command, dir, output string) error {
	return fmt.Errorf("git %s in %s printed %q, which shipit cannot read", command, dir, output)
}

// refused reports whether git ran and failed.
func refused(err error) bool {
	_, ok := errors.AsType[*gitError](err)
	return ok
}

func (g git) in(dir string) git {
	g.dir = dir
	return g
}

func (g git) with(env ...string) git {
	g.env = slices.Concat(g.env, env)
	return g
}

// settings keep a snapshot from running hooks or leaving index files, and let simultaneous deploys take turns.
var settings = []string{
	"--no-optional-locks", "--literal-pathspecs",
	"-c", "core.hooksPath=" + os.DevNull,
	"-c", "core.splitIndex=false",
	"-c", "core.safecrlf=false",
	"-c", "core.filesRefLockTimeout=5000",
	"-c", "core.packedRefsTimeout=5000",
}

func (g git) run(ctx context.Context, stdin []byte, args ...string) ([]byte, error) {
	ctx, stop := untilStuck(ctx, g.dir)
	defer stop()
	cmd := exec.CommandContext(ctx, g.program, slices.Concat(settings, args)...)
	cmd.Dir, cmd.Env = g.dir, g.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: g.user}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets git remove its lock files
	cmd.WaitDelay = 2 * time.Second
	if stdin != nil {
		cmd.Stdin = bytes.NewReader(stdin)
	}
	out, err := cmd.Output()
	if stuck, ok := errors.AsType[pipeError](context.Cause(ctx)); ok {
		return nil, stuck
	}
	if err == nil {
		return out, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		stderr := strings.TrimSpace(string(exit.Stderr))
		if stderr == "" {
			stderr = exit.String()
		}
		return nil, &gitError{command: args[0], dir: g.dir, stderr: stderr, status: exit.ExitCode()}
	}
	return nil, fmt.Errorf("running git in %s: %w", g.dir, err)
}

// line returns a command's output without its final newline.
func (g git) line(ctx context.Context, args ...string) (string, error) {
	out, err := g.run(ctx, nil, args...)
	return strings.TrimSuffix(string(out), "\n"), err
}

// records returns the output of a command that was given -z.
func (g git) records(ctx context.Context, args ...string) ([]string, error) {
	out, err := g.run(ctx, nil, args...)
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == 0 }), err
}

// ownEnvironment drops what would point git at another repository, as inside a git hook. Without
// SUDO_UID, git as root does not trust a repository merely because its owner ran sudo.
func ownEnvironment() []string {
	dropped := []string{
		"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE", "GIT_DIFF_OPTS",
		"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH",
		"GIT_GLOB_PATHSPECS", "GIT_ICASE_PATHSPECS", "SUDO_UID",
	}
	return append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(dropped, name)
	}), "LC_ALL=C")
}
