package transport

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"
)

const sudoPrompt = "[shipit-sudo-password]"

// Sudo runs a host's programs as root.
type Sudo struct {
	Host Host
	// Password travels on standard input, and only once sudo has asked for it. Without one, sudo
	// fails instead of asking.
	Password string
}

func (s Sudo) String() string { return s.Host.String() + " with sudo" }

// Start runs argv under sudo.
func (s Sudo) Start(ctx context.Context, argv []string) (*Process, error) {
	// Use the C locale, since sudo's refusals are told apart by their English text.
	sudo := []string{"env", "LC_ALL=C", "sudo"}
	if s.Password == "" {
		return s.Host.Start(ctx, append(append(sudo, "-n", "--"), argv...))
	}
	// -k makes sudo ask even if it has a cached password. Otherwise the password could reach the program as its input.
	p, err := s.Host.Start(ctx, append(append(sudo, "-k", "-S", "-p", sudoPrompt, "--"), argv...))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Second, errors.New("sudo did not ask for the password"))
	defer cancel()
	if !p.prompted(1, ctx.Done()) {
		if ctx.Err() == nil {
			return p, nil // it has ended, and reading tells how
		}
		p.stop()
		return nil, context.Cause(ctx)
	}
	if _, err := io.WriteString(p, s.Password+"\n"); err != nil {
		p.stop()
		return nil, err
	}
	go func() {
		if p.prompted(2, nil) {
			_ = p.CloseWrite() // or sudo would wait for another try
		}
	}()
	return p, nil
}

// prompted waits until sudo has asked so many times.
func (p *Process) prompted(times int, cancel <-chan struct{}) bool {
	for p.stderr.count(sudoPrompt) < times {
		select {
		case <-p.stderr.changed:
		case <-p.done:
			return false
		case <-cancel:
			return false
		}
	}
	return true
}

// NeedsPassword reports whether err is sudo's refusal to go on without a password.
func NeedsPassword(err error) bool {
	return stderrHas(err, "password is required") || stderrHas(err, "authentication is required")
}

// WrongPassword reports whether err is sudo's refusal of the password.
func WrongPassword(err error) bool {
	return stderrHas(err, "incorrect password") || stderrHas(err, "try again")
}

func stderrHas(err error, text string) bool {
	var exit *ExitError
	return errors.As(err, &exit) && strings.Contains(exit.Stderr, text)
}
