package deploy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/release"
	"github.com/shipit-k8s/shipit/internal/rollout"
)

// Where says which app a result is about.
type Where struct {
	App         string `json:"app"`
	Environment string `json:"environment"`
	Context     string `json:"context"`
	Namespace   string `json:"namespace"`
}

func (s *session) where() Where {
	return Where{s.owner.App, s.owner.Environment, s.kube.Context, s.owner.Namespace}
}

// Image is a built image as commands show it.
type Image struct {
	Name      string        `json:"name"`
	Tag       string        `json:"tag"`
	Ref       string        `json:"ref"`
	Digest    digest.Digest `json:"digest"`
	Platforms []string      `json:"platforms"`
}

func imagesOf(images []release.Image) []Image {
	shown := []Image{}
	for _, image := range images {
		shown = append(shown, Image{image.Name, image.Tag, image.Ref, image.Target.Digest, slices.Sorted(maps.Keys(image.Variants))})
	}
	return shown
}

// Result is what came of `up` or `rollback`.
type Result struct {
	Where
	Release int `json:"release"`
	// Changed is false when the release was live already, and no new one was recorded.
	Changed   bool             `json:"changed"`
	Status    release.Status   `json:"status"`
	Commit    string           `json:"commit"`
	Dirty     bool             `json:"dirty"`
	Cause     string           `json:"cause"`
	Images    []Image          `json:"images"`
	Changes   []release.Change `json:"changes"`
	Workloads []rollout.Result `json:"workloads"`
	Addresses []string         `json:"addresses"`
	Seconds   float64          `json:"seconds"`
	Phases    []Phase          `json:"phases"`

	// Objects are the app's, as the cluster has them.
	Objects []*manifest.Object `json:"-"`
}

func (s *session) newResult(p *plan.Plan) *Result {
	return &Result{Where: s.where(), Images: imagesOf(p.Images), Changes: []release.Change{}}
}

func (r *Result) describe(record *release.Record) {
	r.Release, r.Status, r.Commit, r.Dirty, r.Cause = record.Number, record.Status, record.Commit, record.Dirty, record.Cause
}

func (r *Result) finish(clock *clock, p *plan.Plan, nodes nodeList) {
	for _, c := range p.Changes {
		if object := c.Current(); object != nil {
			r.Objects = append(r.Objects, object)
		}
	}
	r.Addresses = addresses(r.Objects, nodes)
	r.Workloads = append([]rollout.Result{}, r.Workloads...)
	r.Seconds, r.Phases = seconds(time.Since(clock.start)), clock.phases
}

// Stopped is a deploy that was recorded, and then failed or was interrupted.
type Stopped struct {
	Err     error
	Release int
	// Applied says that what was running has been changed.
	Applied bool
	// Healthy is the last healthy release before this one, or 0.
	Healthy     int
	Environment string
	// Undone says what --atomic did about it.
	Undone string
}

func (e *Stopped) Error() string { return e.Err.Error() }

func (e *Stopped) Unwrap() error { return e.Err }

// State says how things stand, and how to go on or back.
func (e *Stopped) State(interrupted bool) string {
	up, rollback := strings.TrimSpace("shipit up "+e.Environment), "shipit rollback"
	if e.Environment != "" {
		rollback += " -e " + e.Environment
	}
	back := ""
	if e.Healthy > 0 {
		back = fmt.Sprintf("; `%s` goes back to release %d", rollback, e.Healthy)
	}
	switch {
	case e.Undone != "":
		return fmt.Sprintf("release %d failed, %s", e.Release, e.Undone)
	case interrupted && e.Applied:
		return fmt.Sprintf("release %d was interrupted; the cluster goes on rolling out what has been applied\n  `%s` finishes it%s", e.Release, up, back)
	case interrupted:
		return fmt.Sprintf("release %d was interrupted before it changed anything that was running; a hook's pod runs on\n  `%s` waits for that, and goes on", e.Release, up)
	case e.Applied:
		return fmt.Sprintf("release %d failed, and stays applied\n  mend it and run `%s`%s", e.Release, up, back)
	}
	return fmt.Sprintf("release %d failed before it changed anything that was running", e.Release)
}
