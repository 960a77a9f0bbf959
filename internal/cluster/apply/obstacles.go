package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/plan"
)

// judgeRefusals decides which of the dry run's failures stop the deploy. It returns the changes with
// an action for the others: those that change nothing, and those that the deploy itself will make acceptable.
func (c Client) judgeRefusals(ctx context.Context, p plan.Plan, failures []error) ([]plan.Change, error) {
	changes, failures := slices.Clone(p.Changes), slices.Clone(failures)
	for i, change := range changes {
		if err := failures[i]; err != nil && plan.ByAdmission(err.Error()) && !change.Retry && change.Takeover().ChangesNothing() {
			changes[i].Action, changes[i].After, failures[i] = plan.Keep, change.Live, nil
		}
	}
	p = p.WithChanges(slices.Clone(changes))
	var refused []error
	for i, change := range p.Changes {
		err, obstacle := failures[i], p.Clash(change)
		if obstacle == nil && err != nil {
			obstacle = p.ObstacleTo(change, err.Error())
		}
		if obstacle != nil && obstacle.Trial != nil {
			if _, err = c.send(ctx, obstacle.Trial, dryRun); err != nil {
				obstacle = nil
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case obstacle != nil, err != nil && c.awaitsAnother(change, changes, err):
			changes[i] = change.WithDryRun(change.Request(""))
			changes[i].Unchecked, changes[i].Obstacle = true, obstacle
		case err == nil:
		case p.RefusalAdvice(err.Error()) != "":
			advice := c.Cluster.Addressed(p.RefusalAdvice(err.Error()))
			refused = append(refused, fmt.Errorf("%w\n  %s", c.refusal(change, err), advice))
		default:
			refused = append(refused, c.refusal(change, err))
		}
	}
	return changes, errors.Join(refused...)
}
