package podstream

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
)

// PortForward connects to one port of a pod, through the API server and the kubelet. client-go's own
// forwarder would need a local listener, and does not return the pod's refusal.
type PortForward struct {
	conn  httpstream.Connection
	port  int
	setup time.Duration
	stop  func()

	mu      sync.Mutex
	dials   int
	closed  bool
	reading sync.WaitGroup
	message string        // the first error that the node reported
	failed  chan struct{} // closed once message is set
}

// Forward opens a PortForward, which lasts until it is closed or ctx ends.
func Forward(ctx context.Context, cfg *rest.Config, pod *corev1.Pod, port int) (*PortForward, error) {
	address, err := podURL(cfg, pod.Namespace, pod.Name, "portforward", nil)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	began := time.Now()
	conn, err := upgrade(ctx, cfg, address, "portforward.k8s.io")
	if err != nil {
		stop()
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &PortForward{conn: conn, port: port, setup: time.Since(began), failed: make(chan struct{}), stop: stop}, nil
}

// Setup is how long the port-forward took to open.
func (f *PortForward) Setup() time.Duration { return f.setup }

// Dial succeeds even if the pod refuses the connection: see RemoteError.
func (f *PortForward) Dial() (*Conn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, net.ErrClosed
	}
	f.dials++
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(f.port))
		headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(f.dials))
		return f.conn.CreateStream(headers)
	}
	errs, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	f.reading.Go(func() {
		text, _ := io.ReadAll(errs)
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(text) > 0 && f.message == "" {
			f.message = string(text)
			close(f.failed)
		}
	})
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	return &Conn{data}, nil
}

// RemoteError waits for the node to say why it could not connect to the port. It returns "" if no reason comes.
func (f *PortForward) RemoteError(wait time.Duration) string {
	select {
	case <-f.failed:
		return f.message
	case <-time.After(wait):
		return ""
	}
}

// Close ends every connection.
func (f *PortForward) Close() {
	f.stop()
	_ = f.conn.Close()
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.reading.Wait()
}

// Conn is a stream as a net.Conn. It needs no deadlines, since the port-forward ends with its context.
type Conn struct{ httpstream.Stream }

// CloseWrite tells the pod that nothing more will be sent.
func (c *Conn) CloseWrite() error { return c.Stream.Close() }

// Close implements net.Conn.
func (c *Conn) Close() error { return c.Reset() }

// LocalAddr implements net.Conn.
func (*Conn) LocalAddr() net.Addr { return &net.TCPAddr{} }

// RemoteAddr implements net.Conn.
func (*Conn) RemoteAddr() net.Addr { return &net.TCPAddr{} }

// SetDeadline implements net.Conn.
func (*Conn) SetDeadline(time.Time) error { return nil }

// SetReadDeadline implements net.Conn.
func (*Conn) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline implements net.Conn.
func (*Conn) SetWriteDeadline(time.Time) error { return nil }
