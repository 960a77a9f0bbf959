package server

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// surveyScript prints the user's name, and then those of its arguments that exist, or that may: a file is hidden if the
// user cannot enter a folder above it.
const surveyScript = `id -un || id -u; for f; do d=$f; until [ -z "$d" ] || [ -e "$d" ]; do d=${d%/*}; done; ` +
	`if [ "$d" = "$f" ] || [ ! -x "$d/" ]; then echo "$f"; fi; done`

var (
	errNoFile        = errors.New("there is no such file")
	errWrongPassword = errors.New("sudo did not accept the password")
)

// reader reads the server's files, through sudo where it must.
type reader struct {
	server *Server
	user   string
	// usedSudo is set once a file has been read that way.
	usedSudo bool
}

// find returns the one distribution that has a kubeconfig on the server, and that file.
func (r *reader) find(ctx context.Context) (distribution, []byte, error) {
	s := r.server
	out, err := s.run(ctx, nil, append([]string{"sh", "-c", surveyScript, "sh"}, filesOf(s.candidates)...)...)
	if isLoginError(err) {
		return distribution{}, nil, err
	}
	if err != nil {
		return distribution{}, nil, fmt.Errorf("looking for the kubeconfig on %s: %w", s, err)
	}
	lines := strings.Split(string(out), "\n")
	r.user = lines[0]
	var found []distribution
	var content []byte
	for _, d := range among(lines[1:]) {
		data, err := r.read(ctx, d.file)
		if errors.Is(err, errNoFile) {
			continue
		}
		if err != nil {
			return d, nil, err
		}
		found, content = append(found, d), data
	}
	switch len(found) {
	case 0:
		return distribution{}, nil, fmt.Errorf("%s has no kubeconfig of its own: shipit looked for %s\n"+
			"  only a control-plane node has one: set `server` in deploy.yaml to such a node, or pass --kubeconfig",
			s, describe(s.candidates))
	case 1:
		return found[0], content, nil
	}
	return distribution{}, nil, fmt.Errorf("%s has more than one kubeconfig, so the cluster is unknown: %s\n"+
		"  rename the one that is left from an earlier cluster; or run shipit there, and name one with --kubeconfig",
		s, describe(found))
}

// read runs nothing under sudo but cat with the file's name, so that sudoers can allow just that.
func (r *reader) read(ctx context.Context, file string) ([]byte, error) {
	s := r.server
	data, err := s.run(ctx, nil, "env", "LC_ALL=C", "cat", file)
	if failedWith(err, "Permission denied") {
		data, err = r.readWithSudo(ctx, file)
	}
	switch {
	case isLoginError(err):
		return nil, err
	case failedWith(err, file+": No such file"), failedWith(err, file+"': No such file"): // GNU's cat, and BusyBox's
		return nil, fmt.Errorf("reading %s on %s: %w", file, s, errNoFile)
	case errors.Is(err, errWrongPassword):
		return nil, fmt.Errorf("reading %s on %s: %w\n  run again to retry", file, s, err)
	case err != nil:
		return nil, fmt.Errorf("user %q cannot read %s on %s: %w\n"+
			"  run shipit in a terminal as a user who may use sudo, or add to sudoers there: "+
			"%[1]s ALL=(root) NOPASSWD: /usr/bin/cat %[2]s", r.user, file, s, err)
	}
	return data, nil
}

func (r *reader) readWithSudo(ctx context.Context, file string) ([]byte, error) {
	s := r.server
	first := &transport.Sudo{Host: transport.Local{Attached: true}}
	account, prompt := transport.LocalAccount, fmt.Sprintf("[sudo] password for %s: ", r.user)
	if s.ssh != nil {
		first.Host, account = nil, s.ssh.Destination()
		prompt = fmt.Sprintf("[sudo] password for %s on %s: ", r.user, s.ssh.Host)
	}
	data, err := s.run(ctx, first, "cat", file)
	if transport.NeedsPassword(err) && s.mayAsk(ctx) {
		var password string
		password, err = s.opts.Passwords.Get(ctx, account, prompt)
		if err != nil {
			return nil, err
		}
		data, err = s.run(ctx, &transport.Sudo{Password: password}, "cat", file)
		if transport.WrongPassword(err) || transport.NeedsPassword(err) { // the latter if none was typed
			s.opts.Passwords.Forget(account)
			return nil, errWrongPassword
		}
	}
	r.usedSudo = r.usedSudo || err == nil
	return data, err
}

func failedWith(err error, text string) bool {
	exit, ok := errors.AsType[*transport.ExitError](err)
	return ok && !isLoginError(err) && strings.Contains(exit.Stderr, text)
}
