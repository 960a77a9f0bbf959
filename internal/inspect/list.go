package inspect

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Listed is one environment of one app, as `list` shows it.
type Listed struct {
	target.Where
	// Release is the release that was applied last or, if none was, the newest. It is nil if the records cannot be
	// read.
	Release *Release `json:"release"`
	// LastFailure is the last deploy, if that did not succeed.
	LastFailure *Release `json:"lastFailure,omitempty"`
	// Healthy is true if the release was applied, it has no problem now, and its objects could all be checked.
	Healthy bool `json:"healthy"`
	// Stopped is true if shipit has stopped all the workloads that can be stopped.
	Stopped bool `json:"stopped,omitempty"`
	// Terminating says that the app's namespace is being deleted. Nothing else is checked then.
	Terminating bool           `json:"terminating"`
	Problems    []Problem      `json:"problems"`
	Missing     []MissingImage `json:"missingImages"`
	// ImagesChecked is false if a node may lack images that Missing does not list.
	ImagesChecked bool `json:"imagesChecked"`
	// Unknown lists what could not be checked, each with the reason.
	Unknown []string `json:"unknown"`
}

// List describes every app that the options select. One that cannot be read is listed with the reason.
func List(ctx context.Context, opts target.Options) ([]Listed, error) {
	sessions, err := target.OpenDeployed(ctx, opts)
	apps := make([]Listed, len(sessions))
	if len(sessions) == 0 {
		return apps, err
	}
	first := sessions[0] // all sessions have the same settings, and looking up an image needs no owner
	l := lister{fleet: first.NewFleet(), nodes: sync.OnceValues(func() (ship.NodeList, error) { return first.Nodes().List(ctx) })}
	defer l.fleet.Close()
	return apps, kube.Each(ctx, sessions, func(ctx context.Context, i int, s *target.Session) error {
		apps[i] = l.read(ctx, s)
		return ctx.Err()
	})
}

type lister struct {
	fleet *fleet.Fleet
	nodes func() (ship.NodeList, error)
}

func (l lister) read(ctx context.Context, s *target.Session) Listed {
	listed := Listed{Where: s.Where(), Problems: []Problem{}, Missing: []MissingImage{}, Unknown: []string{}}
	failed := func(what string, err error) bool {
		if err != nil {
			listed.Unknown = append(listed.Unknown, s.App.Console.Masked(fmt.Sprintf("%s: %v", what, err)))
		}
		return err != nil
	}
	if s.Objects.NamespaceTerminating(ctx) {
		listed.Terminating, listed.Problems = true, []Problem{terminating(s.Owner.Namespace)}
	}
	releases, stored, err := readHistory(ctx, s)
	history := stored.History
	if failed("the releases", err) || len(history) == 0 {
		return listed
	}
	listed.LastFailure = lastFailure(releases, history)
	current := history.Current()
	if current == nil {
		listed.Release, listed.ImagesChecked = &releases[len(releases)-1], true // nothing runs
		return listed
	}
	listed.Release = &releases[slices.Index(history, current)]
	if listed.Terminating {
		return listed
	}
	facts, err := s.FactsOf(ctx, history, current)
	if failed("the release's objects", err) {
		return listed
	}
	if health, err := readHealth(ctx, s, facts); !failed("health", err) {
		listed.Healthy, listed.Problems, listed.Unknown = health.Healthy, health.Problems, append(listed.Unknown, health.unchecked...)
		listed.Stopped = health.Stopped
	}
	nodes, err := l.nodes()
	if len(ship.Imported(facts.Images)) == 0 || err == nil {
		listed.Missing, err = missingImages(ctx, s, l.fleet, nodes, facts)
	}
	listed.ImagesChecked = !failed("the nodes' images", err)
	return listed
}
