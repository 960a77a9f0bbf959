package podstream

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	protocol "k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	clientspdy "k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// stream runs an exec or attach request, and requires the exit status that the node sends after the last output.
// client-go takes a missing status for success. So does the API server when it translates WebSocket for the node,
// which is why WebSocket is used only if SPDY does not get through.
func stream(ctx context.Context, cfg *rest.Config, address *url.URL, streams remotecommand.StreamOptions) error {
	transport, upgrader, err := spdyTransport(ctx, cfg)
	if err != nil {
		return err
	}
	watcher := &statusWatcher{UpgradeRoundTripper: upgrader}
	executor, err := remotecommand.NewSPDYExecutorForProtocols(
		transport, clientspdy.NewUpgraderForStreaming(watcher), http.MethodPost, address, protocol.StreamProtocolV4Name)
	if err != nil {
		return err
	}
	err = executor.StreamWithContext(ctx, streams)
	switch {
	case watcher.gotStatus.Load() || ctx.Err() != nil:
		return err
	case watcher.connected.Load():
		return ErrCutShort
	}
	executor, err = remotecommand.NewWebSocketExecutor(cfg, http.MethodGet, address.String())
	if err != nil {
		return err
	}
	return executor.StreamWithContext(ctx, streams)
}

// statusWatcher notes whether anything arrives on a connection's error stream, which carries the exit status.
type statusWatcher struct {
	httpstream.UpgradeRoundTripper
	connected, gotStatus atomic.Bool
}

func (w *statusWatcher) NewConnection(response *http.Response) (httpstream.Connection, error) {
	conn, err := w.UpgradeRoundTripper.NewConnection(response)
	if err != nil {
		return nil, err
	}
	w.connected.Store(true)
	return watchedConnection{conn, &w.gotStatus}, nil
}

type watchedConnection struct {
	httpstream.Connection
	gotStatus *atomic.Bool
}

func (c watchedConnection) CreateStream(headers http.Header) (httpstream.Stream, error) {
	stream, err := c.Connection.CreateStream(headers)
	if err != nil || headers.Get(corev1.StreamType) != corev1.StreamTypeError {
		return stream, err
	}
	return statusStream{stream, c.gotStatus}, nil
}

type statusStream struct {
	httpstream.Stream
	gotStatus *atomic.Bool
}

func (s statusStream) Read(into []byte) (int, error) {
	n, err := s.Stream.Read(into)
	if n > 0 {
		s.gotStatus.Store(true)
	}
	return n, err
}
