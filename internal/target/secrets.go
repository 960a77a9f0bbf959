package target

import (
	"context"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// ManifestsForNamespace decrypts files only if the overlays do not render without their values.
func (a *App) ManifestsForNamespace(ctx context.Context) (*render.Manifests, error) {
	manifests, err := a.loadOverlays(ctx, a.Secrets.WithoutPrompts())
	if secrets.Unavailable(err) {
		return a.loadOverlays(ctx, a.Secrets.Reader)
	}
	return manifests, err
}

// DecryptForMasking is for hooks that run ahead of the render. The render reports the errors.
func (a *App) DecryptForMasking(ctx context.Context) {
	_, _ = a.loadOverlays(ctx, a.Secrets.Reader)
	for _, name := range a.Secrets.Names() {
		_, _ = a.Secrets.Values(ctx, name, false)
	}
}

// MaskProject masks this machine's values for a command that has not rendered the manifests yet. It renders
// them if it can, to learn which values are only names, since a value that is masked once stays masked.
func (a *App) MaskProject(ctx context.Context) {
	var objects []*manifest.Object
	if manifests, err := a.loadOverlays(ctx, a.Secrets.Preview().WithoutPrompts()); err == nil {
		objects, _ = manifests.Objects(ctx, nil) // the deploy reports their errors
	}
	a.Secrets.MaskObjects(objects)
	a.Secrets.MaskLocal(ctx, objects)
}

// MaskEverything masks this machine's values, and those of the releases if the cluster answers soon. It is for a
// task on this machine, which needs no cluster.
func (a *App) MaskEverything(ctx context.Context) {
	a.DecryptForMasking(ctx)
	a.MaskProject(ctx)
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if s, err := a.Locate(ctx); err == nil {
		s.MaskReleases(ctx)
	}
}

// MaskReleases masks the values of the current release, and of a later one that got no further than its hooks.
// It is for a command that does not call FactsOf. What the user may not read cannot be masked.
func (s *Session) MaskReleases(ctx context.Context) {
	history, _ := s.Records.History(ctx)
	for _, record := range slices.Compact([]*release.Record{history.Current(), history.Last()}) {
		if record == nil {
			continue
		}
		facts := plan.Facts{History: history}
		facts.Manifests, _ = s.Records.Manifests(ctx, record)
		refs := slices.DeleteFunc(record.Inventory(), func(ref manifest.Ref) bool { return !ref.Is(manifest.Secret) })
		for _, name := range record.Secrets {
			refs = append(refs, manifest.SecretRef(s.Owner.Namespace, name))
		}
		facts.Live = secrets.ReadEach(ctx, s.Objects, refs)
		facts.Secrets, _ = secrets.FromLive(s.Owner.Namespace, record.Secrets, facts.Live)
		s.mask(ctx, facts)
	}
}

// mask is the one definition of a release's secret values, for every command that goes by the records.
func (s *Session) mask(ctx context.Context, facts plan.Facts) {
	// A release by an earlier shipit has its charts' decrypted values only in their store.
	if current := facts.History.Current(); current != nil && current.Encrypted.Values == nil {
		stored, _ := s.ChartStore().Read(ctx) // what cannot be read cannot be masked
		for _, state := range stored.States {
			s.App.Secrets.Remember(state.Decrypted)
		}
	}
	s.App.Secrets.MaskDeployed(facts.Manifests, secrets.Deployed{History: facts.History, Live: facts.Live})
	s.App.Secrets.MaskLocal(ctx, facts.Manifests)
	s.MaskForeignSecrets(ctx, facts)
}

// MaskForeignSecrets masks the Secrets that the workloads read and that somebody else makes.
func (s *Session) MaskForeignSecrets(ctx context.Context, facts plan.Facts) {
	s.App.Secrets.MaskForeign(ctx, s.Objects, slices.Concat(facts.Manifests, facts.Secrets))
}

// MaskResults is for results that go to standard output: a detail can quote a container's output.
func (a *App) MaskResults(results []rollout.Result) []rollout.Result {
	masked := slices.Clone(results)
	for i := range masked {
		masked[i].Detail = a.Console.Masked(masked[i].Detail)
	}
	return masked
}
