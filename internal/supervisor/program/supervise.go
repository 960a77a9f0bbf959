//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

const (
	// grace is how long the processes get to end after SIGTERM, when the program is restarted.
	grace = 2 * time.Second
	// killWait is how long they get after SIGKILL. One that has become another user cannot be killed.
	killWait = 2 * time.Second
	// setChildSubreaper is the prctl option that makes a process the parent of its orphaned descendants.
	setChildSubreaper = 36
)

type supervisor struct {
	command []string
	// pid is the program's, or 0 once it has ended. status and reason then say how.
	pid    int
	status int
	reason string
	// stopping says that the container has been told to end.
	stopping bool
	// client is `dev`, or nil.
	client *os.File
}

// supervise returns only if the program cannot be started.
func supervise(command []string) error {
	if len(command) == 0 {
		return errors.New("neither the container nor its image has a command")
	}
	signals, messages := make(chan os.Signal, 1024), make(chan message)
	signal.Notify(signals)
	// With shareProcessNamespace this is not process 1, which would get the orphans.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
	_ = listen(messages) // `dev` then cannot attach, says so, and deploys each save
	s := &supervisor{command: command}
	if err := s.start(); err != nil {
		return err
	}
	for {
		select {
		case received := <-signals:
			s.signalled(received.(syscall.Signal))
		case m := <-messages:
			s.handle(m)
		}
		if s.pid == 0 && (s.client == nil || s.stopping) {
			os.Exit(s.status)
		}
	}
}

func (s *supervisor) start() error {
	path, err := exec.LookPath(s.command[0])
	if err != nil {
		return err
	}
	s.pid, err = syscall.ForkExec(path, s.command, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		return fmt.Errorf("running %s: %w", path, err)
	}
	return nil
}

func (s *supervisor) signalled(received syscall.Signal) {
	switch received {
	case syscall.SIGURG, syscall.SIGPIPE: // Go's scheduler sends the first, and a client that has left causes the second
	case syscall.SIGCHLD:
		if s.reap() && s.client != nil && !s.stopping {
			_ = s.endDescendants() // as the end of the container would
			s.reportExit()
		}
	default:
		s.stopping = s.stopping || received == syscall.SIGTERM || received == syscall.SIGINT || received == syscall.SIGQUIT
		if s.pid != 0 {
			_ = syscall.Kill(s.pid, received)
		}
	}
}

func (s *supervisor) handle(m message) {
	switch {
	case m.closed:
		if m.from == s.client {
			s.client = nil
		}
		_ = m.from.Close()
	case m.line == "": // the newest client counts, since an earlier one may be on a machine that sleeps
		s.client = m.from
		s.tell(protocol.Attached, runtime.GOARCH)
		if s.pid == 0 {
			s.tell(protocol.Exited, s.reason)
		}
	case m.line == protocol.Restart:
		s.client = m.from
		if err := s.endDescendants(); err != nil { // a second copy would leave the old code answering
			s.tell(protocol.Refused, err.Error())
			return
		}
		fmt.Fprintln(os.Stderr, protocol.RestartLine)
		err := s.start()
		s.stopping = false
		s.tell(protocol.Started, "")
		if err != nil {
			s.pid, s.status, s.reason = 0, cannotRun, err.Error()
			s.reportExit()
		}
	}
}

func (s *supervisor) tell(word, text string) { _, _ = fmt.Fprintln(s.client, word, text) }

func (s *supervisor) reportExit() {
	fmt.Fprintln(os.Stderr, protocol.ExitLine+s.reason)
	s.tell(protocol.Exited, s.reason)
}

// reap collects the children that have ended, and reports whether the program is one of them.
func (s *supervisor) reap() (ended bool) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return ended
		}
		if pid != s.pid {
			continue
		}
		ended, s.pid, s.status, s.reason = true, 0, status.ExitStatus(), "exit status "+strconv.Itoa(status.ExitStatus())
		if status.Signaled() {
			s.status, s.reason = 128+int(status.Signal()), "signal: "+status.Signal().String()
		}
	}
}

// endDescendants ends the program and all that it has started, since npm or a shell may leave the server running.
func (s *supervisor) endDescendants() error {
	var left []int
	asked := map[int]bool{}
	for began := time.Now(); time.Since(began) < grace+killWait; time.Sleep(2*time.Millisecond + time.Since(began)/20) {
		s.reap()
		if left = descendants(); len(left) == 0 {
			return nil
		}
		for _, pid := range left {
			if time.Since(began) > grace {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			} else if !asked[pid] {
				asked[pid] = true
				_ = syscall.Kill(pid, syscall.SIGTERM)
			}
		}
	}
	return fmt.Errorf("process %d cannot be ended; if it has become another user, the container needs the capability KILL", left[0])
}

// descendants leaves out what `kubectl exec` has started, whose parent is outside the container.
func descendants() []int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The state and the parent follow the program's name, which is in parentheses and may have any character.
		if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > 1 {
			parent, _ := strconv.Atoi(fields[1])
			children[parent] = append(children[parent], pid)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}
