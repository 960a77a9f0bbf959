package embedded

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/plugins/snapshots/native"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay/overlayutils"
	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/cmd/buildkitd/config"
	"github.com/moby/buildkit/control"
	"github.com/moby/buildkit/executor/oci"
	"github.com/moby/buildkit/frontend"
	"github.com/moby/buildkit/frontend/gateway"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/solver"
	"github.com/moby/buildkit/solver/bboltcachestorage"
	"github.com/moby/buildkit/util/db/boltutil"
	"github.com/moby/buildkit/util/disk"
	"github.com/moby/buildkit/util/network/netproviders"
	"github.com/moby/buildkit/util/resolver"
	"github.com/moby/buildkit/worker"
	"github.com/moby/buildkit/worker/base"
	"github.com/moby/buildkit/worker/runc"
)

// settingsFile is buildkitd's. Its registries (mirrors, plain HTTP, certificates) apply here too.
const settingsFile = "/etc/buildkit/buildkitd.toml"

// newController sets up the parts of buildkitd that shipit uses. collect trims the cache.
func newController(state string) (_ *control.Controller, collect func(context.Context) error, err error) {
	ctx := context.Background()
	w, err := newWorker(ctx, state)
	if err != nil {
		return nil, nil, err
	}
	workers := &worker.Controller{}
	if err := workers.Add(w); err != nil {
		return nil, nil, err
	}
	sessions, err := session.NewManager()
	if err != nil {
		return nil, nil, err
	}
	custom, err := gateway.NewGatewayFrontend(workers.Infos(), nil) // for `# syntax=`
	if err != nil {
		return nil, nil, err
	}
	keys, err := bboltcachestorage.NewStore(filepath.Join(state, "cache.db"))
	if err != nil {
		return nil, nil, err
	}
	history, err := boltutil.SafeOpen(filepath.Join(state, "history.db"), 0o600, nil)
	if err != nil {
		return nil, nil, err
	}
	cache := solver.NewCacheManager(ctx, "local", keys, worker.NewCacheResultStorage(workers))
	controller, err := control.NewController(control.Opt{
		SessionManager: sessions, WorkerController: workers, Frontends: map[string]frontend.Frontend{"gateway.v0": custom},
		CacheManager: cache, CacheStore: keys, HistoryDB: history,
		LeaseManager: w.LeaseManager(), ContentStore: w.ContentStore(), GarbageCollect: w.GarbageCollect,
	})
	// The controller collects on a timer, which does not fire in a process this short-lived.
	collect = func(ctx context.Context) error {
		mark := filepath.Join(state, "collected")
		if info, err := os.Stat(mark); err == nil && time.Since(info.ModTime()).Abs() < 10*time.Minute {
			return nil // trimming this often would delay the next deploy
		}
		if err := os.WriteFile(mark, nil, 0o600); err != nil {
			_ = os.Remove(mark) // if the disk is full, trimming matters all the more
		}
		if err := w.Prune(ctx, nil, w.GCPolicy()...); err != nil {
			return err
		}
		return cache.ReleaseUnreferenced(ctx)
	}
	return controller, collect, err
}

func newWorker(ctx context.Context, state string) (*base.Worker, error) {
	settings, err := config.LoadFile(settingsFile)
	if err != nil {
		return nil, err
	}
	// The executor only checks that its runtime exists; builds with no RUN step need none.
	runtime := findRuntime("/")
	opt, err := runc.NewWorkerOpt(state, snapshotter(state), false, oci.ProcessSandbox, nil, nil,
		netproviders.Opt{Mode: "host"}, nil, cmp.Or(runtime, "/proc/self/exe"), "", false, nil, "", "", nil)
	if err != nil {
		return nil, err
	}
	opt.Executor = hostNetwork{opt.Executor}
	if runtime == "" {
		opt.Executor = noRuntime{}
	}
	opt.RegistryHosts = resolver.NewRegistryConfig(settings.Registries)
	space, err := disk.GetDiskStat(state)
	if err != nil {
		return nil, err
	}
	opt.GCPolicy = cachePolicy(space.Total)
	return base.NewWorker(ctx, opt)
}

// cachePolicy is stricter than buildkitd's, as the disk is often a node's, whose kubelet evicts
// pods when less than 15% is free.
func cachePolicy(diskSize int64) []client.PruneInfo {
	return []client.PruneInfo{
		{All: true, KeepDuration: 60 * 24 * time.Hour},
		{All: true, MaxUsedSpace: min(diskSize/10, 20<<30), MinFreeSpace: diskSize / 5, ReservedSpace: min(diskSize/50, 2<<30)},
	}
}

func snapshotter(state string) runc.SnapshotterFactory {
	// Testing for overlayfs needs a mount, so the snapshotter of an earlier start is used if its folder exists.
	if _, err := os.Stat(filepath.Join(state, "runc-overlayfs")); err != nil && overlayutils.Supported(state) != nil {
		return runc.SnapshotterFactory{Name: "native", New: native.NewSnapshotter}
	}
	return runc.SnapshotterFactory{Name: "overlayfs", New: func(root string) (snapshots.Snapshotter, error) {
		return overlay.NewSnapshotter(root, overlay.AsynchronousRemove)
	}}
}
