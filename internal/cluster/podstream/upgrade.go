package podstream

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	clientspdy "k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// spdyTransport makes SPDY connections whose sockets are shut down when ctx ends. client-go's own transport ignores
// the context once it has dialled, and so waits for as long as the API server waits for a node that is cut off.
func spdyTransport(ctx context.Context, cfg *rest.Config) (http.RoundTripper, httpstream.UpgradeRoundTripper, error) {
	tlsConfig, err := rest.TLSConfigFor(cfg)
	if err != nil {
		return nil, nil, err
	}
	settings := spdy.RoundTripperConfig{TLS: tlsConfig, Proxier: cfg.Proxy, PingPeriod: 5 * time.Second}
	upgrader, err := spdy.NewRoundTripperWithConfig(settings)
	if err != nil {
		return nil, nil, err
	}
	upgrader.Dialer = &net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error {
		context.AfterFunc(ctx, func() {
			_ = socket.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) }) // it may be closed already
		})
		return nil
	}}
	transport, err := rest.HTTPWrappersForConfig(cfg, upgrader)
	return transport, upgrader, err
}

// upgrade opens a SPDY connection that lasts until it is closed or ctx ends.
func upgrade(ctx context.Context, cfg *rest.Config, address *url.URL, protocol string) (httpstream.Connection, error) {
	transport, upgrader, err := spdyTransport(ctx, cfg)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), nil)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: transport}
	conn, _, err := clientspdy.NegotiateStreaming(clientspdy.NewUpgraderForStreaming(upgrader), client, request, protocol)
	return conn, err
}
