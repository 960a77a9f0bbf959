package engine

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

var errNoBuildKit = errors.New("this Docker serves no BuildKit")

// DialBuildKit returns a connection to the engine's BuildKit. Every engine so far has it behind the
// deprecated POST /grpc; those from 29.2 on also speak gRPC on their own socket.
func (e *Engine) DialBuildKit(ctx context.Context) (net.Conn, error) {
	conn, err := e.upgrade(ctx)
	if errors.Is(err, errNoBuildKit) && e.speaksHTTP2(ctx) {
		return e.endpoint.DialHTTP2(ctx)
	}
	return conn, err
}

func (e *Engine) upgrade(ctx context.Context) (net.Conn, error) {
	conn, err := e.endpoint.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reader := bufio.NewReader(conn)
	var response *http.Response
	_, err = io.WriteString(conn, "POST /grpc HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 0\r\n\r\n")
	if err == nil {
		response, err = http.ReadResponse(reader, nil)
	}
	if err == nil && response.StatusCode != http.StatusSwitchingProtocols {
		err = fmt.Errorf("%w (%s)", errNoBuildKit, response.Status)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return upgraded{conn, reader}, nil
}

// upgraded reads first what arrived together with the HTTP response.
type upgraded struct {
	net.Conn
	reader *bufio.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.reader.Read(p) }

// speaksHTTP2 probes on its own connection, since gRPC's error for an HTTP/1 server does not name the cause.
func (e *Engine) speaksHTTP2(ctx context.Context) bool {
	const (
		preface       = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
		emptySettings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
		frameType     = 3 // the offset of the type in a frame's header
	)
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	conn, err := e.endpoint.DialHTTP2(ctx)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	header := make([]byte, len(emptySettings))
	if _, err = io.WriteString(conn, preface+emptySettings); err == nil {
		_, err = io.ReadFull(conn, header)
	}
	return err == nil && header[frameType] == emptySettings[frameType]
}
