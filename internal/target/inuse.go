package target

import (
	"context"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
)

// InUse is the images of earlier releases that live pods still run, or that their replacements would.
type InUse struct {
	Images []release.Image
	// Targets has the nodes on which those pods can be scheduled, by the image's reference.
	Targets map[string]ship.Targets
}

// EarlierImagesInUse asks the cluster what runs. After a failed rollout, that can be any release's image.
func (s *Session) EarlierImagesInUse(ctx context.Context, history release.History, nodes ship.NodeList) (InUse, error) {
	earlier := plan.EarlierImages(history)
	if len(earlier) == 0 {
		return InUse{}, nil
	}
	mayRunImages := func(refs []manifest.Ref) []manifest.Ref {
		return slices.DeleteFunc(slices.Clone(refs), func(ref manifest.Ref) bool {
			return !ref.RunsPods() && ref.Traits().Stage != manifest.CustomResources
		})
	}
	last := history.Last()
	running, err := s.Objects.Running(ctx, mayRunImages(last.Inventory()))
	if err != nil {
		return InUse{}, err
	}
	// What has left the manifests runs on until a healthy release prunes it.
	unpruned, err := s.Objects.Read(ctx, mayRunImages(last.Leftovers))
	if err != nil {
		return InUse{}, err
	}
	running = slices.AppendSeq(running, maps.Values(unpruned))
	images, refs := plan.UsedBy(running, earlier), map[string]string{}
	for _, image := range images {
		refs[image.Ref] = image.Ref
	}
	return InUse{images, nodes.Place(running, refs).Targets}, nil
}

// Requests restore the images to a destination.
func (u InUse) Requests(to ship.Destination) (requests []ship.Request) {
	for _, image := range u.Images {
		requests = append(requests, ship.Request{Name: image.Name, To: to, Targets: u.Targets[image.Ref], Restore: &image})
	}
	return requests
}
