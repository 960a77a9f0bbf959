package kube

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

type fakeNode struct {
	config   *rest.Config
	err      error
	logins   atomic.Int32
	warnings atomic.Int32
}

func (n *fakeNode) String() string              { return "pi@home" }
func (n *fakeNode) ID() string                  { return "ssh://home" }
func (n *fakeNode) Command(words string) string { return "as root: " + words }

func (n *fakeNode) Kubeconfig(context.Context) (*NodeKubeconfig, error) {
	n.logins.Add(1)
	return &NodeKubeconfig{Config: n.config, Source: "its file", Kubectl: "k3s kubectl", Status: "status", Renew: "renew"}, n.err
}

func configFor(api *clientcmdapi.Cluster, token string) *rest.Config {
	config := &rest.Config{Host: api.Server, BearerToken: token}
	config.CAData = api.CertificateAuthorityData
	return config
}

func through(t *testing.T, node *fakeNode) *Cluster {
	c, err := ConnectNode("ssh://pi@home", node, func(string) { node.warnings.Add(1) })
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

// asScript connects with the kubeconfig that a hook gets, and returns its text too.
func asScript(t *testing.T, c *Cluster) (*Cluster, string) {
	data, err := c.Kubeconfig("shop")
	must(t, err)
	file := filepath.Join(t.TempDir(), "config")
	must(t, os.WriteFile(file, data, 0o600))
	script, err := Connect(file, "")
	must(t, err)
	return script, string(data)
}

func TestGatewayServesOnlyThoseWithItsToken(t *testing.T) {
	node := &fakeNode{config: configFor(serve(t, accepting("the-admin-token"), tomorrow, "127.0.0.1"), "the-admin-token")}
	c := through(t, node)
	script, text := asScript(t, c)
	for _, token := range []string{"", "wrong"} {
		other, _ := connectTo(t, c.kubeconfig.Clusters[c.ID], &clientcmdapi.AuthInfo{Token: token})
		if err := ask(t, other); !errors.Is(err, errUnauthorized) {
			t.Errorf("with the token %q: %v", token, err)
		}
	}
	if logins := node.logins.Load(); logins != 0 {
		t.Errorf("%d logins before any request was accepted", logins)
	}
	must(t, ask(t, script))
	must(t, ask(t, c))
	if _, later := asScript(t, c); strings.Contains(text+later, "the-admin-token") || node.logins.Load() != 1 {
		t.Errorf("after %d logins, a script gets:\n%s", node.logins.Load(), later)
	}
	if again := through(t, node); c.ID != "ssh://home" || script.ID != c.ID || again.ID != c.ID {
		t.Errorf("the IDs are %s, %s and %s", c.ID, script.ID, again.ID)
	}
	if got := c.Kubectl("shop", "get pods"); got != "as root: k3s kubectl -n shop get pods" {
		t.Errorf("advice has %s", got)
	}
}

func TestAFailedLoginIsTriedOnceAndShownToScripts(t *testing.T) {
	node := &fakeNode{err: errors.New("no way in\n  mend it")}
	c := through(t, node)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { wantAdvice(t, ask(t, c), "no way in\n  mend it") })
	}
	wg.Wait()
	script, _ := asScript(t, c)
	for range 2 {
		if err := ask(t, script); !apierrors.IsInternalError(err) || !strings.Contains(err.Error(), "no way in") {
			t.Errorf("a script gets %v", err)
		}
	}
	if logins, warnings := node.logins.Load(), node.warnings.Load(); logins != 1 || warnings != 1 {
		t.Errorf("%d logins, and %d warnings", logins, warnings)
	}
}

func TestAdviceForANodesKubeconfig(t *testing.T) {
	api := accepting("good")
	healthy := serve(t, api, tomorrow, "127.0.0.1")
	closed := httptest.NewServer(http.NotFoundHandler())
	closed.Close()
	expired, otherCA := configFor(healthy, ""), configFor(healthy, "good")
	expired.CertData, expired.KeyData = certificate(t, time.Date(2020, 2, 3, 12, 0, 0, 0, time.UTC))
	otherCA.CAData, _ = certificate(t, tomorrow, "other")
	for name, c := range map[string]struct {
		config *rest.Config
		says   []string
	}{
		"stopped":            {&rest.Config{Host: closed.URL}, []string{"on pi@home does not answer", "as root: status"}},
		"an expired user":    {expired, []string{"expired on 2020-02-03", "as root: renew"}},
		"an expired server":  {configFor(serve(t, api, time.Unix(1e9, 0), "127.0.0.1"), "good"), []string{"as root: renew"}},
		"an earlier cluster": {otherCA, []string{"does not fit its file", "earlier cluster"}},
		"a revoked token":    {configFor(healthy, "bad"), []string{"refuses its file"}},
	} {
		t.Run(name, func(t *testing.T) { wantAdvice(t, ask(t, through(t, &fakeNode{config: c.config})), c.says...) })
	}
}
