package ui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// ErrNoTerminal is returned by a prompt that has nobody to ask.
var ErrNoTerminal = errors.New("there is no terminal to ask on")

const (
	ttyPath = "/dev/tty"
	// selectLimit is the first descriptor that select cannot wait for.
	selectLimit = 1024

	keyInterrupt = 0x03
	keyEOF       = 0x04
	keyKillLine  = 0x15
	keyDelete    = 0x7f
)

// Interactive reports whether somebody is there to answer a prompt.
func Interactive() bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return false
	}
	tty, err := os.OpenFile(ttyPath, os.O_RDWR, 0)
	return err == nil && tty.Close() == nil
}

// Password asks on the terminal, with no echo. Prompts take turns, and the display pauses for
// them. Ctrl-C restores the terminal, raises SIGINT as usual, and gives context.Canceled, as do
// Close and the prompts that were waiting their turn.
func (u *UI) Password(ctx context.Context, prompt string) (string, error) {
	prompt = strings.TrimRight(prompt, " ")
	if !strings.HasSuffix(prompt, ":") {
		prompt += ":"
	}
	return u.ask(ctx, prompt+" ", false)
}

// Confirm adds "[y/N]" to a question, and asks it as Password does.
func (u *UI) Confirm(ctx context.Context, question string) (bool, error) {
	answer, err := u.ask(ctx, strings.TrimRight(question, " ")+" [y/N] ", true)
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return err == nil && (answer == "y" || answer == "yes"), err
}

// prompts lets one prompt at a time have the terminal.
type prompts struct {
	turn sync.Mutex
	// aborts ends, when it grows, the prompt that has the terminal and those that wait for it.
	aborts atomic.Int64
}

// abort returns once the terminal is restored.
func (p *prompts) abort() {
	p.aborts.Add(1)
	p.turn.Lock()
	defer p.turn.Unlock()
}

var errInterrupt = errors.New("interrupt")

func (u *UI) ask(ctx context.Context, prompt string, echo bool) (string, error) {
	aborts := u.prompts.aborts.Load()
	ended := func() error {
		if u.prompts.aborts.Load() != aborts {
			return context.Canceled
		}
		return ctx.Err()
	}
	u.prompts.turn.Lock()
	defer u.prompts.turn.Unlock()
	if err := ended(); err != nil {
		return "", err
	}
	tty, err := os.OpenFile(ttyPath, os.O_RDWR, 0)
	if err != nil {
		return "", ErrNoTerminal
	}
	defer func() { _ = tty.Close() }()
	u.pause(true)
	defer u.pause(false)

	answer, err := converse(ended, tty, u.Safe(prompt), echo)
	if errors.Is(err, errInterrupt) {
		u.prompts.aborts.Add(1)
		// In raw mode the terminal sends no SIGINT, so shipit signals the foreground process group itself.
		_ = unix.Kill(0, unix.SIGINT)
		return "", context.Canceled
	}
	return answer, err
}

// Pause takes the live display off the terminal, so that another program can ask something there.
func (u *UI) Pause() (resume func()) {
	u.pause(true)
	return func() { u.pause(false) }
}

func (u *UI) pause(paused bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if paused {
		u.settle(false)
		u.screen.draw(nil)
		u.screen.pauses++
	} else {
		u.screen.pauses--
	}
	u.draw()
}

// converse reads one line in raw mode. Ctrl-C is then a key, and cannot end the process while echo is off.
func converse(ended func() error, tty *os.File, prompt string, echo bool) (string, error) {
	fd := int(tty.Fd())
	saved, err := term.MakeRaw(fd)
	if err != nil {
		return "", fmt.Errorf("setting up the terminal: %w", err)
	}
	defer onAbruptExit(func() { _ = term.Restore(fd, saved) })()
	write := func(s string) { _, _ = tty.WriteString(s) }
	defer func() {
		write("\r\n")
		_ = term.Restore(fd, saved)
	}()
	write(strings.ReplaceAll(prompt, "\n", "\r\n"))

	var line []byte
	erase := func() {
		_, size := utf8.DecodeLastRune(line)
		line = line[:len(line)-size]
		if echo && size > 0 {
			write("\b \b")
		}
	}
	for {
		key, err := readKey(ended, tty, fd)
		switch {
		case err != nil:
			return "", err
		case key == '\r' || key == '\n':
			return string(line), nil
		case key == keyInterrupt:
			return "", errInterrupt
		case key == keyEOF && len(line) == 0:
			return "", fmt.Errorf("no answer was given: %w", io.EOF)
		case key == keyDelete || key == '\b':
			erase()
		case key == keyKillLine:
			for len(line) > 0 {
				erase()
			}
		case key >= ' ' || key == '\t' && !echo:
			line = append(line, key)
			if echo {
				write(string([]byte{key}))
			}
		}
	}
}

// readKey uses select, the one way to wait for /dev/tty that macOS supports.
func readKey(ended func() error, tty *os.File, fd int) (byte, error) {
	for ended() == nil {
		if fd < selectLimit {
			var readable unix.FdSet
			readable.Set(fd)
			timeout := unix.NsecToTimeval(int64(50 * time.Millisecond))
			if n, err := unix.Select(fd+1, &readable, nil, nil, &timeout); err == unix.EINTR || err == nil && n == 0 {
				continue
			}
		}
		var key [1]byte
		_, err := tty.Read(key[:])
		return key[0], err
	}
	return 0, ended()
}
