package embedded

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/moby/buildkit/util/grpcerrors"
	"google.golang.org/grpc"
)

// lockFD is the state folder's lock, as start hands it over. It is held until the process ends.
const lockFD = 3

// serve is the builder's process.
func serve(state string) error {
	syscall.CloseOnExec(lockFD)
	syscall.Umask(0) // modes in images must not depend on the user's
	controller, collect, err := newController(state)
	if err != nil {
		return err
	}
	dir, err := os.Open(state)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	_ = os.Remove(socketIn(dir)) // left by a builder that was killed
	socket, err := net.Listen("unix", socketIn(dir))
	if err != nil {
		return err
	}
	if err := os.Chmod(socketIn(dir), 0o600); err != nil {
		return err
	}
	server := grpc.NewServer(
		grpc.UnaryInterceptor(grpcerrors.UnaryServerInterceptor), grpc.StreamInterceptor(grpcerrors.StreamServerInterceptor),
		grpc.MaxRecvMsgSize(defaults.DefaultMaxRecvMsgSize), grpc.MaxSendMsgSize(defaults.DefaultMaxSendMsgSize),
		grpc.WaitForHandlers(true))
	controller.Register(server)

	clients := &countingListener{Listener: socket}
	clients.add(1) // gives the client that started the builder time to connect
	first := sync.OnceFunc(func() { clients.add(-1) })
	clients.accepted = first
	time.AfterFunc(10*time.Second, first)
	_ = server.Serve(clients) // until the last client has left

	// Abandoned builds have their containers stopped; then the cache is trimmed.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	context.AfterFunc(ctx, func() {
		if ctx.Err() == context.DeadlineExceeded {
			os.Exit(1)
		}
	})
	server.Stop()
	return collect(ctx)
}

// countingListener greets each client, and closes itself when the last one has left.
type countingListener struct {
	net.Listener
	accepted func()

	mu      sync.Mutex
	clients int
	closed  bool
}

// add changes the count, and reports whether the listener was still open.
func (l *countingListener) add(n int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	l.clients += n
	if l.clients == 0 {
		l.closed = true
		_ = l.Close()
	}
	return true
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if !l.add(1) {
		_ = conn.Close() // with no greeting, the client starts the next builder
		return nil, net.ErrClosed
	}
	l.accepted()
	_, _ = io.WriteString(conn, greeting) // gRPC notices a client that has gone
	return &countedConn{Conn: conn, leave: sync.OnceFunc(func() { l.add(-1) })}, nil
}

type countedConn struct {
	net.Conn
	leave func()
}

func (c *countedConn) Close() error {
	defer c.leave()
	return c.Conn.Close()
}
