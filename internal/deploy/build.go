package deploy

import (
	"context"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// listNodesTimeout is how long `build` waits for the nodes' platforms before it builds for the builder's own.
const listNodesTimeout = 2 * time.Second

// Built is what `build` made. Its tags are provisional: `up` may find one taken, or keep a running one.
type Built struct {
	Images []target.Image `json:"images"`
}

// Build builds the images into the local store.
func Build(ctx context.Context, opts target.Options, rebuild bool) (*Built, error) {
	return WithRestarts(ctx, opts, UpOptions{}, func(a *target.App, prepared bool) (*Built, error) {
		if !prepared {
			if err := Prepare(ctx, a); err != nil {
				return nil, err
			}
		}
		return buildOnce(ctx, a, rebuild)
	})
}

func buildOnce(ctx context.Context, a *target.App, rebuild bool) (*Built, error) {
	tree, err := a.ReadTreeOffline(ctx)
	if err != nil {
		return nil, err
	}
	a.MaskProject(ctx)
	if err := PrepareImages(ctx, a, tree, tree.Images, UpOptions{Rebuild: rebuild}.PrepareMode()); err != nil {
		return nil, err
	}
	builder, err := a.NewBuilder(tree, rebuild)
	if err != nil {
		return nil, err
	}
	defer builder.Close()
	targets := targetsIfKnown(ctx, a, tree)
	state, err := builder.State(ctx, targets)
	if err != nil {
		return nil, err
	}
	a.Console.Start(progress.Header{App: a.Config.Name, Commit: state.Short(), Dirty: project.IsDirty(state), Subject: state.Subject, Images: tree.Images})
	if len(state.Ignored) > 0 {
		reason, advice := a.Project.ExplainIgnored(state.Ignored)
		a.Console.Warn(reason + "\n  " + advice)
	}
	var requests []ship.Request
	for _, name := range tree.Images {
		requests = append(requests, ship.Request{
			Name: name, To: ship.LocalStore{Registry: a.Config.Registry}, Targets: targets[name], Pull: tree.Pulled[name] != "",
		})
	}
	unchanged := sync.OnceValue(func() error { return builder.CheckUnchanged(ctx) })
	shipped, err := ship.Shipper{Report: a.Console, Source: builder, State: state, BeforeTag: unchanged}.Ship(ctx, requests)
	if err != nil {
		return nil, err
	}
	images := ship.Images(shipped)
	return &Built{target.ImagesOf(images)}, builder.Store().Keep(ctx, a.LastBuild(), ship.Descriptors(images))
}

// targetsIfKnown finds the nodes of each image. It returns nil if the cluster cannot be asked.
func targetsIfKnown(ctx context.Context, a *target.App, tree *project.Tree) map[string]ship.Targets {
	cluster, err := a.Cluster()
	if err != nil {
		return nil
	}
	_, _ = cluster.LogIn(ctx) // if it fails, so does the next request
	asking, cancel := context.WithTimeout(ctx, listNodesTimeout)
	defer cancel()
	nodes, err := a.Nodes(cluster).List(asking)
	if err != nil {
		a.Console.Warn("the cluster's nodes are unknown, so the images are built for the builder's own platform")
		return nil
	}
	objects, err := tree.Manifests.Objects(ctx, tree.DraftRefs())
	if err != nil {
		return nil
	}
	return nodes.Place(objects, tree.DraftRefs()).Targets
}
