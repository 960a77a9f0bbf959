// Package dockerhost finds the Docker Engine that the docker command would use, and connects to it.
package dockerhost

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/connhelper"
	dockercontext "github.com/docker/cli/cli/context"
	"github.com/docker/cli/cli/context/store"
)

// endpointName is the name of the engine's endpoint in a Docker context.
const endpointName = "docker"

// Endpoint is where an engine listens.
type Endpoint struct {
	dockercontext.EndpointMetaBase
	certs *dockercontext.TLSData // nil for a connection without TLS
}

func (e Endpoint) String() string { return e.Host }

// Find chooses as the docker command does: $DOCKER_HOST, $DOCKER_CONTEXT, the current context, the usual socket.
func Find() (Endpoint, error) {
	if host := os.Getenv("DOCKER_HOST"); host != "" {
		return fromEnvironment(host)
	}
	name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.LoadDefaultConfigFile(io.Discard).CurrentContext, "default")
	if name == "default" {
		return Endpoint{EndpointMetaBase: dockercontext.EndpointMetaBase{Host: "unix:///var/run/docker.sock"}}, nil
	}
	endpoint, err := fromContext(name)
	if errdefs.IsNotFound(err) {
		return Endpoint{}, fmt.Errorf("there is no Docker context %q", name)
	}
	if err != nil {
		return Endpoint{}, fmt.Errorf("reading the Docker context %q: %w", name, err)
	}
	return endpoint, nil
}

func fromContext(name string) (e Endpoint, err error) {
	endpointType := store.EndpointTypeGetter(endpointName, func() any { return &dockercontext.EndpointMetaBase{} })
	contexts := store.New(config.ContextStoreDir(), store.NewConfig(nil, endpointType))
	metadata, err := contexts.GetMetadata(name)
	if err != nil {
		return e, err
	}
	e.EndpointMetaBase, _ = metadata.Endpoints[endpointName].(dockercontext.EndpointMetaBase)
	e.certs, err = dockercontext.LoadTLSData(contexts, name, endpointName)
	if e.certs == nil && e.SkipTLSVerify {
		e.certs = &dockercontext.TLSData{}
	}
	return e, err
}

func fromEnvironment(host string) (e Endpoint, err error) {
	e.Host, e.SkipTLSVerify = host, os.Getenv("DOCKER_TLS_VERIFY") == ""
	if e.SkipTLSVerify && os.Getenv("DOCKER_TLS") == "" {
		return e, nil
	}
	existing := func(name string) string {
		path := filepath.Join(cmp.Or(os.Getenv("DOCKER_CERT_PATH"), config.Dir()), name)
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return ""
		}
		return path
	}
	certs, err := dockercontext.TLSDataFromFiles(existing("ca.pem"), existing("cert.pem"), existing("key.pem"))
	if err != nil {
		return e, fmt.Errorf("reading the certificates for %s: %w", host, err)
	}
	e.certs = cmp.Or(certs, &dockercontext.TLSData{})
	return e, nil
}

// Dial connects for HTTP/1.
func (e Endpoint) Dial(ctx context.Context) (net.Conn, error) { return e.dial(ctx) }

// DialHTTP2 connects for HTTP/2, which over TLS has to be asked for.
func (e Endpoint) DialHTTP2(ctx context.Context) (net.Conn, error) { return e.dial(ctx, "h2") }

func (e Endpoint) dial(ctx context.Context, protocols ...string) (net.Conn, error) {
	plain := &net.Dialer{Timeout: 10 * time.Second}
	scheme, address, found := strings.Cut(e.Host, "://")
	if !found {
		scheme, address = "tcp", e.Host
	}
	switch scheme {
	case "unix":
		return plain.DialContext(ctx, "unix", address)
	case "ssh":
		helper, err := connhelper.GetConnectionHelper(e.Host)
		if err != nil {
			return nil, err
		}
		return helper.Dialer(ctx, "tcp", "docker")
	case "tcp":
		address = strings.TrimSuffix(address, "/")
		if e.certs == nil {
			return plain.DialContext(ctx, "tcp", withPort(address, "2375"))
		}
		security, err := e.tls()
		if err != nil {
			return nil, err
		}
		security.NextProtos = protocols
		return (&tls.Dialer{NetDialer: plain, Config: security}).DialContext(ctx, "tcp", withPort(address, "2376"))
	}
	return nil, errors.New("the address must begin with unix://, tcp:// or ssh://")
}

func withPort(address, port string) string {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return address + ":" + port
	}
	return address
}

func (e Endpoint) tls() (*tls.Config, error) {
	security := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: e.SkipTLSVerify}
	if e.certs.CA != nil {
		security.RootCAs = x509.NewCertPool()
		security.RootCAs.AppendCertsFromPEM(e.certs.CA)
	}
	if e.certs.Cert != nil && e.certs.Key != nil {
		pair, err := tls.X509KeyPair(e.certs.Cert, e.certs.Key)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate for %s: %w", e.Host, err)
		}
		security.Certificates = []tls.Certificate{pair}
	}
	return security, nil
}
