package project

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/chartstore"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// Tree is the working tree as one command has read it.
type Tree struct {
	Project   *Project
	Manifests *render.Manifests
	// Stored is what the charts were rendered from. It is nil without charts or without a cluster.
	Stored *chartstore.Stored
	// Images are those of deploy.yaml that this environment's manifests use. A pulled one is there once for each version.
	Images []string
	// Pulled has the shortest spelling of each of those that are pulled, such as postgres:15.
	Pulled map[string]string

	stamps fileStamps // of deploy.yaml and the manifests' files, as they were read
	// quiet reads the other environments' secrets, as far as that needs no key and no command.
	quiet secrets.Reader
	// The other environments are resolved, and rendered, only when a question needs them.
	otherConfigs func() []config.Partial
	others       func() []environment
}

// Read renders the manifests, and finds which images they use.
func (p *Project) Read(ctx context.Context, target Target) (*Tree, error) {
	manifests, stored, err := p.loadManifests(ctx, p.Config, target)
	if err != nil {
		return nil, err
	}
	t := &Tree{Project: p, Manifests: manifests, Stored: stored, stamps: stampFiles(append(manifests.Files(), p.Config.File))}
	t.otherConfigs = sync.OnceValue(func() []config.Partial { return p.resolveOthers(ctx) })
	t.quiet = target.Secrets.Preview().WithoutPrompts()
	t.others = sync.OnceValue(func() []environment { return t.renderOthers(ctx, t.quiet) })
	if err := cmp.Or(manifests.CheckPlaceholders(ctx), t.checkExclusions(target)); err != nil {
		return nil, err
	}
	t.Pulled = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(p.Config.Images)) {
		switch {
		case manifests.Uses(name) && p.Config.Images[name].Pull:
			if err := t.addPulled(name); err != nil {
				return nil, err
			}
		case manifests.Uses(name):
			t.Images = append(t.Images, name)
		case !manifests.Names(name) && !t.usedElsewhere(name):
			return nil, &config.Error{File: p.Config.File, Line: p.Config.Images[name].Line, Msg: fmt.Sprintf(
				"no manifest uses the image %s\n  the manifests have: %s", name, cmp.Or(strings.Join(manifests.Images(), ", "), "no images"))}
		}
	}
	return t, nil
}

func (t *Tree) usedElsewhere(name string) bool {
	isBase := func(c *config.Config) bool {
		for _, image := range c.Images {
			if slices.Contains(slices.Collect(maps.Values(image.ImageContexts)), name) {
				return true
			}
		}
		return false
	}
	return isBase(t.Project.Config) || slices.ContainsFunc(t.others(), func(e environment) bool {
		if e.manifests == nil { // only the top level of a file with environments may have no manifests
			return e.manifestsErr != nil || e.config.HasSources()
		}
		return e.manifests.MayName(name) || isBase(e.config) || e.chartsMayUse(name)
	})
}

// checkExclusions refuses an entry of `exclude` that names no object in any environment: with a typing mistake in
// it, the object would be deployed. Without a cluster, a chart may not render all its objects.
func (t *Tree) checkExclusions(target Target) error {
	c := t.Project.Config
	for _, entry := range c.Exclude {
		if t.Manifests.Excludes(entry) || len(c.Charts) > 0 && target.Cluster == nil {
			continue
		}
		if !slices.ContainsFunc(t.others(), func(e environment) bool { return e.mayExclude(entry) }) {
			return &config.Error{File: c.File, Line: entry.Line, Msg: fmt.Sprintf("exclude: the manifests have no %s\n"+
				"  correct it, or remove it; `shipit render` without it shows each object's kind and name", entry)}
		}
	}
	return nil
}

// DraftRefs gives each image a placeholder for its tag, for rendering before the tags are known.
func (t *Tree) DraftRefs() map[string]string {
	refs := map[string]string{}
	for _, name := range t.Images {
		refs[name] = DraftRef(name)
	}
	return refs
}

// DraftRef stands for an image until it has a tag.
func DraftRef(name string) string {
	if key := config.ImageKey(name); key != name {
		return key + ":shipit-draft-" + digest.FromString(name).Encoded()[:8]
	}
	return name + ":shipit-draft"
}
