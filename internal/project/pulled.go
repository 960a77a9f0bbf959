package project

import (
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/config"
)

// addPulled makes an image of each version of a pulled one that the manifests name.
func (t *Tree) addPulled(key string) error {
	c := t.Project.Config
	for _, text := range t.Manifests.References(key) {
		named, err := reference.ParseNormalizedNamed(text)
		if err != nil {
			return &config.Error{File: c.File, Line: c.Images[key].Line, Msg: fmt.Sprintf(
				"%s is to be pulled, and the manifests name it as %q, which no registry can have\n"+
					"  give it a tag of its registry there", key, text)}
		}
		named = reference.TagNameOnly(named)
		if name := key + strings.TrimPrefix(named.String(), named.Name()); !slices.Contains(t.Images, name) {
			t.Images, t.Pulled[name] = append(t.Images, name), reference.FamiliarString(named)
		}
	}
	return nil
}
