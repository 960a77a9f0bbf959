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

const userAgent = "shipit"

var dialer = net.Dialer{Timeout: 10 * time.Second, KeepAlive: 15 * time.Second}

// Cluster is a set of clients that share one connection.
type Cluster struct {
	// ID names the cluster in caches and refs. It is the API server's address, unless that is a gateway's.
	ID        string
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
	gateway    *gateway // nil with a kubeconfig of the user's
	kinds      sync.Map // has a *servedKinds for each schema.GroupVersion
	warnings   sync.Map // has each of the API server's warnings that was shown
}

func loadingRules(kubeconfig string) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil
	return rules
}

// Files lists the kubeconfig files that Connect would read.
func Files(kubeconfig string) []string { return loadingRules(kubeconfig).GetLoadingPrecedence() }

// Connect reads the kubeconfig as kubectl does. It sends no request. Empty arguments mean the defaults.
func Connect(kubeconfig, contextName string) (*Cluster, error) {
	rules := loadingRules(kubeconfig)
	raw, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if contextName == "" {
		contextName = raw.CurrentContext
	}
	c := &Cluster{Context: contextName, rules: rules, kubeconfig: *raw}
	if err := c.open(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Cluster) open() error {
	if err := c.configure(); err != nil {
		return err
	}
	c.ID = c.Config.Host
	if names := c.kubeconfig.Contexts[c.Context]; names.AuthInfo == gatewayUser {
		c.ID = names.Cluster
	}
	c.Config.QPS = -1 // the default limit adds most of a second to a small deploy; Parallel bounds the load
	c.Config.UserAgent = userAgent
	c.Config.WarningHandler = rest.NoWarnings{} // only those about the app's objects are shown: see ResourceWithWarnings
	c.Config.Dial = dialer.DialContext
	if err := c.makeClients(); err != nil {
		return fmt.Errorf("context %q: %w", c.Context, err)
	}
	return nil
}

func (c *Cluster) configure() (err error) {
	names := slices.Sorted(maps.Keys(c.kubeconfig.Contexts))
	switch {
	case len(names) == 0:
		return fmt.Errorf("no cluster is configured in %s\n  set KUBECONFIG or pass --kubeconfig (%s), or %s",
			strings.Join(c.rules.GetLoadingPrecedence(), ", "), usualFiles, adviceServer)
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
	entry := entry{cluster: names.Cluster, user: names.AuthInfo, certExpiry: certExpiry(c.Config)}
	if c.gateway != nil { // these requests need not pass through the port, which would turn errors into statuses
		base, entry.node = c.gateway.nodeTransport, c.gateway.nodeTransport
	}
	c.HTTP = &http.Client{Transport: &transport{next: base, outageTimeout: restartTimeout, entry: entry}}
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
