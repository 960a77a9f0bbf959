package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// greeting separates whatever a login script prints from the program's output. The machine ID
	// and the boot ID follow it, from the files in which the kubelet finds them.
	greeting = "shipit-session:"
	launcher = `m=; b=; for f in /etc/machine-id /var/lib/dbus/machine-id; do [ -r $f ] && { read -r m <$f; break; }; done; ` +
		`f=/proc/sys/kernel/random/boot_id; [ -r $f ] && read -r b <$f; echo "` + greeting + `$m/$b"; exec "$@"`

	// slowLogin is how long a login may take before ssh's output is shown to the user, as it is then probably more
	// than a banner.
	slowLogin     = 2 * time.Second
	sharedTimeout = 3 * time.Second
	// silentLogin is longer than ConnectTimeout. A login that takes this long is waiting for something other than the
	// network.
	silentLogin     = 7 * time.Second
	loginTimeout    = 15 * time.Second
	approvalTimeout = 5 * time.Minute
)

var (
	// ErrNotApproved says that the server held the login until a web page is visited, as Tailscale SSH does.
	ErrNotApproved = errors.New("the login was not approved")
	// ErrOtherMachine says that the host is not the node.
	ErrOtherMachine = errors.New("another machine answers there")

	errStale = errors.New("the shared connection is dead")
)

// LoginError says that ssh did not get as far as running a program.
type LoginError struct{ Err error }

func (e *LoginError) Error() string { return e.Err.Error() }
func (e *LoginError) Unwrap() error { return e.Err }

// Askable reports whether ssh might get further if it could ask the user.
func (e *LoginError) Askable() bool {
	text := e.Error()
	return !strings.Contains(text, "HAS CHANGED") &&
		(strings.Contains(text, "Host key verification failed") || strings.Contains(text, "Permission denied"))
}

// OpenShared logs in, unless a shared connection is open or none can be. A command's own time limit
// would end a wait for approval.
func (s SSH) OpenShared(ctx context.Context) error {
	if s.controlPath() == "" || s.hasShared() {
		return nil
	}
	p, err := s.Start(ctx, []string{"true"})
	if err != nil {
		return err
	}
	return p.Close() // the shared connection was open before the command began
}

// LoginAsking opens the shared connection with the terminal at ssh's disposal. pause clears the terminal of progress,
// and note shows what ssh prints while it waits. Both may be nil.
func (s SSH) LoginAsking(ctx context.Context, pause func() (resume func()), note func(string)) error {
	s.Interactive, s.Note = true, note
	if pause != nil {
		resume := pause()
		defer func() { resume() }()
		if note != nil {
			s.Note = func(text string) { // a paused display would hold it back
				resume()
				note(text)
				resume = pause()
			}
		}
	}
	_, err := Run(ctx, s, nil, "true")
	return err
}

// Identity is where a login leads, and as whom.
type Identity struct{ MachineID, BootID, User string }

// Identify logs in to find that out.
func (s SSH) Identify(ctx context.Context) (id Identity, err error) {
	out, err := Run(ctx, s, nil, "sh", "-c", launcher, "sh", "id", "-un")
	ids, user, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	id.MachineID, id.BootID, _ = strings.Cut(strings.TrimPrefix(ids, greeting), "/")
	id.User = user
	return id, err
}

// Start returns once the node has begun to run the program. Any failure is a *LoginError.
func (s SSH) Start(ctx context.Context, argv []string) (*Process, error) {
	if err := s.check(); err != nil {
		return nil, &LoginError{err}
	}
	p, err := s.login(ctx, argv, true)
	if errors.Is(err, errStale) {
		p, err = s.login(ctx, argv, false)
	}
	if errors.Is(err, ErrOtherMachine) {
		s.Disconnect(ctx) // it is of no use for this node
	}
	if err != nil {
		return nil, &LoginError{err}
	}
	return p, nil
}

