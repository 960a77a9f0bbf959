package ship

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// Offer is an image of another environment's release.
type Offer struct {
	// From names the release in messages.
	From  string
	Image release.Image
	// Content has the blobs that neither the local store nor the destination does.
	Content content.Provider
}

// MissingPlatforms names those of the targets' platforms that the image was not built for.
func (t Targets) MissingPlatforms(image release.Image) []string {
	return slices.DeleteFunc(platformNames(t.Platforms), func(platform string) bool { return plan.Covers(image, []string{platform}) })
}

// take uploads an offered image.
func take(ctx context.Context, r Request, offer Offer) (Result, error) {
	if plan.SameContent(offer.Image, r.Running) && canKeepRunning(r) { // keep the running image, so that nothing rolls
		result := Result{Image: r.Running, content: offer.Content}
		result.Image.Pulled, result.Image.DevCaches = offer.Image.Pulled, offer.Image.DevCaches
		if len(r.Running.Variants) == len(offer.Image.Variants) { // the hash covers the platforms
			result.Image.Inputs = offer.Image.Inputs
		}
		r.content = offer.Content
		if err := r.To.Upload(ctx, r, result.Image); !errors.Is(err, ErrUnavailable) {
			return result, err
		}
	}
	if lacksIndex(ctx, r.To, offer.Image) {
		var err error
		if offer, err = withNewIndex(offer, r.Targets); err != nil {
			return Result{}, err
		}
	}
	r.content = offer.Content
	image := r.To.Named(offer.Image, offer.Image.Tag)
	return Result{Image: image, content: offer.Content}, r.To.Upload(ctx, r, image)
}

// lacksIndex reports whether the destination needs the image's index, and neither the source nor the local store has it.
func lacksIndex(ctx context.Context, to Destination, image release.Image) bool {
	byDigest := func(image release.Image) bool { return strings.Contains(image.Ref, "@") || mirrorname.Is(image.Ref) }
	if byDigest(image) || !byDigest(to.Named(image, image.Tag)) {
		return false
	}
	switch to := to.(type) {
	case Registry:
		return !to.opts.Store.Holds(ctx, image.Target)
	case *Mirror:
		return !to.nodes.opts.Store.Holds(ctx, image.Target)
	}
	return true
}

func promote(ctx context.Context, r Request) (Result, error) {
	result, err := take(ctx, r, *r.Promote)
	if unread, ok := errors.AsType[*sourceError](err); ok {
		return result, fmt.Errorf("fetching %s of %s: %w", r.Promote.Image.Ref, r.Promote.From, unread)
	}
	if errors.Is(err, ErrUnavailable) {
		return result, &UnavailableError{r.Promote.Image.Ref}
	}
	return result, err
}

// promotedTags lists the tags that a promoted image may have, best first. They name the commit that
// it was built from, whatever the working tree has.
func promotedTags(r Request, image release.Image) []string {
	own := r.Promote.Image.Tag
	commit, _, _ := strings.Cut(own, "-")
	image.Dirty = plan.IsDirtyTag(own)
	tags := plan.Tags(image, r.Running, commit)
	if tags[0] == r.Running.Tag && plan.SameContent(image, r.Running) {
		return tags
	}
	return slices.Compact(slices.Insert(tags, 0, own))
}

// reuseOffered uploads another environment's image that has the same inputs. Without one, or if
// it cannot be fetched, found is false, and the image is to be built.
func (u uploader) reuseOffered(ctx context.Context, r Request) (_ Result, found bool, _ error) {
	s := u.shipper
	if s.Offers == nil || s.Rebuild || r.Pull { // another environment may have an older image under the same tag
		return Result{}, false, nil
	}
	if hash, err := s.Source.Hash(ctx, r.Name, r.Targets.Platforms); err != nil || hash == "" {
		return Result{}, false, err
	}
	source, err := s.Source.Provenance(ctx, r.Name, r.Targets.Platforms, s.State)
	if err != nil {
		return Result{}, false, err
	}
	for offer := range s.Offers(r.Name, source.Dirty()) {
		if !u.hasInputsOf(ctx, r, offer.Image) {
			continue
		}
		result, err := take(ctx, r, offer)
		if err == nil {
			s.Report.Note(fmt.Sprintf("%s is not built: %s has it with the same inputs", r.Name, offer.From))
			return result, true, nil
		}
		// If the destination is at fault, the error recurs after the build, and is reported then.
		s.Report.Verbose(r.Name, fmt.Sprintf("the image of %s cannot be reused: %v", offer.From, err))
	}
	return Result{}, false, ctx.Err()
}

func (u uploader) hasInputsOf(ctx context.Context, r Request, image release.Image) bool {
	if image.Inputs == "" || len(r.Targets.MissingPlatforms(image)) > 0 {
		return false
	}
	platforms, err := hashedPlatforms(r, image)
	if err != nil {
		return false
	}
	same, err := u.shipper.Source.Matches(ctx, r.Name, platforms, image.Inputs)
	return err == nil && same
}
