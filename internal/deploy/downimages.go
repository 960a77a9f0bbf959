package deploy

import (
	"context"
	"errors"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/target"
)

// removeReleases removes images, snapshots and records, the records last so that an interrupted `down` can be repeated.
func removeReleases(ctx context.Context, s *target.Session, history release.History) error {
	a := s.App
	store, err := build.OpenStore(a.Options.CacheDir)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	s.RemoveImages(ctx, history)
	if err := errors.Join(store.Keep(ctx, s.Scope(), nil), a.Project.Repo.Trim(ctx, s.Scope(), nil)); err != nil {
		a.Console.Warn("the app's cached images or snapshots stay on this machine: " + err.Error())
	}
	for _, record := range history {
		if err := s.Records.Forget(ctx, record); err != nil {
			return err
		}
	}
	return s.Records.Sweep(ctx, nil)
}
