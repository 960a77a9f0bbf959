package transport

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Local is this machine.
type Local struct {
	// Attached keeps a program in the terminal's session, where sudo remembers a recent password. It is for brief ones.
	Attached bool
}

func (Local) String() string { return "local" }

// Start runs the program in a session of its own: given a terminal, sudo would take it over for as
// long as the program runs.
func (l Local) Start(_ context.Context, argv []string) (*Process, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: !l.Attached}
	return spawn(cmd)
}

// spawn uses pipes of its own, as those of exec.Cmd are closed on exit with output still unread.
// Every program started here ends with its input, and so also when this process is killed.
func spawn(cmd *exec.Cmd) (*Process, error) {
	inR, inW, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	outR, outW, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, inR.Close(), inW.Close())
	}
	p := newProcess(inW, outR, func() {
		if cmd.Process != nil {
			_ = cmd.Process.Signal(syscall.SIGTERM)
		}
	})
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, p.stderr
	cmd.WaitDelay = 200 * time.Millisecond // a shared ssh connection may keep standard error open
	err = cmd.Start()
	_, _ = inR.Close(), outW.Close()
	if err != nil {
		p.stop()
		return nil, err
	}
	go func() {
		err := cmd.Wait()
		if errors.Is(err, exec.ErrWaitDelay) {
			err = nil
		}
		p.finish(err)
	}()
	return p, nil
}
