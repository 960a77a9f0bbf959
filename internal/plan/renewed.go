package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// DefaultMessage is the message of a deploy that was given none. origin has the commit's subject as its message.
//
// An image can change although its source has not, which the subject would not explain. The result says so: after the
// subject, or in its place if that commit is deployed already.
func DefaultMessage(origin release.Origin, images []release.Image, history release.History) string {
	// A deploy that is tried again after a failure has the same news.
	previous := cmp.Or(history.HealthyBefore(history.Next()), history.Current())
	if previous == nil {
		return origin.Message
	}
	sameCommit := previous.Effective().Commit == origin.Commit
	var news []string
	for _, image := range images {
		if was, found := previous.Image(image.Name); found && !SameContent(image, was) {
			news = append(news, whyRenewed(image, was, sameCommit)...)
		}
	}
	if len(news) == 0 {
		return origin.Message
	}
	text := strings.Join(slices.Compact(slices.Sorted(slices.Values(news))), ", ")
	if sameCommit {
		return text
	}
	return origin.Message + "; " + text
}

// whyRenewed says what, besides its source, has given an image other content.
func whyRenewed(image, was release.Image, sameCommit bool) (reasons []string) {
	if image.Pulled != nil {
		if was.Pulled != nil && was.Pulled.Ref == image.Pulled.Ref {
			reasons = append(reasons, "newer "+image.Pulled.Ref)
		}
		return reasons
	}
	for _, base := range slices.Sorted(maps.Keys(image.Bases)) {
		if earlier, known := was.Bases[base]; known && earlier != image.Bases[base] {
			reasons = append(reasons, "newer base image "+familiar(base))
		}
	}
	sameSource := image.Inputs == was.Inputs && (image.Inputs != "" || sameCommit && !image.Dirty && !was.Dirty)
	if len(reasons) == 0 && sameSource {
		reasons = append(reasons, image.Name+" built again from the same source")
	}
	return reasons
}

func familiar(ref string) string {
	if named, err := reference.ParseNormalizedNamed(ref); err == nil {
		return reference.FamiliarString(named)
	}
	return ref
}
