package ui

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// keyInterval is the pause between two looks at the keyboard. A blocking read could not be taken back for a prompt, and
// no signal says that a running job has come to the foreground.
const keyInterval = 40 * time.Millisecond

// ReadKeys calls pressed for each key that is typed while a footer is shown and ctx has not ended. At all other times,
// as during a prompt or in the background, the terminal is in its usual mode and nothing is read. ok is false unless
// the standard streams are all a terminal: a pager at the end of a pipe has keys of its own. The process should end
// soon after stop, since Go cannot give Ctrl-Z its default action back.
func (u *UI) ReadKeys(ctx context.Context, pressed func(key byte)) (stop func(), ok bool) {
	if !u.live || !term.IsTerminal(unix.Stdin) || !term.IsTerminal(unix.Stdout) {
		return func() {}, false
	}
	keys := &keyboard{ctx: ctx}
	release := func() { keys.hold(false) }
	unhook := context.AfterFunc(ctx, release)
	forget := onAbruptExit(release) // a second Ctrl-C can overtake AfterFunc
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGTSTP, unix.SIGCONT, unix.SIGQUIT, unix.SIGWINCH)
	u.mu.Lock()
	u.keys, u.away = keys, !inForeground()
	u.mu.Unlock()

	done := make(chan struct{})
	var reading sync.WaitGroup
	reading.Go(func() {
		for ticks := time.Tick(keyInterval); ; {
			select {
			case <-done:
				return
			case received := <-signals:
				u.handle(received, keys, signals)
			case <-ticks:
				u.setAway(!inForeground())
				if key, ok := keys.read(); ok {
					pressed(key)
				}
			}
		}
	})
	return func() {
		close(done)
		reading.Wait()
		signal.Stop(signals)
		unhook()
		u.mu.Lock()
		defer u.mu.Unlock()
		u.keys, u.away = nil, false
		release()
		forget()
	}, true
}

func (u *UI) handle(received os.Signal, keys *keyboard, signals <-chan os.Signal) {
	switch received {
	case unix.SIGQUIT:
		u.setAway(true)
		signal.Reset(unix.SIGQUIT)
		_ = unix.Kill(os.Getpid(), unix.SIGQUIT)
		select {} // the runtime prints the goroutines and ends the process
	case unix.SIGTSTP:
		// Without a shell that controls jobs, nothing would let the process continue.
		if session, _ := unix.Getsid(0); session == unix.Getpgrp() {
			return
		}
		u.setAway(true)
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
		for <-signals != unix.SIGCONT {
		}
	case unix.SIGCONT: // after a SIGSTOP from elsewhere, the shell has put its own mode back
		keys.hold(false)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.draw()
}

// setAway says whether the shell, or another job, has the terminal.
func (u *UI) setAway(away bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if away != u.away {
		u.away = away
		u.draw()
	}
}

func inForeground() bool {
	group, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// keyboard is standard input in a mode without echo and line editing. Ctrl-C and Ctrl-Z still send their signals.
type keyboard struct {
	ctx context.Context

	mu sync.Mutex
	// usual is the mode to go back to, and nil unless the keyboard is held.
	usual *unix.Termios
}

const lineEditing = unix.ICANON | unix.ECHO

// hold takes the keyboard, or gives it back. k may be nil.
func (k *keyboard) hold(wanted bool) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch wanted = wanted && k.ctx.Err() == nil; {
	case wanted == (k.usual != nil):
	case !inForeground(): // the mode is another job's by now, and setting it would stop this one
		k.usual = nil
	case wanted:
		usual, err := unix.IoctlGetTermios(unix.Stdin, getMode)
		if err != nil {
			return
		}
		mode := *usual
		mode.Lflag &^= lineEditing
		mode.Cc[unix.VMIN], mode.Cc[unix.VTIME] = 1, 0
		// What was typed ahead, perhaps for a prompt that never came, was not meant as commands.
		if unix.IoctlSetTermios(unix.Stdin, setModeAndDropInput, &mode) == nil {
			k.usual = usual
		}
	default:
		_ = unix.IoctlSetTermios(unix.Stdin, setMode, k.usual) // fails only if the terminal is gone
		k.usual = nil
	}
}

// read returns a key if one is waiting. Several bytes at once are pasted text or an escape sequence, and are dropped.
func (k *keyboard) read() (key byte, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.usual == nil || !inForeground() {
		return 0, false
	}
	// A kubeconfig's login plugin may ask for a password unannounced, and then sets a mode of its own.
	if mode, err := unix.IoctlGetTermios(unix.Stdin, getMode); err != nil || mode.Lflag&lineEditing != 0 {
		return 0, false
	}
	var readable unix.FdSet
	readable.Set(unix.Stdin)
	if n, _ := unix.Select(unix.Stdin+1, &readable, nil, nil, &unix.Timeval{}); n < 1 {
		return 0, false
	}
	var typed [4096]byte
	n, _ := unix.Read(unix.Stdin, typed[:])
	return typed[0], n == 1
}
