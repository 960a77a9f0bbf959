package project

import (
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/config"
)

// pulledRefs finds the reference that the manifests give each pulled image, in its shortest spelling.
func (t *Tree) pulledRefs() (map[string]string, error) {
	refs, c := map[string]string{}, t.Project.Config
	for _, name := range t.Images {
		if !c.Images[name].Pull {
			continue
		}
		refuse := func(format string, args ...any) error {
			return &config.Error{File: c.File, Line: c.Images[name].Line, Msg: fmt.Sprintf(format, args...)}
		}
		var versions []string
		for _, text := range t.Manifests.References(name) {
			named, err := reference.ParseNormalizedNamed(text)
			if err != nil {
				return nil, refuse("%s is to be pulled, and the manifests name it as %q, which no registry can have\n"+
					"  give it a tag of its registry there", name, text)
			}
			versions = append(versions, reference.FamiliarString(reference.TagNameOnly(named)))
		}
		versions = slices.Compact(slices.Sorted(slices.Values(versions)))
		if len(versions) > 1 {
			return nil, refuse("a release has one version of a pulled image, and the manifests have %s\n"+
				"  use one of them throughout, or remove %s from images so that the nodes pull it",
				strings.Join(versions, " and "), name)
		}
		refs[name] = versions[0]
	}
	return refs, nil
}
