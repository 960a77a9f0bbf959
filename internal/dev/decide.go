package dev

import (
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/dev/watch"
)

// situation is all that decides what a change needs.
type situation struct {
	// images has the images that have `sync` and were part of the last deploy that succeeded.
	images map[string]syncableImage
	// deployReads has the files that a deploy reads. Any other file is watched only because a prepare hook may read it.
	deployReads map[string]bool
	// suspended is the reason why nothing can be synced until the next deploy, or nil.
	suspended error
}

type syncableImage struct {
	// filesChanged is false if the image's inputs cannot be read, or differ only in a build argument or the like.
	filesChanged bool
	// baseOf names an image that is built on this one, if there is any.
	baseOf string
}

// decision is what a change needs: a deploy, or else a sync of some images.
type decision struct {
	deploy bool
	// reason explains a deploy to a user who may have expected a sync. It is nil if the cause is plain.
	reason error
	sync   []string
}

// decide says what a change needs. If a `prepare` is due it is called twice: for the save, and then for what that
// command has made of it.
func decide(s situation, changed []watch.Key) decision {
	if len(s.images) == 0 {
		return decision{deploy: true}
	}
	if i := slices.IndexFunc(changed, func(key watch.Key) bool { return key.Kind == watch.When }); i >= 0 {
		return decision{deploy: true, reason: fmt.Errorf("a hook runs when %s changes", changed[i].Name)}
	}
	var names []string
	for _, key := range changed {
		switch {
		case key.Kind == watch.File && !s.deployReads[key.Name], key.Kind == watch.Prepare:
		case key.Kind == watch.Image && s.images[key.Name].filesChanged:
			names = append(names, key.Name)
		default:
			return decision{deploy: true}
		}
	}
	if s.suspended != nil {
		return decision{deploy: true, reason: s.suspended}
	}
	for _, name := range names {
		if other := s.images[name].baseOf; other != "" {
			return decision{deploy: true, reason: fmt.Errorf("%s is built on %s", other, name)}
		}
	}
	return decision{sync: names}
}
