package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
)

// LocalNode is the name of the context that stands for this machine's own kubeconfig, as a control-plane node.
const LocalNode = "node://local"

// Node is a control-plane node whose own kubeconfig is used in place of the user's.
type Node interface {
	fmt.Stringer
	// ID names the cluster, and is the same in every run.
	ID() string
	// Kubeconfig reads it. It may ask the user for passwords, unless ctx has a deadline.
	Kubeconfig(ctx context.Context) (*NodeKubeconfig, error)
	// Command spells out, for advice, how to run a command as root on the node.
	Command(words string) string
}

// NodeKubeconfig is what a node's kubeconfig says.
type NodeKubeconfig struct {
	Config *rest.Config
	// Source says which file it is.
	Source string
	// These are the distribution's commands, if it is known: its kubectl, one that shows whether it runs, and one that
	// renews its certificates.
	Kubectl, Status, Renew string
}

// nodeTransport sends requests to the API server of a node's kubeconfig, whichever host they name. It reads that
// kubeconfig for the first request, so that a command that sends none needs no login.
type nodeTransport struct {
	node   Node
	loaded atomic.Pointer[upstream]

	turn     chan struct{} // held while the kubeconfig is read, and for the fields below
	failure  error
	failedAt time.Time
}

type upstream struct {
	*NodeKubeconfig
	address *url.URL
	// upgrades speaks HTTP/1.1, since exec and port-forward take over their connection.
	requests, upgrades http.RoundTripper
}

func (t *nodeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	to, err := t.load(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Host, req.URL.Scheme, req.URL.Host = "", to.address.Scheme, to.address.Host
	if httpstream.IsUpgradeRequest(req) {
		return to.upgrades.RoundTrip(req)
	}
	return to.requests.RoundTrip(req)
}

// load fails with a *credentialError, unless ctx has ended.
func (t *nodeTransport) load(ctx context.Context) (*upstream, error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if to := t.loaded.Load(); to != nil {
		return to, nil
	}
	if time.Since(t.failedAt) < credentialRetryPause {
		return nil, t.failure
	}
	to, err := t.connect(ctx)
	switch {
	case err == nil:
		t.loaded.Store(to)
		return to, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	err = &credentialError{text: err.Error(), err: err}
	if _, hurried := ctx.Deadline(); !hurried { // otherwise the next request may get further, by asking the user
		t.failure, t.failedAt = err, time.Now()
	}
	return nil, err
}

func (t *nodeTransport) connect(ctx context.Context) (*upstream, error) {
	kubeconfig, err := t.node.Kubeconfig(ctx)
	if err != nil {
		return nil, err
	}
	config := rest.CopyConfig(kubeconfig.Config)
	config.UserAgent = userAgent
	if config.Dial == nil {
		config.Dial = dialer.DialContext
	}
	plain := rest.CopyConfig(config)
	plain.NextProtos = []string{"http/1.1"}
	to := &upstream{NodeKubeconfig: kubeconfig}
	var errs [3]error
	to.address, _, errs[0] = rest.DefaultServerUrlFor(config)
	to.requests, errs[1] = rest.TransportFor(config)
	to.upgrades, errs[2] = rest.TransportFor(plain)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, fmt.Errorf("%s cannot be used: %w\n  restore that file on %s, or pass --kubeconfig",
			kubeconfig.Source, err, t.node)
	}
	return to, nil
}

// host is what messages call the API server's address.
func (t *nodeTransport) host() string {
	if to := t.loaded.Load(); to != nil {
		return to.address.Host + " on " + t.node.String()
	}
	return t.node.String()
}

// explain says why a request failed, and what to try. The kubeconfig is the node's current one, so no new copy helps.
func (t *nodeTransport) explain(err error) string {
	to := t.loaded.Load()
	if _, unread := errors.AsType[*credentialError](err); unread || to == nil {
		return err.Error()
	}
	server := "the API server at " + t.host()
	if to.Status == "" {
		return fmt.Sprintf("%s does not answer through %s: %v", server, to.Source, err)
	}
	renew := "check the clocks, or renew the certificates: " + t.node.Command(to.Renew)
	leftOver := "that file may be left from an earlier cluster: restore it, or pass --kubeconfig"
	rejected, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	refused := errors.Is(err, errUnauthorized) || op != nil && op.Op == "remote error"
	expiry := certExpiry(to.Config)
	switch {
	case untrusted:
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
			return fmt.Sprintf("%s has a certificate that is valid from %s to %s\n  %s", server,
				invalid.Cert.NotBefore.Format(time.DateTime), invalid.Cert.NotAfter.Format(time.DateTime), renew)
		}
		return fmt.Sprintf("%s has a certificate that does not fit %s: %v\n  %s", server, to.Source, rejected.Err, leftOver)
	case refused && !expiry.IsZero() && time.Now().After(expiry):
		return fmt.Sprintf("%s refuses %s: its certificate expired on %s\n  %s",
			server, to.Source, expiry.Format(time.DateOnly), renew)
	case refused:
		return fmt.Sprintf("%s refuses %s: %v\n  %s", server, to.Source, err, leftOver)
	}
	return fmt.Sprintf("%s does not answer: %v\n  see whether it runs: %s", server, err, t.node.Command(to.Status))
}

// kubectl is the node's own, since the user's would reach another cluster or none.
func (t *nodeTransport) kubectl() string {
	if to := t.loaded.Load(); to != nil && to.Kubectl != "" {
		return t.node.Command(to.Kubectl)
	}
	return t.node.Command("kubectl")
}
