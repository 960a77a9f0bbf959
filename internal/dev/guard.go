package dev

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/target"
)

// checkUnprotected refuses an environment with `protect`, in which only commits may run.
func checkUnprotected(opts target.Options, c *config.Config) error {
	if !c.Protect {
		return nil
	}
	return fmt.Errorf("%s has `protect`, and `dev` would run files that are not committed\n"+
		"  name another environment, or deploy with `%s`", cmp.Or(c.Environment, c.Name), opts.Command("up"))
}

// checkMaySync reads deploy.yaml and the records again, since either can change while `dev` runs.
// atStart is the history as it was after the last deploy.
func checkMaySync(ctx context.Context, s *target.Session, atStart release.History) error {
	file, err := config.Load(s.App.Config.File)
	if err != nil {
		return err
	}
	if now := file.ResolvePartly(s.Owner.Environment, os.LookupEnv).Config; now != nil {
		if err := checkUnprotected(s.App.Options, now); err != nil {
			return err
		}
	}
	history, err := s.Records.History(ctx)
	if err != nil {
		return err
	}
	return checkSameRelease(atStart, history)
}

// checkSameRelease returns an error if another command has deployed, removed or protected the app.
func checkSameRelease(atStart, now release.History) error {
	last := now.Last()
	switch current := now.Current(); {
	case current == nil:
		return fmt.Errorf("%w: it is no longer deployed", filesync.ErrReleaseReplaced)
	case current.Protected:
		return fmt.Errorf("%w: release %d has `protect`", filesync.ErrReleaseReplaced, current.Number)
	case last.Number != atStart.Last().Number || !atStart.Has(last):
		return fmt.Errorf("%w: release %d is not from this `shipit dev`", filesync.ErrReleaseReplaced, last.Number)
	}
	return nil
}
