package target

import (
	"cmp"
	"os"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/server"
	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// Servers has the clusters that a command reaches with a node's own kubeconfig, so that it logs in to each once.
// The zero value is ready, and safe for concurrent use. A nil one keeps nothing.
type Servers struct {
	mu       sync.Mutex
	clusters map[string]*kube.Cluster // by context
}

// Close closes their local ports.
func (s *Servers) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cluster := range s.clusters {
		cluster.Close()
	}
}

// contextFor is the context that the flags and deploy.yaml name, or "". Either flag overrides `server`.
func (o Options) contextFor(c *config.Config) string {
	if o.Kubeconfig != "" && server.IsRemote(c.KubeContext) {
		return o.Context
	}
	return cmp.Or(o.Context, c.KubeContext)
}

// connect uses the user's kubeconfig, or a node's own.
func (o Options) connect(contextName string) (*kube.Cluster, error) {
	name := server.ContextFor(o.Kubeconfig, contextName)
	if name == "" {
		return kube.Connect(o.Kubeconfig, contextName)
	}
	servers := cmp.Or(o.Servers, &Servers{})
	servers.mu.Lock()
	defer servers.mu.Unlock()
	if cluster := servers.clusters[name]; cluster != nil {
		return cluster, nil
	}
	opts := server.Options{Kubeconfig: o.Kubeconfig, Lent: os.Getenv(givenKubeconfig), Passwords: o.Passwords}
	opts.Pause, opts.Note = o.Console.Pause, o.Console.Note
	node, err := server.New(name, opts)
	if err != nil {
		return nil, Usage(err)
	}
	cluster, err := kube.ConnectNode(name, node, o.Console.Warn)
	if err != nil {
		return nil, err
	}
	if servers.clusters == nil {
		servers.clusters = map[string]*kube.Cluster{}
	}
	servers.clusters[name] = cluster
	return cluster, nil
}

// serverLogin is the ssh login through which a cluster is reached, or nil.
func serverLogin(cluster *kube.Cluster) *transport.SSH {
	if node, ok := cluster.Node().(*server.Server); ok {
		return node.SSH()
	}
	return nil
}
