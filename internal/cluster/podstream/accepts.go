package podstream

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// knock is a malformed start of a TLS handshake, which no protocol acts on and most servers reject at once.
// If nothing were sent, the node would take a second to report a connection that was accepted.
const knock = "\x16\x03\x01\x00\x04\r\n\r\n"

// Accepts reports whether a pod accepts a TCP connection on a port of its loopback address. It waits
// for the node's verdict, so a refusal that is slow to arrive is never taken for a success.
func Accepts(ctx context.Context, cfg *rest.Config, pod *corev1.Pod, port int) (bool, error) {
	forward, err := Forward(ctx, cfg, pod, port)
	if err != nil {
		return false, err
	}
	defer forward.Close()
	conn, err := forward.Dial()
	if err != nil {
		return false, err
	}
	// A refusal can make both calls fail. The error stream then has the reason.
	_, _ = conn.Write([]byte(knock))
	_ = conn.CloseWrite()
	if n, _ := conn.Read(make([]byte, 1)); n > 0 {
		return true, nil
	}
	forward.reading.Wait()
	switch message := forward.message; {
	case strings.Contains(strings.ToLower(message), "connection refused"):
		return false, nil
	case strings.Contains(message, "connection reset by peer"):
		return true, nil
	case message != "":
		return false, errors.New(message)
	}
	select {
	case <-forward.conn.CloseChan():
		return false, errors.New("the port-forward ended before the node had answered")
	default:
		return ctx.Err() == nil, ctx.Err()
	}
}
