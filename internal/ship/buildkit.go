package ship

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/ship/builderpod"
)

// builderPingTimeout is how long a pooled connection has to answer before a new one is made.
const builderPingTimeout = 5 * time.Second

// BuildKit says how to reach the builder that deploy.yaml selects.
type BuildKit struct {
	Config   *config.Config
	CacheDir string
	// Cluster is called only for `builder: cluster`.
	Cluster func() (*kube.Cluster, error)
	// Passwords is nil when there is no terminal to ask on.
	Passwords *transport.Passwords
	Note      func(string)
	// Pool, if set, keeps the connection from one deploy for the next.
	Pool *BuildKitPool
}

// Connect makes a new connection, which the caller closes.
func (k BuildKit) Connect(ctx context.Context) (*build.Builder, error) {
	opts := build.Options{Address: k.Config.Builder, TLS: build.TLS(k.Config.BuilderTLS), CacheDir: k.CacheDir}
	var usedPassword atomic.Bool
	if k.Passwords != nil {
		opts.Password = func(prompt string) (string, error) {
			usedPassword.Store(true)
			return k.Passwords.Get(ctx, transport.LocalAccount, prompt)
		}
	}
	if k.Config.Builder == "cluster" {
		cluster, err := k.Cluster()
		if err != nil {
			return nil, err
		}
		opts.Address = "the cluster's builder pod"
		opts.Dial, err = builderpod.Dial(ctx, cluster.Config, cluster.HTTP, k.Config.HelperImage, k.Note)
		if err != nil {
			return nil, err
		}
	}
	builder, err := build.Connect(ctx, opts)
	if err != nil && usedPassword.Load() && ctx.Err() == nil { // the password may be wrong
		k.Passwords.Forget(transport.LocalAccount)
	}
	return builder, err
}

// acquire takes the pooled connection if it is to the same builder and still answers, and otherwise connects.
func (k BuildKit) acquire(ctx context.Context) (*build.Builder, error) {
	pooled := k.Pool.swap(pooledBuilder{})
	if pooled.builder != nil && pooled.choice == k.choice() && pooled.builder.Ping(ctx, builderPingTimeout) == nil {
		return pooled.builder, nil
	}
	pooled.close()
	return k.Connect(ctx)
}

// release puts a connection into the pool, or closes it if there is no pool.
func (k BuildKit) release(builder *build.Builder) {
	k.Pool.swap(pooledBuilder{builder, k.choice()}).close()
}

// builderChoice has the settings that select a builder.
type builderChoice struct {
	address, helperImage, kubeContext string
	tls                               config.BuilderTLS
}

func (k BuildKit) choice() builderChoice {
	return builderChoice{k.Config.Builder, k.Config.HelperImage, k.Config.KubeContext, k.Config.BuilderTLS}
}

// BuildKitPool holds at most one connection. The zero value is ready, and safe for concurrent use.
type BuildKitPool struct {
	mu   sync.Mutex
	kept pooledBuilder
}

type pooledBuilder struct {
	builder *build.Builder
	choice  builderChoice
}

func (p pooledBuilder) close() {
	if p.builder != nil {
		_ = p.builder.Close() // nothing is left to flush
	}
}

// swap stores a connection, and returns the one that the caller now owns. A nil pool hands the same one back.
func (p *BuildKitPool) swap(next pooledBuilder) pooledBuilder {
	if p == nil {
		return next
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.kept
	p.kept = next
	return previous
}

// Close ends the pooled connection.
func (p *BuildKitPool) Close() { p.swap(pooledBuilder{}).close() }
