package harness

import (
	"errors"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a running shipit. It is killed when the test ends.
type Process struct {
	app            *App
	args           []string
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr buffer
	done           chan struct{}
	err            error
	logged         sync.Once
}

// Start starts shipit and returns at once.
func (a *App) Start(args ...string) *Process {
	a.t.Helper()
	argv := slices.Concat(a.wrapper, []string{Binary(a.t)}, args)
	if a.terminal {
		argv = []string{"script", "-qefc", "stty cols 80 rows 24; exec " + shellWords(argv), "/dev/null"}
	}
	p := &Process{app: a, args: args, cmd: a.command(argv), done: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	// A session of its own keeps shipit from the terminal of whoever runs the tests.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p.cmd.WaitDelay = 5 * time.Second
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	Check(a.t, err)
	Check(a.t, p.cmd.Start())
	go func() {
		p.err = p.cmd.Wait()
		close(p.done)
	}()
	a.t.Cleanup(func() {
		if p.Running() {
			p.signalGroup(syscall.SIGKILL)
		}
		<-p.done
		p.log()
	})
	return p
}

// Wait waits for the end. A shipit that hangs is made to print its goroutines, and ends the test.
func (p *Process) Wait() Result {
	t := p.app.t
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(2 * waitTimeout):
		p.signalGroup(syscall.SIGQUIT) // shipit may run under a wrapper
		time.Sleep(time.Second)
		t.Fatalf("shipit %s still runs after %s", strings.Join(p.args, " "), 2*waitTimeout)
	}
	p.log()
	if errors.Is(p.err, exec.ErrWaitDelay) {
		t.Error("shipit left a process that holds its output open, which would hang a pipeline")
	}
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Code: p.cmd.ProcessState.ExitCode(), app: p.app}
}

// Running reports whether shipit has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// PID is shipit's process ID.
func (p *Process) PID() string { return strconv.Itoa(p.cmd.Process.Pid) }

// Signal signals shipit alone, as kill does.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Interrupt signals shipit and its children, as Ctrl-C does.
func (p *Process) Interrupt() { p.signalGroup(syscall.SIGINT) }

func (p *Process) signalGroup(signal syscall.Signal) { _ = syscall.Kill(-p.cmd.Process.Pid, signal) }

// Type writes to shipit's standard input.
func (p *Process) Type(text string) {
	p.app.t.Helper()
	_, err := io.WriteString(p.stdin, text)
	Check(p.app.t, err)
}

// Output is standard output and then standard error, so far.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// Await waits until either output has the text.
func (p *Process) Await(text string) {
	t := p.app.t
	t.Helper()
	text = p.app.expand(text)
	Eventually(t, "shipit to say "+text, func() bool {
		t.Helper()
		running, said := p.Running(), strings.Contains(p.Output(), text)
		if !running && !said {
			t.Fatalf("shipit ended without saying %q", text)
		}
		return said
	})
}

func (p *Process) log() {
	p.logged.Do(func() {
		if p.app.quiet && p.err == nil {
			return
		}
		stdout := p.stdout.String()
		if stdout != "" {
			stdout = "[standard output]\n" + stdout
		}
		p.app.t.Logf("shipit %s (%s)\n%s%s", strings.Join(p.args, " "), p.cmd.ProcessState, p.stderr.String(), stdout)
	})
}

func shellWords(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}

// buffer can be read while a process writes to it.
type buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
