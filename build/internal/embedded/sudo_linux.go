package embedded

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

// passwordMark is the prompt that sudo is told to print.
const passwordMark = "[shipit: password]"

// sudo starts relays as root. It asks for the password once, and only if sudo wants it.
type sudo struct {
	ask func(prompt string) (string, error)

	mu       sync.Mutex
	password *string
}

func (s *sudo) dial(ctx context.Context) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("sudo", "-S", "-p", passwordMark+"\n", "--", self, relayCommand)
	if s.ask == nil {
		cmd = exec.Command("sudo", "-n", "--", self, relayCommand)
	}
	cmd.Stdin, cmd.Stdout = theirs, theirs
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	_ = theirs.Close()
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("it needs root, and sudo cannot be run: %w", err)
	}
	// The relay runs as root, so it cannot be signalled. It exits when its input is closed.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	greeted := make(chan error, 1)
	go func() {
		_, err := io.ReadFull(conn, make([]byte, len(greeting)))
		greeted <- err
	}()
	lines := make(chan string)
	go func() {
		for scanner := bufio.NewScanner(stderr); scanner.Scan(); {
			lines <- scanner.Text()
		}
		close(lines)
		_ = cmd.Wait()
	}()
	defer func() {
		go func() {
			for range lines { // so that the process is reaped
			}
		}()
	}()
	if err := s.answerPrompts(ctx, conn, lines, greeted); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// answerPrompts answers sudo until the relay greets or the process ends.
func (s *sudo) answerPrompts(ctx context.Context, conn net.Conn, lines <-chan string, greeted <-chan error) error {
	var said []string
	for answered := false; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-greeted:
			if err == nil {
				return nil
			}
		case line, more := <-lines:
			switch {
			case !more:
				return refusal(strings.Join(said, "\n"))
			case !strings.Contains(line, passwordMark):
				said = append(said, line)
			case answered:
				s.password = nil
				return errors.New("it needs root, and sudo did not accept the password")
			default:
				answered = true
				if err := s.answer(conn); err != nil {
					return err
				}
			}
		}
	}
}

func (s *sudo) answer(conn net.Conn) error {
	if s.password == nil {
		password, err := s.ask("[sudo] password, to run the builder: ")
		if err != nil {
			return err
		}
		s.password = &password
	}
	_, err := io.WriteString(conn, *s.password+"\n")
	return err
}

func refusal(said string) error {
	said = cmp.Or(strings.TrimSpace(said), "sudo ended with no message")
	if !strings.Contains(said, "sudo") {
		return errors.New(said) // the relay's error message
	}
	return fmt.Errorf("it needs root (%s)\n  run this on a terminal to type a password, allow it in sudoers, or choose another builder",
		strings.ReplaceAll(said, "\n", "; "))
}

func socketPair() (net.Conn, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "relay"), os.NewFile(uintptr(fds[1]), "relay")
	defer func() { _ = ours.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	return conn, theirs, nil
}
