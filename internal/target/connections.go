package target

import (
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ship"
)

// Connections keeps those to the API server, the nodes and the builder from one run for the next. The
// zero value is ready, and safe for concurrent use. A nil one keeps nothing.
type Connections struct {
	nodes   fleet.Pool
	builder ship.BuildKitPool

	mu       sync.Mutex
	clusters map[string]*kube.Cluster // by context
}

// Close ends the connections to the nodes and the builder, once no run uses them.
func (c *Connections) Close() {
	c.nodes.Close()
	c.builder.Close()
}

// cluster keeps to the cluster of the first run, whatever `kubectl config use-context` says later.
func (c *Connections) cluster(context string, connect func(string) (*kube.Cluster, error)) (_ *kube.Cluster, err error) {
	if c == nil {
		return connect(context)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clusters == nil {
		c.clusters = map[string]*kube.Cluster{}
	}
	if c.clusters[context] == nil {
		c.clusters[context], err = connect(context)
	}
	return c.clusters[context], err
}

func (c *Connections) fleet(opts fleet.Options) *fleet.Fleet {
	if c == nil {
		return fleet.New(opts)
	}
	return c.nodes.Get(opts)
}

// Nodes finds and reaches a cluster's nodes as the flags and deploy.yaml say.
func (a *App) Nodes(cluster *kube.Cluster) ship.Cluster {
	connect := func(owner manifest.Owner) *fleet.Fleet {
		opts := fleet.Options{
			Via: a.Config.Via, SSHUser: a.Config.SSH.User, SSHPort: a.Config.SSH.Port, Nodes: map[string]fleet.Override{},
			HelperImage: a.Config.HelperImage, REST: cluster.Config, HTTP: cluster.HTTP, CacheDir: a.Options.CacheDir,
			Owner: owner.ID(), Pause: a.Console.Pause, Note: a.Console.Note, Passwords: a.Options.Passwords,
		}
		if cluster.ID != cluster.Config.Host {
			opts.ClusterID, opts.Server = cluster.ID, serverLogin(cluster)
		}
		for name, node := range a.Config.Nodes {
			opts.Nodes[name] = fleet.Override{SSH: node.SSH, Socket: node.Socket, Via: node.Via}
		}
		return a.Options.Connections.fleet(opts)
	}
	return ship.Cluster{API: cluster, Config: a.Config, Report: a.Console, Command: a.Options.Command, Connect: connect}
}

// Nodes finds and reaches the nodes of the session's cluster.
func (s *Session) Nodes() ship.Cluster { return s.App.Nodes(s.Cluster) }

// NewFleet connects to nodes on demand, to import images for this app.
func (s *Session) NewFleet() *fleet.Fleet { return s.Nodes().Connect(s.Owner) }
