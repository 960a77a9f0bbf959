package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/synced"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Status is what runs, against the current release and the working tree.
type Status struct {
	target.Where
	// Release is the one that was applied last; nil if there is none.
	Release *Release `json:"release"`
	// Elsewhere has the app's other environments in this cluster, if there is no Release.
	Elsewhere []target.Elsewhere `json:"deployedElsewhere,omitempty"`
	// Unapplied is a later release whose pre hooks have not passed.
	Unapplied *Release `json:"unapplied,omitempty"`
	// LastFailure is the last deploy, if that did not succeed.
	LastFailure *Release `json:"lastFailure,omitempty"`
	// Deploying says who holds the lock, if anyone does.
	Deploying string `json:"deploying,omitempty"`
	Health
	Drift   []Drift        `json:"drift"`
	Missing []MissingImage `json:"missingImages"`
	// Synced are the pods whose files `dev` has changed.
	Synced []manifest.Key `json:"syncedPods"`
	// Supervised are the workloads whose programs `dev` can restart, and which so lack their liveness probes.
	Supervised []manifest.Key `json:"supervisedWorkloads,omitempty"`
	// Certificates are those that charts have generated, the first to be renewed first.
	Certificates []Certificate `json:"certificates,omitempty"`
	// Tree is nil where there is no deploy.yaml.
	Tree      *TreeStatus `json:"workingTree"`
	Addresses []string    `json:"addresses"`
	// Unknown lists what could not be checked, each with the reason.
	Unknown []string `json:"unknown"`
}

// NeedsAttention reports whether the last deploy failed, or the app is not known to be healthy and able to stay so.
func (s *Status) NeedsAttention() bool {
	return s.LastFailure != nil || !s.Healthy || len(s.Missing) > 0
}

// Drift is an object that is not as the release left it.
type Drift struct {
	manifest.Key
	Missing bool `json:"missing"`
	// Template says how the pod template differs.
	Template []string `json:"template,omitempty"`
	// AddedBy names the field managers, such as kubectl-edit, of the changes that were made by hand.
	AddedBy []string `json:"addedBy,omitempty"`
}

// MissingImage is an image that a node needs and lacks.
type MissingImage struct {
	Node string `json:"node"`
	Ref  string `json:"ref"`
}

// TreeStatus lists the differences between the working tree and the release.
type TreeStatus struct {
	Commit  string         `json:"commit"`
	Dirty   bool           `json:"dirty"`
	Images  []string       `json:"changedImages"`
	Objects []manifest.Key `json:"changedObjects"`
}

// ReadStatus changes nothing, and builds nothing.
func ReadStatus(ctx context.Context, s *target.Session) (*Status, error) {
	status := &Status{Where: s.Where(), Health: newHealth(), Drift: []Drift{}, Missing: []MissingImage{}, Synced: []manifest.Key{}, Addresses: []string{}, Unknown: []string{}}
	releases, stored, err := readHistory(ctx, s)
	if err != nil {
		return nil, err
	}
	if holder, held, _ := lock.Peek(ctx, s.Cluster.Leases, s.Owner); held { // a reader may not be allowed to see it
		status.Deploying = holder.String()
	}
	if stored.Move != nil && status.Deploying == "" {
		s.App.Console.Warn(fmt.Sprintf("%s was interrupted\n  the next `up`, `rollback`, `fill` or `down` finishes it", stored.Move))
	}
	history := stored.History
	status.LastFailure = lastFailure(releases, history)
	current := history.Current()
	if history.Last() != current {
		status.Unapplied = &releases[len(releases)-1]
	}
	if current == nil {
		status.Elsewhere = s.DeployedElsewhere(ctx)
		return status, nil
	}
	status.Release = &releases[slices.Index(history, current)]
	facts, err := s.FactsOf(ctx, history, current)
	if err != nil {
		return nil, err
	}
	if status.Health, err = readHealth(ctx, s, facts); err != nil {
		return nil, err
	}
	status.Unknown = append(status.Unknown, status.unchecked...)
	unknown := func(what string, err error) {
		if err != nil {
			status.Unknown = append(status.Unknown, s.App.Console.Masked(fmt.Sprintf("%s: %v", what, err)))
		}
	}
	status.Drift, err = drift(ctx, s, current, facts)
	unknown("drift", err)
	status.Certificates, err = certificates(ctx, s.ChartStore(), facts.Live)
	unknown("certificates", err)
	syncedPods, err := synced.List(ctx, s.Cluster.Core, facts.LiveManifests())
	unknown("synced pods", err)
	for _, pod := range syncedPods {
		status.Synced = append(status.Synced, manifest.Key{Kind: manifest.Pod.Kind, Namespace: pod.Namespace, Name: pod.Name})
	}
	for _, live := range facts.LiveManifests() {
		if isSupervised(live) {
			status.Supervised = append(status.Supervised, manifest.KeyOf(live))
		}
	}
	nodes, err := s.Nodes().ListFor(ctx, facts.Images)
	status.Addresses = s.App.Addresses(facts.LiveManifests(), nodes.Ready())
	if err == nil {
		fleet := s.NewFleet()
		defer fleet.Close()
		status.Missing, err = missingImages(ctx, s, fleet, nodes, facts)
	}
	unknown("the nodes' images", err)
	if s.App.Project.File != nil {
		status.Tree, err = treeStatus(ctx, s, current, facts)
		unknown("the working tree", err)
	}
	return status, ctx.Err()
}

func drift(ctx context.Context, s *target.Session, current *release.Record, facts plan.Facts) ([]Drift, error) {
	found := []Drift{}
	changes, err := s.Drift(ctx, facts)
	if err != nil {
		return found, err
	}
	for _, c := range changes {
		if c = apartFromStop(c); c.Action == plan.Keep {
			continue
		}
		found = append(found, Drift{Key: c.Key, Missing: c.Live == nil, Template: c.Rolls, AddedBy: manifest.Editors(c.Live, c.After)})
	}
	_, gone := secrets.FromLive(s.Owner.Namespace, current.Secrets, facts.Live)
	for _, name := range gone {
		found = append(found, Drift{Key: manifest.SecretRef(s.Owner.Namespace, name).Key, Missing: true})
	}
	return found, nil
}
