package watch

import (
	"cmp"
	"slices"
)

// Kind is the kind of thing that a Key names.
type Kind int

// The kinds of things that a deploy depends on.
const (
	// File is one file, named by its absolute path.
	File Kind = iota
	// Image is all the inputs of an image, named as in deploy.yaml.
	Image
	// Prepare is what an image's `prepare` reads, named as the image is.
	Prepare
	// When is the files that a hook lists under `when`, named by that entry.
	When
	// Failure is the error that keeps deploy.yaml or the manifests from being read. It has no name.
	Failure
)

// Key names one thing in a View.
type Key struct {
	Kind Kind
	Name string
}

func compareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// Union returns the keys of both lists, sorted and without repeats.
func Union(a, b []Key) []Key {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), compareKeys))
}
