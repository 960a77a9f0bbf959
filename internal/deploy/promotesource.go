package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// environment is another environment of the app, as a source of images. It is only read.
type environment struct {
	session *target.Session
	history release.History
	// remote says that it is on another cluster.
	remote bool
	fleet  *fleet.Fleet
}

func readEnvironment(ctx context.Context, own, other *target.App) (*environment, error) {
	s, err := other.Locate(ctx)
	if err != nil {
		return nil, err
	}
	history, err := s.Records.History(ctx)
	if unreachable, ok := errors.AsType[*kube.UnreachableError](err); ok {
		return nil, errors.New(unreachable.Error()) // drops the type, which would blame the target's cluster
	}
	if err != nil {
		return nil, err
	}
	return &environment{session: s, history: history, remote: !sameCluster(own, other), fleet: s.NewFleet()}, nil
}

func sameCluster(a, b *target.App) bool {
	first, firstErr := a.Cluster()
	second, secondErr := b.Cluster()
	return firstErr == nil && secondErr == nil && first.ID == second.ID
}

func (e *environment) close() { e.fleet.Close() }

func (e *environment) name() string { return cmp.Or(e.session.Owner.Environment, unnamedEnvironment) }

func (e *environment) describe(record *release.Record) string {
	if e.remote {
		return fmt.Sprintf("release %d of %s (cluster %s)", record.Number, e.name(), e.session.Cluster.Context)
	}
	return fmt.Sprintf("release %d of %s", record.Number, e.name())
}

// offer makes an Offer of a release's image. It contacts no node or registry until a blob is read.
func (e *environment) offer(ctx context.Context, record *release.Record, image release.Image) ship.Offer {
	offer := ship.Offer{From: e.describe(record), Image: image}
	if image.Pushed {
		offer.Content = ship.RegistryContent(image)
	} else {
		offer.Content = ship.NodeContent(e.fleet, sync.OnceValues(func() ([]*corev1.Node, error) { return e.nodesWith(ctx, image) }))
	}
	return offer
}

// nodesWith lists the nodes that were given an image. Those that are NotReady come last: their containerd may still answer.
func (e *environment) nodesWith(ctx context.Context, image release.Image) ([]*corev1.Node, error) {
	all, err := e.session.Nodes().List(ctx)
	withImage := slices.DeleteFunc(slices.Clone(e.history), func(r *release.Record) bool { return !hasImage(r, image) })
	var ready, notReady []*corev1.Node
	for _, node := range all.Items {
		given := withImage.HasNode(node.Name)
		if given && placement.Ready(node) {
			ready = append(ready, node)
		} else if given {
			notReady = append(notReady, node)
		}
	}
	return append(ready, notReady...), err
}
