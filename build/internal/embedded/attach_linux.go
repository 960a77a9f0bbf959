package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

const (
	serveCommand = "__builder"
	relayCommand = "__builder-relay"

	systemState = "/var/lib/shipit/builder/v1"
	// greeting tells a client that the builder has counted it, and will not exit while it is connected.
	greeting = "shipit builder 1\n"
)

var mainCalled atomic.Bool

// Main becomes the builder or its relay, if this process was started as one, and then exits.
func Main() {
	mainCalled.Store(true)
	var err error
	switch {
	case len(os.Args) == 3 && os.Args[1] == serveCommand:
		err = serve(os.Args[2])
	case len(os.Args) == 2 && os.Args[1] == relayCommand:
		err = relay()
	default:
		return
	}
	if err != nil {
		_, _ = fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Dialer returns a function that connects to the builder, and starts it if need be.
// password may be nil.
func Dialer(cacheDir string, password func(prompt string) (string, error)) func(context.Context) (net.Conn, error) {
	viaSudo := &sudo{ask: password}
	return func(ctx context.Context) (net.Conn, error) {
		switch {
		case !mainCalled.Load():
			return nil, errors.New("this program does not call build.ServeEmbedded")
		case os.Geteuid() != 0:
			return viaSudo.dial(ctx)
		case !filepath.IsAbs(cacheDir) || cachedir.At(cacheDir).Borrowed():
			return attach(ctx, systemState)
		}
		return attach(ctx, filepath.Join(cacheDir, "builder", "v1"))
	}
}

// socketIn names the builder's socket through an open folder, as a socket's path is limited to 107 bytes.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/socket", dir.Fd()) }

// attach connects to the builder of a state folder.
func attach(ctx context.Context, state string) (net.Conn, error) {
	if err := os.MkdirAll(state, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(state)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute,
		fmt.Errorf("the builder that uses %s does not answer\n  end its process (%s), then try again", state, serveCommand))
	defer cancel()
	var ended <-chan error // reports the exit of the builder that this call has started
	for {
		if conn, err := greet(ctx, socketIn(dir)); err == nil {
			return conn, nil
		}
		if ended == nil {
			if ended, err = start(state); err != nil {
				return nil, fmt.Errorf("starting the builder: %w\n  it needs root with every capability, which a container has only if it is privileged", err)
			}
		}
		select {
		case err := <-ended:
			if err != nil {
				return nil, fmt.Errorf("the builder did not start: %s\n  its cache in %s is safe to delete", lastLogLine(state, err), state)
			}
			ended = nil // the builder served other clients, and exited before this client connected
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func greet(ctx context.Context, socket string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.ReadFull(conn, make([]byte, len(greeting))); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// start starts a builder and hands it the state folder's lock. It does nothing if the lock is taken.
func start(state string) (ended <-chan error, err error) {
	lock, err := os.OpenFile(filepath.Join(state, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(state, "log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command("/proc/self/exe", serveCommand, state)
	cmd.Args[0], cmd.Dir, cmd.Stderr, cmd.ExtraFiles = os.Args[0], "/", log, []*os.File{lock}
	// The builder gets its own session, since it may outlive this client, and its own mount namespace,
	// so that no mount outlives it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Unshareflags: syscall.CLONE_NEWNS}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	result := make(chan error, 1)
	go func() { result <- cmd.Wait() }()
	return result, nil
}

func lastLogLine(state string, exit error) string {
	log, _ := os.ReadFile(filepath.Join(state, "log"))
	text := strings.TrimSpace(string(log))
	if _, panicked, ok := strings.Cut(text, "panic: "); ok {
		text, _, _ = strings.Cut(panicked, "\n")
	}
	if text == "" {
		return exit.Error()
	}
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// relay joins standard input and output to the builder, until either side ends.
func relay() error {
	conn, err := attach(context.Background(), systemState)
	if err != nil {
		return err
	}
	if _, err := os.Stdout.WriteString(greeting); err != nil {
		return err
	}
	done := make(chan error, 2)
	go func() { _, err := io.Copy(conn, os.Stdin); done <- err }()
	go func() { _, err := io.Copy(os.Stdout, conn); done <- err }()
	return <-done
}
