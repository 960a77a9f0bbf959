package release

import (
	"cmp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Container is one use of an image in the manifests, whoever built that.
type Container struct {
	manifest.Key
	// Container is the name beside the image, or else the path of its field.
	Container string `json:"container"`
	Image     string `json:"image"`
}

// ImageChange is a container whose image differs between two releases. Before or After is empty if one lacks it.
type ImageChange struct {
	manifest.Key
	Container string `json:"container"`
	Before    string `json:"before"`
	After     string `json:"after"`
}

// ContainersOf lists the objects' uses of images, in a fixed order. The result is never nil.
func ContainersOf(objects []*manifest.Object) []Container {
	containers := []Container{}
	for _, object := range objects {
		for _, use := range manifest.Images(object) {
			// A custom resource's field of that name may hold anything, such as a picture.
			if _, err := reference.Parse(use.Ref); err == nil {
				containers = append(containers, Container{manifest.KeyOf(object), use.Name(), use.Ref})
			}
		}
	}
	slices.SortFunc(containers, compareContainers)
	return slices.Compact(containers)
}

func compareContainers(a, b Container) int {
	return cmp.Or(manifest.Compare(a.Key, b.Key), cmp.Compare(a.Container, b.Container), cmp.Compare(a.Image, b.Image))
}

// ImageChanges compares the containers of two releases. The result is never nil.
func ImageChanges(before, after []Container) []ImageChange {
	// A custom resource may have several containers of one name.
	imagesOf := func(containers []Container, like Container) string {
		var images []string
		for _, c := range containers {
			if c.Key == like.Key && c.Container == like.Container {
				images = append(images, c.Image)
			}
		}
		return strings.Join(images, ", ")
	}
	changes := []ImageChange{}
	for _, c := range slices.SortedFunc(slices.Values(slices.Concat(before, after)), compareContainers) {
		if change := (ImageChange{c.Key, c.Container, imagesOf(before, c), imagesOf(after, c)}); change.Before != change.After {
			changes = append(changes, change)
		}
	}
	return slices.Compact(changes)
}
