package target

import (
	"maps"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Where says which app a result is about.
type Where struct {
	App         string `json:"app"`
	Environment string `json:"environment"`
	Context     string `json:"context"`
	Namespace   string `json:"namespace"`
}

// Where names the session's app for a result.
func (s *Session) Where() Where {
	return Where{s.Owner.App, s.Owner.Environment, s.Cluster.Context, s.Owner.Namespace}
}

// Image is a built image as commands show it.
type Image struct {
	Name      string        `json:"name"`
	Tag       string        `json:"tag"`
	Ref       string        `json:"ref"`
	Digest    digest.Digest `json:"digest"`
	Platforms []string      `json:"platforms"`
	// Pulled is the reference and the digest that a pulled image had in its own registry.
	Pulled *release.Upstream `json:"pulled,omitempty"`
}

// ImagesOf is never nil, so that JSON has a list.
func ImagesOf(images []release.Image) []Image {
	shown := []Image{}
	for _, image := range images {
		shown = append(shown, Image{
			image.Name, image.Tag, image.Ref, image.Target.Digest, slices.Sorted(maps.Keys(image.Variants)), image.Pulled,
		})
	}
	return shown
}

// Seconds is a duration as results have it.
func Seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