func (s SSH) login(ctx context.Context, argv []string, suspicious bool) (*Process, error) {
	command := quote(append([]string{"exec", "sh", "-c", launcher, "sh"}, argv...))
	wasShared := s.hasShared()
	cmd := exec.Command("ssh", append(s.args(), command)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: s.Detached && !s.Interactive}
	p, err := spawn(cmd)
	if err != nil {
		return nil, err
	}
	greeted := make(chan error, 1)
	go func() { greeted <- s.awaitGreeting(p) }()
	var sharedLimit <-chan time.Time
	if suspicious && !s.Interactive {
		sharedLimit = time.After(sharedTimeout)
	}
	waiting := &loginWait{ssh: s, stderr: p.stderr, began: time.Now()}
	ticks := time.Tick(250 * time.Millisecond)
	for err == nil {
		select {
		case err = <-greeted:
			if err == nil {
				return p, nil
			}
			if text := err.Error(); suspicious && (strings.Contains(text, "mux_client") || strings.Contains(text, "master")) {
				err = errStale
			} else if strings.Contains(text, "timed out") {
				err = waiting.timedOut(err)
			} else if s.Jump != nil && strings.Contains(text, "kex_exchange_identification") { // ssh drops the relay's message
				err = fmt.Errorf("%s cannot connect to it", s.Jump.Host)
			}
		case <-sharedLimit:
			// A connection that was open when the link was cut takes many seconds to find out.
			// Another run that was waiting on the dead connection may have closed it already.
			if s.Disconnect(ctx) || wasShared {
				err = errStale
			}
		case <-ticks:
			err = waiting.check(time.Now())
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	p.stop()
	return nil, err
}

// loginWait follows a login that has not finished.
type loginWait struct {
	ssh    SSH
	stderr *tail
	began  time.Time
	shown  []string
}

// check shows what is new, and returns an error when it is time to give up.
func (w *loginWait) check(now time.Time) error {
	s, waited, lines := w.ssh, now.Sub(w.began), w.printed()
	limit := loginTimeout
	if s.Attended {
		limit = approvalTimeout
	}
	switch {
	case waited < slowLogin:
		return nil
	case s.Interactive:
	case s.Attended && asksForVisit(lines):
		// This ssh process times out before the user can approve the login, and the next attempt would get a different
		// link.
		return ErrNotApproved
	case waited > limit:
		return w.timedOut(fmt.Errorf("no answer within %s", limit))
	case s.Attended && waited > silentLogin && len(lines) == 0:
		lines = []string{"waiting; if a security key or an ssh agent asks, approve the login"}
	}
	for _, line := range lines {
		if s.Note != nil && !slices.Contains(w.shown, line) {
			w.shown = append(w.shown, line)
			s.Note(s.String() + ": " + line)
		}
	}
	return nil
}

// timedOut tells a server that waited for approval from one that did not answer.
func (w *loginWait) timedOut(err error) error {
	if lines := w.printed(); asksForVisit(lines) {
		return fmt.Errorf("%w: %s", ErrNotApproved, strings.Join(lines, "; "))
	}
	return err
}

// printed leaves out ssh's own remarks about a login that goes well.
func (w *loginWait) printed() []string {
	return slices.DeleteFunc(w.stderr.lines(), func(line string) bool {
		// The last two come when the shared connection has sshd's MaxSessions, and ssh makes another.
		return strings.HasPrefix(line, "** ") || strings.HasPrefix(line, "Warning: Permanently added") ||
			strings.HasPrefix(line, "mux_client_request_session") || strings.HasPrefix(line, "ControlSocket ")
	})
}

func asksForVisit(lines []string) bool {
	return slices.ContainsFunc(lines, func(line string) bool {
		return strings.Contains(line, "https://") || strings.Contains(line, "http://")
	})
}

func (s SSH) awaitGreeting(p *Process) error {
	for range 1000 {
		line, err := p.stdout.ReadSlice('\n')
		if _, ids, found := strings.Cut(string(line), greeting); found {
			machineID, bootID, _ := strings.Cut(strings.TrimSpace(ids), "/")
			return s.checkIdentity(machineID, bootID)
		}
		if err != nil && len(line) == 0 {
			err = p.explain(err)
			if errors.Is(err, io.EOF) {
				break
			}
			return err
		}
	}
	return errors.New("the login does not run commands")
}

func (s SSH) checkIdentity(machineID, bootID string) error {
	differs := func(got, want string) bool { return got != want && (s.Unlisted || got != "" && want != "") }
	switch {
	case differs(machineID, s.MachineID):
		return fmt.Errorf("%w: its machine-id is not the node's", ErrOtherMachine)
	case differs(bootID, s.BootID):
		return fmt.Errorf("%w: its boot ID is not the node's, so it is a clone of the node, or the node has only just restarted", ErrOtherMachine)
	}
	return nil
}
