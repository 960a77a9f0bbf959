// Package podstream runs commands in pods and connects to their ports, through the API server.
package podstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"
)

var (
	// ErrCutShort means that the connection ended before the node had sent the command's exit status.
	ErrCutShort = errors.New("the connection ended before the command did, so its input or output may be cut short")
	// ErrInput means that the input could not be read on this machine.
	ErrInput = errors.New("reading the input")
)

// Run runs a command in a container, and returns its exit status. With no command it attaches to the container's own.
// It returns ErrCutShort if the connection ends first, and ErrInput if streams.Stdin cannot be read.
func Run(ctx context.Context, cfg *rest.Config, pod *corev1.Pod, container string, command []string,
	streams remotecommand.StreamOptions,
) (int, error) {
	verb, query := "attach", url.Values{"container": {container}}
	if len(command) > 0 {
		verb, query["command"] = "exec", command
	}
	query.Set("stdin", strconv.FormatBool(streams.Stdin != nil))
	query.Set("stdout", strconv.FormatBool(streams.Stdout != nil))
	query.Set("stderr", strconv.FormatBool(streams.Stderr != nil))
	query.Set("tty", strconv.FormatBool(streams.Tty))
	address, err := podURL(cfg, pod.Namespace, pod.Name, verb, query)
	if err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if streams.Stdin != nil {
		streams.Stdin = failingReader{streams.Stdin, stop}
	}
	err = stream(ctx, cfg, address, streams)
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	if exited, ok := errors.AsType[exec.CodeExitError](err); ok {
		return exited.Code, nil
	}
	return 0, err
}

// AfterEmptyLine is the input of a script that begins with `read -r _`. containerd can lose the end of an input that
// has no bytes, if that comes before the shim has opened the pipe, and the script would then wait for ever.
func AfterEmptyLine(input io.Reader) io.Reader { return io.MultiReader(strings.NewReader("\n"), input) }

// failingReader reports an error of its reader. client-go would pass it to the command as the end of the input.
type failingReader struct {
	reader io.Reader
	fail   func(error)
}

func (r failingReader) Read(into []byte) (int, error) {
	n, err := r.reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		r.fail(fmt.Errorf("%w: %w", ErrInput, err))
	}
	return n, err
}

// Executor speaks WebSocket, and SPDY to a server or proxy that does not. It cannot tell a lost connection from
// success, so it is for callers that check the data themselves.
func Executor(cfg *rest.Config, namespace, pod, verb string, query url.Values) (remotecommand.Executor, error) {
	address, err := podURL(cfg, namespace, pod, verb, query)
	if err != nil {
		return nil, err
	}
	websocket, err := remotecommand.NewWebSocketExecutor(cfg, http.MethodGet, address.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(cfg, http.MethodPost, address)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

func podURL(cfg *rest.Config, namespace, pod, verb string, query url.Values) (*url.URL, error) {
	server, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, err
	}
	address := server.JoinPath("/api/v1/namespaces", namespace, "pods", pod, verb)
	address.RawQuery = query.Encode()
	return url.Parse(address.String())
}
