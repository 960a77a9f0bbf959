package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"time"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // oidc, and what to use in place of gcp and azure
	"k8s.io/client-go/rest"
)

// credentialRetryPause keeps parallel requests from each running a plugin that has just failed.
const credentialRetryPause = 5 * time.Second

// credentialError says that a plugin, an OIDC provider or a node gave no credentials, so that nothing was sent.
type credentialError struct {
	text string
	err  error
}

func (e *credentialError) Error() string { return e.text }
func (e *credentialError) Unwrap() error { return e.err }

// credentialGuard tells a failure to get credentials from one of the connection. client-go's errors
// do not, so it notes whether the request got past the layer that adds them.
type credentialGuard struct {
	next   http.RoundTripper
	config *rest.Config
	user   string

	mu       sync.Mutex // held until the request has its credentials
	failure  error
	failedAt time.Time
}

type sendingKey struct{}

// authenticatedTransport is rest.TransportFor, whose failures to get credentials are a *credentialError.
func authenticatedTransport(config *rest.Config, user string) (http.RoundTripper, error) {
	if config.ExecProvider == nil && config.AuthProvider == nil {
		return rest.TransportFor(config)
	}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return sender{next} })
	next, err := rest.TransportFor(config)
	return &credentialGuard{next: next, config: config, user: user}, err
}

// sender is the layer beneath the one that adds credentials.
type sender struct{ next http.RoundTripper }

func (s sender) RoundTrip(req *http.Request) (*http.Response, error) {
	if sending, ok := req.Context().Value(sendingKey{}).(func()); ok {
		sending()
	}
	return s.next.RoundTrip(req)
}

func (g *credentialGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	g.mu.Lock()
	unlock := sync.OnceFunc(g.mu.Unlock)
	defer unlock()
	if time.Since(g.failedAt) < credentialRetryPause {
		return nil, g.failure
	}
	sent := false
	resp, err := g.next.RoundTrip(req.WithContext(context.WithValue(req.Context(), sendingKey{}, func() {
		sent = true
		unlock()
	})))
	if err == nil || sent {
		return resp, err
	}
	g.failure, g.failedAt = &credentialError{g.explain(err), err}, time.Now()
	return nil, g.failure
}

func (g *credentialGuard) explain(err error) string {
	cause, _, _ := strings.Cut(err.Error(), "\n")
	plugin := g.config.ExecProvider
	if plugin == nil {
		return fmt.Sprintf("the OIDC token of user %q cannot be renewed: %s\n  log in at %s again, and put the new id-token and refresh-token in the kubeconfig",
			g.user, strings.Join(strings.Fields(err.Error()), " "), g.config.AuthProvider.Config["idp-issuer-url"])
	}
	subject := fmt.Sprintf("the credential plugin of user %q, %s,", g.user, plugin.Command)
	if _, err := exec.LookPath(plugin.Command); err != nil {
		hint := strings.ReplaceAll(strings.TrimSpace(plugin.InstallHint), "\n", "\n  ")
		return subject + " is not installed\n  " + cmp.Or(hint, "install it, or put it on the PATH")
	}
	cause = strings.TrimPrefix(cause, "getting credentials: ")
	// Its arguments are left out, since they often hold a client secret.
	return fmt.Sprintf("%s gave no credentials: %s\n  see what it has printed, and log in again; `kubectl config view --minify` shows how it is run",
		subject, strings.TrimPrefix(cause, "exec: executable "+plugin.Command+" "))
}
