package project

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// environment is another environment of the same deploy.yaml, as far as it can be read here.
type environment struct {
	config       *config.Config
	manifests    *render.Manifests // nil if it has none, or with manifestsErr
	manifestsErr error
	// manifests leaves out the charts, and withCharts has them too.
	withCharts func() (*render.Manifests, error)
	chartsErr  error // a variable in them is not set
}

var errNoRender = errors.New("its manifests do not render")

// resolveOthers includes environments with errors, which are for their own deploys to report.
func (p *Project) resolveOthers(ctx context.Context) (others []config.Partial) {
	vars := variables{repo: p.Repo, state: p.expanded}
	for _, name := range append(p.File.Environments(), "") {
		if name != p.Config.Environment && (name != "" || p.File.DefaultEnvironment() == "") {
			others = append(others, p.File.ResolvePartly(name, vars.lookup(ctx)))
		}
	}
	return others
}

func (t *Tree) renderOthers(ctx context.Context, reader secrets.Reader) (others []environment) {
	p := t.Project
	for _, partial := range t.otherConfigs() {
		c := partial.Config
		other := environment{config: c, manifestsErr: partial.Require("overlay")}
		other.chartsErr, other.withCharts = partial.Require("charts"), sync.OnceValues(func() (*render.Manifests, error) {
			manifests, _, err := p.loadManifests(ctx, c, Target{Secrets: reader, Quick: true})
			return manifests, err
		})
		sameVars := c.VarsFile == p.Config.VarsFile && reflect.DeepEqual(c.Vars, p.Config.Vars)
		if slices.Equal(c.Overlays, p.Config.Overlays) && sameVars && c.HasSources() {
			other.manifests = t.Manifests
		} else if c.HasSources() {
			var err error
			// An overlay that does not exist reads no file, but those beside it do.
			other.manifests, _, err = p.loadManifests(ctx, c, Target{Secrets: reader, SkipCharts: true})
			if err != nil && slices.ContainsFunc(c.Overlays, exists) {
				other.manifestsErr = errNoRender
			}
		}
		others = append(others, other)
	}
	return others
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// chartsMayUse renders charts, so it is asked last.
func (e environment) chartsMayUse(image string) bool {
	if len(e.config.Charts) == 0 {
		return false
	}
	manifests, err := e.withCharts()
	return e.chartsErr != nil || err != nil || manifests.Names(image)
}

// mayExclude reports whether the environment has an entry of `exclude`, and may have an object that it names.
func (e environment) mayExclude(entry config.Exclusion) bool {
	if !slices.Contains(e.config.Exclude, entry) || !e.config.HasSources() {
		return false
	}
	manifests, err := e.withCharts()
	return err != nil || manifests.Excludes(entry)
}

// WithoutTags has each file that --write edits in any environment, in a form that it does not
// change. It renders nothing.
func (t *Tree) WithoutTags() map[string][]byte {
	files := map[string][]byte{}
	for _, other := range t.otherConfigs() {
		maps.Copy(files, render.WithoutTags(other.Config))
	}
	maps.Copy(files, t.Manifests.WithoutTags())
	return files
}
