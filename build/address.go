package build

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/moby/buildkit/client/connhelper"
	_ "github.com/moby/buildkit/client/connhelper/dockercontainer" // each registers its scheme
	_ "github.com/moby/buildkit/client/connhelper/kubepod"
	_ "github.com/moby/buildkit/client/connhelper/nerdctlcontainer"
	_ "github.com/moby/buildkit/client/connhelper/podmancontainer"
	_ "github.com/moby/buildkit/client/connhelper/ssh"
)

// TLS secures a tcp:// address. The zero value means no TLS.
type TLS struct {
	CA         string // a PEM file; by default the system's authorities
	Cert, Key  string // PEM files, if the builder requires a client certificate
	ServerName string // by default the address's host
}

const dialTimeout = 10 * time.Second

func (t TLS) config(host string) (*tls.Config, error) {
	config := &tls.Config{ServerName: host, NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS12}
	if t.ServerName != "" {
		config.ServerName = t.ServerName
	}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", t.CA)
		}
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if err != nil {
			return nil, fmt.Errorf("reading the client's certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// dialAddress connects to a BuildKit address.
func dialAddress(ctx context.Context, address string, security TLS) (net.Conn, error) {
	plain := &net.Dialer{Timeout: dialTimeout}
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		return plain.DialContext(ctx, "unix", path)
	}
	u, err := url.Parse(address)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	switch {
	case u.Scheme == "tcp" && security == TLS{}:
		return plain.DialContext(ctx, "tcp", u.Host)
	case u.Scheme == "tcp":
		config, err := security.config(u.Hostname())
		if err != nil {
			return nil, err
		}
		return (&tls.Dialer{NetDialer: plain, Config: config}).DialContext(ctx, "tcp", u.Host)
	case u.Scheme == "ssh" && strings.ContainsFunc(u.Path, specialToShell):
		// The helper hands the path to the remote shell as it is.
		return nil, fmt.Errorf("the socket's path %q may hold only letters, digits and / . _ -", u.Path)
	case strings.HasPrefix(u.Host, "-") || strings.HasPrefix(u.User.Username(), "-"):
		return nil, errors.New("a host or user cannot begin with a hyphen")
	}
	helper, err := connhelper.GetConnectionHelper(address)
	if err != nil {
		return nil, err
	}
	if helper == nil {
		return nil, errors.New("not auto, docker, embedded, or an address that begins with unix://, tcp://, ssh://, " +
			"docker-container://, podman-container://, nerdctl-container:// or kube-pod://")
	}
	return helper.ContextDialer(ctx, address)
}

func specialToShell(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("/._-", r)
}
