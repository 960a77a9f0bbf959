// Package ship gets images from their inputs to where the kubelets find them. It reuses or builds
// each image, uploads it, and gives it a tag.
package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// ErrUnavailable means that no store, node or registry has the content of an image.
var ErrUnavailable = errors.New("its content is not available")

// Request asks for one image.
type Request struct {
	Name    string
	To      Destination
	Targets Targets
	// Running is the image of this name that the cluster runs; zero if there is none.
	Running release.Image
	// Restore, if set, is shipped as it is, under the tag that it has. Nothing is built.
	Restore *release.Image
	// Promote, if set, is shipped in place of a build, under its own tag if that is free.
	Promote *Offer
	// Pull says that the image is fetched, and not built.
	Pull bool

	// content has the blobs of an offered image.
	content content.Provider
}

// Result is one image, uploaded and tagged.
type Result struct {
	Image release.Image
	Built bool

	buildTime time.Duration
	content   content.Provider
}

// Source makes images from the working tree. *Builder is one.
type Source interface {
	// Hash covers an image's inputs. It is empty when they are not known for sure.
	Hash(ctx context.Context, name string, platforms []ocispec.Platform) (digest.Digest, error)
	// Matches reports whether the inputs are, for sure, those that a recorded hash was made from.
	Matches(ctx context.Context, name string, platforms []ocispec.Platform, recorded digest.Digest) (bool, error)
	// Provenance compares the inputs with the commits of the repositories that hold them.
	Provenance(ctx context.Context, name string, platforms []ocispec.Platform, state git.State) (project.Provenance, error)
	// Build builds or pulls a request's image, and calls onLayer as each layer arrives in the local store.
	Build(ctx context.Context, r Request, onLayer func(ocispec.Descriptor)) (release.Image, error)
	// Repair drops what is corrupt of the last build, so that the next Build makes it again.
	Repair(ctx context.Context, name string, platforms []ocispec.Platform) error
}

// Shipper carries out requests. Only Report is needed to restore images.
type Shipper struct {
	Report progress.Reporter
	// Store, if set, takes a pulled image that is to be restored, and of which only its own registry has a copy.
	Store *build.Store

	Source  Source
	State   git.State
	History release.History
	// Offers, if set, lists other environments' images of a name, for one that would have to be built.
	// dirty says that some of its inputs are uncommitted.
	Offers func(name string, dirty bool) iter.Seq[Offer]
	// Rebuild builds even an image whose inputs are those of the running one.
	Rebuild bool
	// ConnectFirst holds builds back until the destinations are connected, which may take password prompts.
	ConnectFirst bool
	// DuringBuild, if set, runs once beside the builds, if there are any.
	DuringBuild func()
	// BeforeTag, if set, must pass before an image gets a new tag, since a tag is never moved.
	BeforeTag func() error
}

// Ship uploads and tags the images, and returns a result for each request, in their order.
func (s Shipper) Ship(ctx context.Context, requests []Request) ([]Result, error) {
	uploaded, err := s.Upload(ctx, requests)
	if err != nil {
		return nil, err
	}
	return uploaded.Tag(ctx)
}

// Uploaded is images whose content has reached their destinations, and that have no tag there yet.
type Uploaded struct {
	shipper  Shipper
	requests []Request
	results  []Result
}

// Upload is the first half of Ship. All that it starts has ended when it returns.
func (s Shipper) Upload(ctx context.Context, requests []Request) (Uploaded, error) {
	results, err := s.uploadAll(ctx, requests)
	return Uploaded{s, requests, results}, err
}

// Tag is the second half of Ship.
func (u Uploaded) Tag(ctx context.Context) ([]Result, error) {
	results := slices.Clone(u.results)
	err := kube.Each(ctx, u.requests, func(ctx context.Context, i int, r Request) (err error) {
		r.content = results[i].content
		if results[i].Image, err = u.shipper.tag(ctx, r, results[i].Image); err == nil {
			u.shipper.Report.Image(finalReport(r, results[i]))
		}
		return err
	})
	return results, err
}

