package ui

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// asker is the program that the test talks to on a terminal of its own.
func asker() {
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	u := New(os.Stderr, Options{})
	password, err := u.Password(context.Background(), "password")
	fmt.Println("length", len(password), err, Interactive())
	yes, err := u.Confirm(context.Background(), "sure?")
	fmt.Println("answer", yes, err)
	_, err = u.Password(context.Background(), "again")
	fmt.Println(<-interrupted, err)
}

// person sits at a pseudo-terminal.
type person struct {
	t             *testing.T
	keyboard, tty *os.File
	usual         unix.Termios
	shown, unread string
}

func (p *person) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// sitAt starts a program on a terminal of its own.
func sitAt(t *testing.T, cmd *exec.Cmd) *person {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	p := &person{t: t, keyboard: os.NewFile(uintptr(fd), "ptmx")}
	t.Cleanup(func() { _, _ = p.keyboard.Close(), p.tty.Close() })
	p.check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	p.check(err)
	p.check(p.keyboard.SetDeadline(time.Now().Add(time.Minute)))
	p.tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	p.check(err)
	p.usual = p.mode()
	cmd.Env = append(os.Environ(), "SHIPIT_TEST_ASKER=1", "TERM=xterm", "PS1=shell>", "ENV=")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = p.tty, p.tty, p.tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p.check(cmd.Start())
	return p
}

func (p *person) mode() unix.Termios {
	mode, err := unix.IoctlGetTermios(int(p.tty.Fd()), unix.TCGETS)
	p.check(err)
	return *mode
}

// answers waits for a text that comes after the last one, and then types.
func (p *person) answers(text, typed string) {
	p.t.Helper()
	for !strings.Contains(p.unread, text) {
		buffer := make([]byte, 1024)
		n, err := p.keyboard.Read(buffer)
		p.shown, p.unread = p.shown+string(buffer[:n]), p.unread+string(buffer[:n])
		if err != nil {
			p.t.Fatalf("waiting for %q in %q: %v", text, p.shown, err)
		}
	}
	_, p.unread, _ = strings.Cut(p.unread, text)
	_, err := p.keyboard.WriteString(typed)
	p.check(err)
}

func (p *person) findsUsualMode() {
	p.t.Helper()
	if mode := p.mode(); mode != p.usual {
		p.t.Errorf("the terminal is left as %+v, after %q", mode, p.shown)
	}
}

func TestPrompts(t *testing.T) {
	if os.Getenv("SHIPIT_TEST_ASKER") != "" {
		asker()
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestPrompts$")
	p := sitAt(t, cmd)
	p.answers("password: ", "oops\x15hunteré\x7f2\r")
	p.answers("length 7 <nil> true\r\nsure? [y/N] ", "Y\r")
	p.answers("answer true <nil>\r\nagain: ", "hunt\x03")
	p.answers("interrupt context canceled", "")
	p.findsUsualMode()
	p.check(cmd.Wait())
	if strings.Contains(p.shown, "hunt") {
		t.Errorf("showed %q", p.shown)
	}
}

// keyReader shows a footer. It asks for a password at the key a, lets another program ask at b, and ends at once at x.
func keyReader() {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	u, keys := New(os.Stderr, Options{}), make(chan byte, 10)
	stop, _ := u.ReadKeys(ctx, func(key byte) { keys <- key })
	defer stop()
	u.SetFooter(FooterPart{Items: []string{"footer"}})
	for all := ""; ; u.Note("keys " + all + ".") {
		select {
		case <-ctx.Done():
			return
		case key := <-keys:
			all += string(key)
			switch key {
			case 'a':
				password, _ := u.Password(ctx, "password")
				u.Note("got " + password)
			case 'x':
				cancel()
				RestoreTerminal()
				os.Exit(1)
			case 'b':
				resume := u.Pause()
				u.Pause()() // another prompt ends first
				ask := exec.Command("sh", "-c", `echo phrase:; read -r phrase; echo "got $phrase"`)
				ask.Stdin, ask.Stdout = os.Stdin, os.Stdout
				_ = ask.Run()
				resume()
			}
		}
	}
}

func TestKeysLeaveTheTerminalToPromptsAndTheShell(t *testing.T) {
	if os.Getenv("SHIPIT_TEST_ASKER") != "" {
		keyReader()
		return
	}
	shell := exec.CommandContext(t.Context(), "sh", "-i") // dash, unlike bash, repairs no terminal
	p := sitAt(t, shell)
	command := os.Args[0] + " -test.run=^" + t.Name() + "\n"
	p.answers("shell>", command)
	p.answers("footer", "a")
	p.answers("password: ", "drop\r")
	p.answers("got drop", "b")
	p.answers("phrase:", "deep\n")
	p.answers("got deep", "")
	p.answers("keys ab.", "\x1a")
	p.answers("shell>", "")
	p.findsUsualMode()
	p.answers("", "bg\n")
	p.answers("shell>", "echo $((6*7))\n")
	p.answers("42", "")
	p.findsUsualMode()
	p.answers("", "fg\n")
	p.answers("footer", "c")
	p.answers("keys abc.", "\x03")
	p.answers("shell>", "")
	p.findsUsualMode()

	p.answers("", command)
	p.answers("footer", "\x1c")
	p.answers("SIGQUIT", "")
	p.answers("shell>", "")
	p.findsUsualMode()

	p.answers("", command)
	p.answers("footer", "x")
	p.answers("shell>", "")
	p.findsUsualMode()
	p.answers("", "exit 0\n")
	p.check(shell.Wait())
}
