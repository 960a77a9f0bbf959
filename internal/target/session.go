package target

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// Session is an app in its namespace of one cluster.
type Session struct {
	App     *App
	Cluster *kube.Cluster
	Owner   manifest.Owner
	Objects apply.Client
	Records *release.Store
}

// Session opens the app in the namespace that the flags, deploy.yaml and the manifests select. manifests may be nil.
func (a *App) Session(manifests *render.Manifests) (*Session, error) {
	namespace := a.Namespace(manifests)
	return a.sessionOf(manifest.Owner{App: a.Config.Name, Environment: a.Config.Environment, Namespace: namespace})
}

func (a *App) sessionOf(owner manifest.Owner) (*Session, error) {
	cluster, err := a.Cluster()
	if err != nil {
		return nil, err
	}
	return a.newSession(cluster, owner), nil
}

func (a *App) newSession(cluster *kube.Cluster, owner manifest.Owner) *Session {
	records := release.NewStore(cluster.Core, owner)
	records.Kubectl = cluster.KubectlPrefix
	s := &Session{
		App: a, Cluster: cluster, Owner: owner,
		Objects: apply.Client{Cluster: cluster, Owner: owner, Warn: a.Console.Warn},
		Records: records,
	}
	records.OnRead = s.restoreWarning()
	return s
}

// Scope tells this owner's snapshots and cached images from those of the same app on other clusters.
func (s *Session) Scope() string {
	where := digest.FromString(s.Cluster.ID + " " + s.Owner.ID()).Encoded()[:8]
	return s.Owner.App + "/" + cmp.Or(s.Owner.Environment, "default") + "-" + where
}

// ReadLive reads what exists of some objects and Secrets, of those that the last release had besides, and of the autoscalers.
func (s *Session) ReadLive(ctx context.Context, history release.History, objects []*manifest.Object, secrets []string) (manifest.Set, error) {
	refs := plan.Dropped(history, manifest.SetOf(objects))
	for _, object := range objects {
		refs = append(refs, manifest.RefOf(object))
	}
	for _, name := range secrets {
		refs = append(refs, manifest.SecretRef(s.Owner.Namespace, name))
	}
	var named manifest.Set
	var scalers []*manifest.Object
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { named, err = s.Objects.Read(ctx, refs); return err })
	group.Go(func() (err error) { scalers, err = s.Objects.Autoscalers(ctx, refs); return err })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	live := manifest.SetOf(scalers)
	maps.Copy(live, named) // in the version that the manifests have
	return live, nil
}

// FactsOf gathers the facts for a plan that gives a recorded release again, with today's `secrets:`.
// It has the console mask the release's secret values.
func (s *Session) FactsOf(ctx context.Context, history release.History, record *release.Record) (facts plan.Facts, err error) {
	facts = plan.Facts{Owner: s.Owner, Formerly: s.App.Config.Formerly, History: history, Images: record.Images}
	if facts.Manifests, err = s.Records.Manifests(ctx, record); err != nil {
		return facts, err
	}
	if facts.Live, err = s.ReadLive(ctx, history, facts.Manifests, record.Secrets); err != nil {
		return facts, err
	}
	facts.Secrets, _ = secrets.FromLive(s.Owner.Namespace, record.Secrets, facts.Live)
	deployed := secrets.Deployed{History: history, Live: facts.Live}
	s.mask(ctx, secrets.Release{Deployed: deployed, Manifests: facts.Manifests, Secrets: facts.Secrets})
	memory, err := s.ChartStore().Memory(ctx)
	if err != nil {
		return facts, err
	}
	facts.Manifests = memory.KeepLive(facts.Manifests, facts.Live) // a password that was rotated since stays
	return facts, nil
}

// Drift lists the objects that are not as the facts have them. It writes nothing.
func (s *Session) Drift(ctx context.Context, facts plan.Facts) ([]plan.Change, error) {
	for _, live := range facts.Live { // what `dev` has added is no edit by hand
		facts.Supervised = append(facts.Supervised, manifest.SupervisedImages(live)...)
	}
	p, err := plan.New(facts)
	if err != nil {
		return nil, err
	}
	changes, err := s.Objects.Check(ctx, p)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(changes, func(c plan.Change) bool { return c.Action == plan.Keep }), nil
}
