package ship

import (
	"context"
	"errors"
	"fmt"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// tag gives an uploaded image the first of its possible tags that no other content has.
func (s Shipper) tag(ctx context.Context, r Request, image release.Image) (release.Image, error) {
	if r.Restore != nil {
		return image, tagRestored(ctx, r, image)
	}
	tags, err := s.tags(ctx, r, image)
	if err != nil {
		return image, err
	}
	for _, tag := range tags {
		if plan.Taken(tag, image, s.History) {
			continue
		}
		named := r.To.Named(image, tag)
		named.Dirty = image.Pulled == nil && plan.IsDirtyTag(tag)
		// Another app, which has a lock of its own, may take the tag at any moment.
		if err := s.tryTag(ctx, r, named); !errors.Is(err, fleet.ErrTagTaken) {
			return named, err
		}
	}
	return image, fmt.Errorf("%s: every tag that it could have already names other content\n  make a commit, and deploy that", r.Name)
}

func (s Shipper) tags(ctx context.Context, r Request, image release.Image) ([]string, error) {
	if r.Promote != nil {
		return promotedTags(r, image), nil
	}
	if image.Pulled != nil {
		return plan.Tags(image, r.Running, ""), nil
	}
	source, err := s.Source.Provenance(ctx, r.Name, r.Targets.Platforms, s.State)
	image.Dirty = source.Dirty()
	return plan.Tags(image, r.Running, source.Short()), err
}

func (s Shipper) tryTag(ctx context.Context, r Request, image release.Image) error {
	taken, err := r.To.Taken(ctx, r, image)
	if err != nil {
		return err
	}
	if taken {
		return fleet.ErrTagTaken
	}
	if image.Ref != r.Running.Ref && s.BeforeTag != nil {
		if err := s.BeforeTag(); err != nil {
			return err
		}
	}
	return r.To.Tag(ctx, r, image)
}

func tagRestored(ctx context.Context, r Request, image release.Image) error {
	if image.Pushed { // pods refer to a pushed image by its digest
		return nil
	}
	err := Shipper{}.tryTag(ctx, r, image)
	if errors.Is(err, fleet.ErrTagTaken) {
		return fmt.Errorf("a node has %s for other content", image.Ref)
	}
	return err
}

func finalReport(r Request, result Result) progress.Image {
	report := progress.Image{Name: r.Name, Stage: progress.Reused, Tag: result.Image.Tag, Pull: r.Pull}
	switch {
	case result.Image.Ref == r.Running.Ref:
		report.Stage = progress.Unchanged
	case result.Built:
		report.Stage, report.Took = progress.Built, result.buildTime
	}
	return report
}
