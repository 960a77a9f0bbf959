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

func TestPrompts(t *testing.T) {
	if os.Getenv("SHIPIT_TEST_ASKER") != "" {
		asker()
		return
	}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	check(err)
	keyboard := os.NewFile(uintptr(fd), "ptmx")
	defer func() { _ = keyboard.Close() }()
	check(keyboard.SetDeadline(time.Now().Add(time.Minute)))
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	defer func() { _ = tty.Close() }()
	before, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
	check(err)

	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestPrompts$")
	cmd.Env = append(os.Environ(), "SHIPIT_TEST_ASKER=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(cmd.Start())
	shown := ""
	for _, turn := range [][2]string{
		{"password: ", "oops\x15hunteré\x7f2\r"},
		{"length 7 <nil> true\r\nsure? [y/N] ", "Y\r"},
		{"answer true <nil>\r\nagain: ", "hunt\x03"},
		{"interrupt context canceled", ""},
	} {
		for !strings.Contains(shown, turn[0]) {
			buffer := make([]byte, 1024)
			n, err := keyboard.Read(buffer)
			shown += string(buffer[:n])
			if err != nil {
				t.Fatalf("waiting for %q in %q: %v", turn[0], shown, err)
			}
		}
		_, err := keyboard.WriteString(turn[1])
		check(err)
	}
	after, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
	check(err)
	check(cmd.Wait())
	if strings.Contains(shown, "hunt") || *after != *before {
		t.Errorf("showed %q, and left the terminal as %+v", shown, after)
	}
}
