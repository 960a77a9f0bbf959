package sops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/shipit-k8s/shipit/internal/config"
)

// The exit statuses of sops.
const (
	exitBadCiphertext = 25
	exitMACMismatch   = 51
	exitNoKey         = 128
)

// ErrNotInstalled means that there is no sops on the PATH.
var ErrNotInstalled = errors.New("that needs the sops program\n" +
	"  install it on the PATH: `brew install sops`, or see https://getsops.io")

// NoKeyError means that a file is not decrypted because this machine has none of its keys.
type NoKeyError struct{ Path string }

func (e *NoKeyError) Error() string { return e.Cause() + "\n  " + e.Advice() }

// Cause is the error without its advice.
func (e *NoKeyError) Cause() string { return "sops has no key for " + config.DisplayPath(e.Path) }

// Advice says how to get the key.
func (e *NoKeyError) Advice() string {
	return fmt.Sprintf("give sops the key, as with SOPS_AGE_KEY_FILE; `sops decrypt %s` shows what it tried",
		config.DisplayPath(e.Path))
}

// Unavailable reports whether an error of Decrypt is due to this machine, and not to the file.
func Unavailable(err error) bool {
	_, noKey := errors.AsType[*NoKeyError](err)
	return noKey || errors.Is(err, ErrNotInstalled)
}

// Decrypt runs sops. It returns a *NoKeyError if this machine has no key for the file. No error holds a value.
func (f *File) Decrypt(ctx context.Context) (Plain, error) {
	var texts []string
	for _, p := range f.parts() {
		if p.mac != "" {
			var err error
			if p.text, err = f.run(ctx, p.text); err != nil {
				return Plain{}, err
			}
		}
		texts = append(texts, p.text)
	}
	text := strings.Join(texts, "---\n")
	return Plain{Content: []byte(text), Values: f.values(text)}, nil
}

// run starts sops in the current folder, since SOPS_AGE_KEY_FILE may be relative to it.
func (f *File) run(ctx context.Context, text string) (string, error) {
	format := string(f.Format)
	cmd := exec.CommandContext(ctx, "sops", "--decrypt", "--input-type", format, "--output-type", format, "/dev/stdin")
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(text), &stdout, &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second // a gpg-agent that it starts may keep the pipes open
	err := cmd.Run()
	name := config.DisplayPath(f.Path)
	switch status := cmd.ProcessState.ExitCode(); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case status == 0:
		return stdout.String(), nil
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%s is encrypted with SOPS, and %w", name, ErrNotInstalled)
	case status == exitNoKey:
		return "", &NoKeyError{Path: f.Path}
	case status == exitMACMismatch: // the message of sops has a hash of the values
		return "", fmt.Errorf("decrypting %s: it was changed without sops (MAC mismatch)\n"+
			"  restore it from git; if the change is yours, accept it with `sops --rotate --in-place --ignore-mac %s`", name, name)
	case status == exitBadCiphertext:
		return "", fmt.Errorf("decrypting %s: it was changed without sops: a value is damaged, renamed or not encrypted\n"+
			"  restore it from git, and make the change with `sops edit %s`", name, name)
	}
	reason, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
	reason = quotedInput.ReplaceAllString(reason, "$1")
	if reason == "" {
		reason = err.Error()
	}
	return "", fmt.Errorf("decrypting %s: sops: %s\n"+
		"  `sops decrypt %s` must work; look for a merge conflict or an edit made without sops", name, reason, name)
}

// quotedInput matches the messages in which sops quotes a line of the file, which may be in plain text.
var quotedInput = regexp.MustCompile(`(input line|delimiter not found|cannot unmarshal)\b.*`)
