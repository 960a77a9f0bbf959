package target

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// DecryptAndMask is MaskProject with the encrypted values too, for a script that runs ahead of the render.
func (a *App) DecryptAndMask(ctx context.Context) {
	_, _ = a.loadOverlays(ctx, a.Secrets.Reader) // the render reports the errors
	a.Secrets.DecryptAll(ctx)
	a.MaskProject(ctx)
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
	a.DecryptAndMask(ctx)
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
	for _, record := range history.Recent() {
		r := secrets.ReadRelease(ctx, s.Objects, s.Owner.Namespace, record)
		r.History = history
		r.Manifests, _ = s.Records.Manifests(ctx, record)
		s.mask(ctx, r)
	}
}

func (s *Session) mask(ctx context.Context, r secrets.Release) {
	// A release by an earlier shipit has its charts' decrypted values only in their store.
	if current := r.History.Current(); current != nil && current.Encrypted.Values == nil {
		stored, _ := s.ChartStore().Read(ctx) // what cannot be read cannot be masked
		for _, state := range stored.States {
			s.App.Secrets.Remember(state.Decrypted)
		}
	}
	s.App.Secrets.MaskRelease(ctx, s.Objects, r)
}

// Addresses lists where the app answers. They are masked, since a host may come from an encrypted file.
func (a *App) Addresses(objects []*manifest.Object, nodes []*corev1.Node) []string {
	addresses := manifest.Addresses(objects, nodes)
	for i, address := range addresses {
		addresses[i] = a.Console.Masked(address)
	}
	return addresses
}

// MaskResults is for results that go to standard output: a detail can quote a container's output.
func (a *App) MaskResults(results []rollout.Result) []rollout.Result {
	masked := slices.Clone(results)
	for i := range masked {
		masked[i].Detail = a.Console.Masked(masked[i].Detail)
	}
	return masked
}
