package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// mayAsk reports whether the user may be asked something. A caller with a deadline has no time for that.
func (s *Server) mayAsk(ctx context.Context) bool {
	_, hurried := ctx.Deadline()
	return s.opts.Passwords != nil && !hurried
}

// withLogin calls do, which runs a program on the server, and once more if the user can help a login that failed.
func (s *Server) withLogin(ctx context.Context, do func(transport.Host) error) error {
	if s.ssh == nil {
		return do(transport.Local{})
	}
	// Logins take turns, so that all but the first find the shared connection open. They also share its failure, so
	// that a server that is down costs one timeout.
	began := time.Now()
	s.loggingIn.Lock()
	defer s.loggingIn.Unlock()
	if s.failedAt.After(began) {
		return s.failure
	}
	ssh := *s.ssh
	ssh.Attended, ssh.Note = s.mayAsk(ctx), s.opts.Note
	err := do(ssh)
	if ssh.Attended && needsUser(err) {
		if err = ssh.LoginAsking(ctx, s.opts.Pause, s.opts.Note); err == nil {
			err = do(ssh)
		}
	}
	if isLoginError(err) && ctx.Err() == nil {
		s.failure, s.failedAt = err, time.Now()
	}
	return err
}

func isLoginError(err error) bool {
	_, is := errors.AsType[*transport.LoginError](err)
	return is
}

func needsUser(err error) bool {
	login, failed := errors.AsType[*transport.LoginError](err)
	return failed && (login.Askable() || errors.Is(err, transport.ErrNotApproved))
}

// run runs a program on the server. With sudo, it runs as root; its Host is the server's unless it is set.
func (s *Server) run(ctx context.Context, sudo *transport.Sudo, argv ...string) (out []byte, err error) {
	err = s.withLogin(ctx, func(host transport.Host) (err error) {
		if sudo != nil {
			host = transport.Sudo{Host: cmp.Or(sudo.Host, host), Password: sudo.Password}
		}
		out, err = transport.Run(ctx, host, nil, argv...)
		return err
	})
	if !isLoginError(err) {
		return out, err
	}
	advice := fmt.Sprintf("make `%s` work, or correct `server` in deploy.yaml", s.ssh)
	if s.opts.Passwords == nil && needsUser(err) {
		advice = fmt.Sprintf("make `%s` work without a question, or run shipit in a terminal", s.ssh)
	}
	return nil, fmt.Errorf("cannot log in to the server %s: %w\n  %s", s, err, advice)
}

// dial opens a tunnel. It logs in again if the shared connection has dropped.
func (s *Server) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	err = s.withLogin(ctx, func(host transport.Host) (err error) {
		conn, err = transport.DialTCP(ctx, host, address)
		return err
	})
	if isLoginError(err) { // as a net.Error, it is retried while the link is down
		return nil, &net.OpError{Op: s.ssh.String(), Err: err}
	}
	return conn, err
}