func (s Shipper) uploadAll(ctx context.Context, requests []Request) ([]Result, error) {
	var background sync.WaitGroup
	defer background.Wait() // group.Wait has cancelled its context by then
	group, ctx := errgroup.WithContext(ctx)
	u := uploader{shipper: s, background: &background, buildStarted: sync.OnceFunc(func() {
		if s.DuringBuild != nil {
			background.Go(s.DuringBuild)
		}
	})}
	results, outdated := make([]Result, len(requests)), make([]error, len(requests))
	for i, r := range requests {
		// A destination that cannot be reached ends the builds too.
		group.Go(func() error { return connected(ctx, r.To) })
		group.Go(func() (err error) {
			results[i], err = u.obtain(ctx, r)
			// The other builds go on, since the next attempt needs them too.
			if changed, ok := errors.AsType[*project.ChangedError](err); ok {
				outdated[i], err = changed, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return results, err
	}
	return results, cmp.Or(outdated...)
}

// uploader is the first half of one call of Ship.
type uploader struct {
	shipper      Shipper
	background   *sync.WaitGroup
	buildStarted func()
}

// obtain finds the image's content, by building it only if it must, and uploads it.
func (u uploader) obtain(ctx context.Context, r Request) (Result, error) {
	if r.Restore != nil {
		return Result{Image: *r.Restore}, u.restoreOrPull(ctx, r)
	}
	if r.Promote != nil {
		return promote(ctx, r)
	}
	reusable, err := u.sameInputs(ctx, r)
	if err != nil {
		return Result{}, err
	}
	if reusable {
		if result, err := u.keepRunning(ctx, r); !errors.Is(err, ErrUnavailable) {
			return result, err
		}
	}
	if result, found, err := u.reuseOffered(ctx, r); found || err != nil {
		return result, err
	}
	if u.shipper.ConnectFirst {
		if err := connected(ctx, r.To); err != nil {
			return Result{}, err
		}
	}
	u.buildStarted()
	result, err := u.buildAndUpload(ctx, r)
	if errors.Is(err, ErrUnavailable) || errors.Is(err, errCorruptStore) {
		if err := u.shipper.Source.Repair(ctx, r.Name, r.Targets.Platforms); err != nil {
			return Result{}, err
		}
		return u.buildAndUpload(ctx, r)
	}
	return result, err
}

// keepRunning uploads the running image. It gets the current hash, since Matches accepts a stored one in another form.
func (u uploader) keepRunning(ctx context.Context, r Request) (Result, error) {
	image := r.Running
	wanted, err := hashedPlatforms(r, image)
	if err != nil {
		return Result{}, err
	}
	hash, err := u.shipper.Source.Hash(ctx, r.Name, wanted)
	if err != nil {
		return Result{}, err
	}
	image.Inputs = hashAsRecorded(hash, image)
	return Result{Image: image}, r.To.Upload(ctx, r, image)
}

func (u uploader) sameInputs(ctx context.Context, r Request) (bool, error) {
	if u.shipper.Rebuild || r.Running.Inputs == "" || !canKeepRunning(r) {
		return false, nil
	}
	wanted, err := hashedPlatforms(r, r.Running)
	if err != nil {
		return false, err
	}
	return u.shipper.Source.Matches(ctx, r.Name, wanted, r.Running.Inputs)
}

// hashedPlatforms are those that an image's hash was made for. It may have one that no node needs just now.
func hashedPlatforms(r Request, image release.Image) ([]ocispec.Platform, error) {
	if wanted := r.Targets.Platforms; len(wanted) == 0 || len(image.Variants) <= len(wanted) {
		return wanted, nil
	}
	return PlatformsOf(image)
}

// canKeepRunning reports whether the running image has every platform, and came through the same destination.
func canKeepRunning(r Request) bool {
	return plan.Covers(r.Running, platformNames(r.Targets.Platforms)) && r.To.Named(r.Running, r.Running.Tag).Ref == r.Running.Ref
}

func (u uploader) buildAndUpload(ctx context.Context, r Request) (Result, error) {
	source, report := u.shipper.Source, u.shipper.Report
	hash, err := source.Hash(ctx, r.Name, r.Targets.Platforms)
	if err != nil {
		return Result{}, err
	}
	onLayer := func(ocispec.Descriptor) {}
	if streamer, ok := r.To.(Streamer); ok {
		u.background.Go(func() { streamer.Prepare(ctx, r) })
		onLayer = func(layer ocispec.Descriptor) {
			u.background.Go(func() { streamer.UploadLayer(ctx, r, layer) })
		}
	}
	began := time.Now()
	report.Image(progress.Image{Name: r.Name, Stage: progress.Building, Pull: r.Pull})
	image, err := source.Build(ctx, r, onLayer)
	if err != nil {
		return Result{}, &ImageError{r.Name, err}
	}
	hash = hashAsRecorded(hash, image)
	result := Result{Built: true, buildTime: time.Since(began)}
	report.Image(progress.Image{Name: r.Name, Stage: progress.Built, Took: result.buildTime, Pull: r.Pull})
	// Pushed and mirrored images go by their manifest's digest, which can differ for the same content.
	if (r.Running.Pushed || mirrorname.Is(r.Running.Ref)) && plan.SameContent(image, r.Running) && canKeepRunning(r) {
		result.Image = r.Running
		result.Image.Inputs, result.Image.Pulled, result.Image.Bases = hash, image.Pulled, image.Bases
		result.Image.DevCaches = image.DevCaches
		if err := r.To.Upload(ctx, r, result.Image); !errors.Is(err, ErrUnavailable) {
			return result, err
		}
	}
	result.Image = image
	result.Image.Inputs = hash
	return result, r.To.Upload(ctx, r, result.Image)
}

// ImageError means that one image could not be prepared, built or pulled.
type ImageError struct {
	Name string
	Err  error // it names the image too
}

func (e *ImageError) Error() string { return e.Err.Error() }
func (e *ImageError) Unwrap() error { return e.Err }

// UnavailableError is an image of a release whose content is gone.
type UnavailableError struct{ Ref string }

func (e *UnavailableError) Error() string {
	return e.Ref + " is missing from a node, and neither another node nor this machine has it"
}

func restore(ctx context.Context, r Request) error {
	err := r.To.Upload(ctx, r, *r.Restore)
	if errors.Is(err, ErrUnavailable) && !r.Restore.Pushed {
		return &UnavailableError{r.Restore.Ref}
	}
	return err
}

// PlatformsOf lists the platforms that an image was built for.
func PlatformsOf(image release.Image) ([]ocispec.Platform, error) {
	list, err := platforms.ParseAll(slices.Sorted(maps.Keys(image.Variants)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", image.Ref, err)
	}
	return list, nil
}

// Images returns the image of each result.
func Images(results []Result) (images []release.Image) {
	for _, result := range results {
		images = append(images, result.Image)
	}
	return images
}

// Imported returns the images that no registry has.
func Imported(images []release.Image) []release.Image {
	return slices.DeleteFunc(slices.Clone(images), func(image release.Image) bool { return image.Pushed })
}

// Refs has the reference of each image, by its name.
func Refs(images []release.Image) map[string]string {
	refs := map[string]string{}
	for _, image := range images {
		refs[image.Name] = image.Ref
	}
	return refs
}

// Descriptors returns what the local store knows each image by.
func Descriptors(images []release.Image) (targets []ocispec.Descriptor) {
	for _, image := range images {
		targets = append(targets, image.Target)
	}
	return targets
}
