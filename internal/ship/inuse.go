package ship

import (
	"context"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// InUse is the images of earlier releases that live pods still run, or that their replacements would.
type InUse struct {
	Images []release.Image
	// Targets has the nodes on which those pods can be scheduled, by the image's reference.
	Targets map[string]Targets
}

// EarlierImagesInUse asks the cluster which images still run. After a failed rollout, they can be from any release.
func EarlierImagesInUse(
	ctx context.Context, objects apply.Client, history release.History, nodes NodeList,
) (InUse, error) {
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
	running, err := objects.Running(ctx, mayRunImages(last.Inventory()))
	if err != nil {
		return InUse{}, err
	}
	// A workload that was removed from the manifests keeps running until a healthy release prunes it.
	unpruned, err := objects.Read(ctx, mayRunImages(last.Leftovers))
	if err != nil {
		return InUse{}, err
	}
	running = slices.AppendSeq(running, maps.Values(unpruned))
	images, refs := neededBy(running, earlier), map[string]string{}
	for _, image := range images {
		refs[image.Ref] = image.Ref
	}
	return InUse{images, nodes.Place(running, refs).Targets}, nil
}

// neededBy returns those of the images that the objects run, or pass on in a variable or an argument.
func neededBy(objects []*manifest.Object, images []release.Image) []release.Image {
	return slices.DeleteFunc(slices.Clone(images), func(image release.Image) bool {
		return !slices.ContainsFunc(objects, func(object *manifest.Object) bool {
			return manifest.Runs(object, []string{image.Ref}) || manifest.PassesOn(object, image.Ref)
		})
	})
}

// Requests has a request to restore each image. They have no destination yet.
func (u InUse) Requests() (requests []Request) {
	for _, image := range u.Images {
		requests = append(requests, Request{Name: image.Name, Targets: u.Targets[image.Ref], Restore: &image})
	}
	return requests
}
