package build

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/semaphore"
)

// parallelDownloads is the number of one image's layers that are fetched at a time, as in Docker.
const parallelDownloads = 3

// ErrNoSuchImage means that a registry has answered, and does not have an image.
var ErrNoSuchImage = errors.New("the registry has no such image")

// Pulled is an image that [Registry.Pull] has put into a store.
type Pulled struct {
	// Image is the registry's own manifest, or an index of those that are needed.
	Image ocispec.Descriptor
	// Digest is what the reference named in the registry.
	Digest digest.Digest
}

// Pull fetches the blobs that the store lacks of an image, for some platforms. With none, it takes Linux on this
// machine's CPU. landed is called, perhaps concurrently, for each layer that is new to the store.
func (r *Registry) Pull(
	ctx context.Context, ref string, wanted []ocispec.Platform, store *Store, landed func(ocispec.Descriptor),
) (Pulled, error) {
	ctx = quiet(ctx)
	source, err := r.find(ctx, ref, store, landed)
	if err != nil {
		return Pulled{}, pullError(ref, err)
	}
	manifests, offered, err := source.variants(ctx)
	if err != nil {
		return Pulled{}, pullError(ref, err)
	}
	image, err := store.gather(ctx, wanted, offered, func(best []int) (ocispec.Descriptor, error) {
		all := images.Handlers(source.fetch, images.ChildrenHandler(store))
		return manifests[best[0]], images.Dispatch(ctx, all, semaphore.NewWeighted(parallelDownloads), manifests[best[0]])
	})
	return Pulled{image, source.root.Digest}, pullError(ref, err)
}

// CheckPull returns the error with which Pull would fail to find an image.
func (r *Registry) CheckPull(ctx context.Context, ref string) error {
	_, _, err := r.lookUp(quiet(ctx), ref)
	return pullError(ref, err)
}

func (r *Registry) lookUp(ctx context.Context, ref string) (root ocispec.Descriptor, _ remotes.Fetcher, err error) {
	resolver, named, err := r.resolver(ref)
	if err != nil {
		return root, nil, err
	}
	if _, root, err = resolver.Resolve(ctx, named.String()); errdefs.IsNotFound(err) {
		return root, nil, ErrNoSuchImage
	} else if err != nil {
		return root, nil, err
	}
	fetcher, err := resolver.Fetcher(ctx, named.Name())
	return root, fetcher, err
}

// remoteImage is an image in a registry.
type remoteImage struct {
	root ocispec.Descriptor
	// fetch puts one blob into the store, and verifies it.
	fetch images.HandlerFunc
	store *Store
}

func (r *Registry) find(
	ctx context.Context, ref string, store *Store, landed func(ocispec.Descriptor),
) (remoteImage, error) {
	root, fetcher, err := r.lookUp(ctx, ref)
	return remoteImage{root, remotes.FetchHandler(store.blobs.Port(landed), fetcher), store}, err
}

// variants lists the image's manifests, and the platform of each.
func (i remoteImage) variants(ctx context.Context) (manifests []ocispec.Descriptor, offered []ocispec.Platform, _ error) {
	index := ocispec.Index{Manifests: []ocispec.Descriptor{i.root}}
	if images.IsIndexType(i.root.MediaType) {
		index.Manifests = nil
		if err := i.readJSON(ctx, i.root, &index); err != nil {
			return nil, nil, err
		}
	}
	for _, entry := range index.Manifests {
		if !images.IsManifestType(entry.MediaType) {
			continue
		}
		platform, err := i.platformOf(ctx, entry)
		if err != nil {
			return nil, nil, err
		}
		if platform.OS != "" && platform.OS != "unknown" { // a chart, an attestation or a signature is no image
			manifests, offered = append(manifests, entry), append(offered, platform)
		}
	}
	return manifests, offered, nil
}

func (i remoteImage) platformOf(ctx context.Context, entry ocispec.Descriptor) (platform ocispec.Platform, err error) {
	if entry.Platform != nil {
		return *entry.Platform, nil
	}
	var manifest ocispec.Manifest
	if err = i.readJSON(ctx, entry, &manifest); err == nil && images.IsConfigType(manifest.Config.MediaType) {
		err = i.readJSON(ctx, manifest.Config, &platform)
	}
	return platform, err
}

func (i remoteImage) readJSON(ctx context.Context, blob ocispec.Descriptor, into any) error {
	if _, err := i.fetch(ctx, blob); err != nil {
		return err
	}
	return i.store.decode(ctx, blob, into)
}

func pullError(ref string, err error) error {
	if err == nil {
		return nil
	}
	var advice string
	_, lacksPlatform := errors.AsType[*PlatformError](err)
	_, unreachable := errors.AsType[*net.OpError](err)
	switch named, invalid := reference.ParseDockerRef(ref); {
	case invalid != nil:
	case errors.Is(err, http.ErrSchemeMismatch):
		advice = "\n  for a registry without TLS, give the image plainHTTP: true"
	case denied(err):
		advice = "\n  check the image's name; a private one needs `docker login " + reference.Domain(named) + "`"
	case errors.Is(err, ErrNoSuchImage):
		advice = "\n  check its name and tag in the manifests"
	case lacksPlatform:
		advice = "\n  choose another tag, or keep its workloads off those nodes with a nodeSelector"
	case unreachable:
		advice = "\n  this machine, not the node, must reach " + reference.Domain(named)
	}
	return fmt.Errorf("pulling %s: %w%s", ref, plainError{err}, advice)
}
