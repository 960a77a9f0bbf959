package hook

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/shipit-k8s/shipit/internal/config"
)

const (
	// stopGrace is how long a cancelled command has between SIGTERM and SIGKILL.
	stopGrace = 3 * time.Second
	maxLine   = 64 << 10
)

// Shell runs the user's commands on this machine.
type Shell struct {
	Dir string
	// Vars are SHIPIT_APP and the like, which a hook's pod gets too. LocalVars are only for this machine.
	Vars, LocalVars map[string]string
	Kubeconfig      []byte
}

// Task runs a script on the caller's own terminal, with the arguments after it, and returns its exit status.
func (s Shell) Task(ctx context.Context, name, script string, args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	if len(args) > 0 && !takesArguments(script) {
		script = strings.TrimRight(script, " \n") + ` "$@"`
	}
	cmd, guard, err := s.command(ctx, script, append([]string{name}, args...))
	if err != nil {
		return 0, err
	}
	defer guard.stop()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	_, outIsFile := stdout.(*os.File)
	_, errIsFile := stderr.(*os.File)
	if !outIsFile || !errIsFile { // a process that the task leaves in the background keeps its pipe open
		cmd.WaitDelay = stopGrace
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, fmt.Errorf("running task %s: %w", name, err)
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

// takesArguments reports whether a script places its arguments itself. A $1 in single quotes does not
// count, since it is meant for a program such as awk.
func takesArguments(script string) bool {
	var quote rune
	escaped := false
	for i, r := range script {
		switch {
		case escaped:
			escaped = false
		case r == '\\' && quote != '\'':
			escaped = true
		case r == quote:
			quote = 0
		case quote == 0 && (r == '\'' || r == '"'):
			quote = r
		case r == '$' && quote != '\'':
			if rest := strings.TrimPrefix(script[i+1:], "{"); rest != "" && strings.ContainsRune("@*123456789", rune(rest[0])) {
				return true
			}
		}
	}
	return false
}

// stream runs a hook in a session of its own, so that a timeout ends all that it started.
func (s Shell) stream(ctx context.Context, hook config.Hook, output func(string)) error {
	cmd, guard, err := s.command(ctx, hook.Run, nil)
	if err != nil {
		return err
	}
	defer guard.stop()
	for name, value := range hook.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	reader, writer := io.Pipe()
	cmd.Stdout, cmd.Stderr = writer, writer
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	done := make(chan struct{})
	go func() {
		defer close(done)
		eachLine(reader, output)
	}()
	if err = cmd.Start(); err == nil {
		guard.watch(cmd.Process.Pid)
		err = cmd.Wait()
	}
	if ctx.Err() != nil && cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the group may have no process left
	}
	_ = writer.Close() // a pipe's Close cannot fail
	<-done
	if errors.Is(err, exec.ErrWaitDelay) { // the hook succeeded, and left a background process running
		return nil
	}
	return err
}

func (s Shell) command(ctx context.Context, script string, args []string) (*exec.Cmd, *guard, error) {
	// With -e a script of several lines stops at the first that fails, as a Makefile's recipe does.
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-e", "-c", "--", script}, args...)...)
	cmd.Dir = s.Dir
	cmd.Env = cmd.Environ()
	for _, vars := range []map[string]string{s.LocalVars, s.Vars} {
		for name, value := range vars {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	guard, err := newGuard(s.Kubeconfig)
	if err != nil {
		return nil, nil, fmt.Errorf("writing a kubeconfig for the command: %w", err)
	}
	// By the second variable, a shipit in the script tells whether the script has set KUBECONFIG itself.
	cmd.Env = append(cmd.Env, "KUBECONFIG="+guard.kubeconfig, "SHIPIT_KUBECONFIG="+guard.kubeconfig)
	return cmd, guard, nil
}

// eachLine reads to the end, and breaks up a line that is too long to hold.
func eachLine(r io.Reader, line func(string)) {
	reader := bufio.NewReaderSize(r, maxLine)
	for {
		text, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		line(string(text))
	}
}
