// Package kube connects to a cluster's API server.
package kube

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Parallel bounds the requests that one step has in flight.
const Parallel = 16

// Cluster is a set of clients that share one connection.
type Cluster struct {
	Context   string
	Namespace string // the context's
	Config    *rest.Config
	HTTP      *http.Client

	Core    corev1.CoreV1Interface
	Apps    appsv1.AppsV1Interface
	Leases  coordinationv1.LeasesGetter
	Dynamic dynamic.Interface

	rules      *clientcmd.ClientConfigLoadingRules
	kubeconfig clientcmdapi.Config
	kinds      sync.Map // has a *servedKinds for each schema.GroupVersion
	warnings   sync.Map // has each of the API server's warnings that was shown
}

// Connect reads the kubeconfig as kubectl does. It sends no request. Empty arguments mean the defaults.
func Connect(kubeconfig, contextName string) (*Cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil
	raw, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if contextName == "" {
		contextName = raw.CurrentContext
	}
	c := &Cluster{Context: contextName, rules: rules, kubeconfig: *raw}
	if err := c.configure(); err != nil {
		return nil, err
	}
	c.Config.QPS = -1 // the default limit adds most of a second to a small deploy; Parallel bounds the load
	c.Config.UserAgent = "shipit"
	c.Config.WarningHandler = rest.NoWarnings{} // only those about the app's objects are shown: see ResourceWithWarnings
	c.Config.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 15 * time.Second}).DialContext
	if err := c.makeClients(); err != nil {
		return nil, fmt.Errorf("context %q: %w", contextName, err)
	}
	return c, nil
}

func (c *Cluster) configure() (err error) {
	names := slices.Sorted(maps.Keys(c.kubeconfig.Contexts))
	switch {
	case len(names) == 0:
		return fmt.Errorf("no cluster is configured in %s\n  set KUBECONFIG or pass --kubeconfig (k3s keeps its own in /etc/rancher/k3s/k3s.yaml)",
			strings.Join(c.rules.GetLoadingPrecedence(), ", "))
	case c.Context == "":
		return fmt.Errorf("the kubeconfig has no current context\n  set kubeContext in deploy.yaml, or pass --context: %s", strings.Join(names, ", "))
	case !slices.Contains(names, c.Context):
		return fmt.Errorf("the kubeconfig has no context %q\n  it has: %s", c.Context, strings.Join(names, ", "))
	}
	client := clientcmd.NewNonInteractiveClientConfig(c.kubeconfig, c.Context, &clientcmd.ConfigOverrides{}, c.rules)
	if c.Config, err = client.ClientConfig(); err == nil {
		c.Namespace, _, err = client.Namespace()
	}
	if err != nil {
		return fmt.Errorf("context %q: %w", c.Context, err)
	}
	return nil
}

func (c *Cluster) makeClients() error {
	names := c.kubeconfig.Contexts[c.Context]
	base, err := authenticatedTransport(c.Config, names.AuthInfo)
	if err != nil {
		return err
	}
	c.HTTP = &http.Client{Transport: &transport{
		next: base, outageTimeout: restartTimeout,
		entry: entry{cluster: names.Cluster, user: names.AuthInfo, certExpiry: certExpiry(c.Config)},
	}}
	var errs [4]error
	c.Core, errs[0] = corev1.NewForConfigAndClient(c.Config, c.HTTP)
	c.Apps, errs[1] = appsv1.NewForConfigAndClient(c.Config, c.HTTP)
	c.Leases, errs[2] = coordinationv1.NewForConfigAndClient(c.Config, c.HTTP)
	c.Dynamic, errs[3] = dynamic.NewForConfigAndClient(c.Config, c.HTTP)
	return errors.Join(errs[:]...)
}

// Kubeconfig is a kubeconfig file with this context alone, set to the given namespace.
func (c *Cluster) Kubeconfig(namespace string) ([]byte, error) {
	config := c.kubeconfig.DeepCopy()
	config.CurrentContext = c.Context
	config.Contexts[c.Context].Namespace = namespace
	if err := clientcmdapi.MinifyConfig(config); err != nil {
		return nil, err
	}
	// An OIDC token that was renewed since is in the file, and the old refresh token may be void.
	name := config.Contexts[c.Context].AuthInfo
	if user := config.AuthInfos[name]; user != nil && user.AuthProvider != nil {
		if now, err := c.rules.Load(); err == nil && now.AuthInfos[name] != nil {
			user.AuthProvider = now.AuthInfos[name].AuthProvider
		}
	}
	return clientcmd.Write(*config)
}
