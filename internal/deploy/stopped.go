package deploy

import (
	"fmt"
	"strconv"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Stopped is a deploy that was recorded, and then failed or was interrupted.
type Stopped struct {
	Err     error
	Release int
	// RollbackOf is the release that it was to restore, or 0.
	RollbackOf int
	// Applied says that what was running has been changed.
	Applied bool
	// Healthy is the last healthy release before this one, or 0.
	Healthy int
	// Undone says what --atomic did about it.
	Undone string
	// HookPod is the pod of a hook that is still running, if there is one.
	HookPod string
	// StoppedForHook has the workloads that were stopped for a hook, and LeftStopped those that still are.
	StoppedForHook, LeftStopped []manifest.Ref
	// Restores says that it is a rollback that also restores the data.
	Restores bool
	// Restorable says that a hook has run, and that a backup was taken ahead of it.
	Restorable bool

	opts target.Options
}

func newStopped(err error, done outcome, hookPod string, opts target.Options) *Stopped {
	r := done.record
	stopped := &Stopped{Err: err, Release: r.Number, RollbackOf: r.RollbackOf, Applied: r.Applied, HookPod: hookPod, opts: opts}
	stopped.StoppedForHook, stopped.LeftStopped = done.stopped, leftStopped(done.objects)
	stopped.Restorable = len(r.HooksRun) > 0 && len(backup.AheadOf(r)) > 0
	if previous := done.history.HealthyBefore(r.Number); previous != nil {
		stopped.Healthy = previous.Number
	}
	return stopped
}

func (e *Stopped) Error() string { return e.Err.Error() }

func (e *Stopped) Unwrap() error { return e.Err }

// rollback is the command that goes back to a release. It gives the number, which stays right whatever is deployed next.
func (e *Stopped) rollback(number int) string {
	if e.Restores && number == e.RollbackOf {
		return e.opts.Command(fmt.Sprintf("rollback %d --restore", number))
	}
	return e.opts.Command("rollback " + strconv.Itoa(number))
}

// State says how things stand, and how to go on or back.
func (e *Stopped) State(interrupted bool) string {
	state := e.stateOfWorkloads(interrupted)
	if interrupted || !e.Restorable || e.Healthy == 0 {
		return state
	}
	return fmt.Sprintf("%s\n  if a hook has changed the data, `%s` loads the backup,\n  without what was written since",
		state, e.opts.Command(fmt.Sprintf("rollback %d --restore", e.Healthy)))
}

func (e *Stopped) stateOfWorkloads(interrupted bool) string {
	if len(e.LeftStopped) > 0 && e.Undone == "" {
		return e.stateWhileStopped(interrupted)
	}
	if len(e.StoppedForHook) > 0 && !e.Applied && !interrupted {
		return fmt.Sprintf("release %d failed, and changed nothing that was running but to stop and start %s", e.Release, listRefs(e.StoppedForHook))
	}
	up, back, pod := e.opts.Command("up"), "", ""
	if e.Healthy > 0 {
		back = fmt.Sprintf("; `%s` goes back to the last healthy release", e.rollback(e.Healthy))
	}
	if e.HookPod != "" {
		pod = fmt.Sprintf("\n  its hook is still running in pod/%s, and the next deploy waits for that", e.HookPod)
	}
	switch {
	case e.Undone != "":
		return fmt.Sprintf("release %d failed, %s", e.Release, e.Undone)
	case interrupted && e.RollbackOf > 0:
		return fmt.Sprintf("release %d was interrupted; the cluster goes on rolling out what has been applied\n  `%s` finishes it", e.Release, e.rollback(e.RollbackOf))
	case interrupted && e.Applied:
		return fmt.Sprintf("release %d was interrupted; the cluster goes on rolling out what has been applied%s\n  `%s` finishes it%s", e.Release, pod, up, back)
	case interrupted:
		return fmt.Sprintf("release %d was interrupted before it changed anything that was running%s\n  `%s` continues it", e.Release, pod, up)
	case e.RollbackOf > 0 && e.Applied:
		return fmt.Sprintf("release %d, the rollback to release %d, failed and stays applied\n  `shipit history` lists the others to go back to", e.Release, e.RollbackOf)
	case e.Applied:
		return fmt.Sprintf("release %d failed, and stays applied\n  fix it and run `%s`%s", e.Release, up, back)
	}
	return fmt.Sprintf("release %d failed before it changed anything that was running", e.Release)
}
