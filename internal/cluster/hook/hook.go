// Package hook runs hooks and tasks: commands on this machine, one-off pods, and the objects that are Helm hooks.
package hook

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

const (
	maxRetryPause = 10 * time.Second
	// shownLength is how much of a command is quoted.
	shownLength = 60
)

// Runner runs hooks one after another.
type Runner struct {
	Shell  Shell
	Pods   *Pods // nil where hooks cannot be pods
	Report progress.Reporter
	// Timeout is for each Helm hook. Those of deploy.yaml have their own.
	Timeout time.Duration

	observer Observer
}

// RunStep runs one phase of a plan's hooks. It calls succeeded for each hook of deploy.yaml that does.
func (r Runner) RunStep(ctx context.Context, step plan.RunHooks, observer Observer, succeeded func(plan.ScheduledHook)) error {
	r.Pods.Pending, r.observer = step.Pending, observer
	if err := r.runHelm(ctx, step.Helm, step.Attempt); err != nil {
		return err
	}
	return r.runOwn(ctx, step.Phase, step.Own.Hooks(), step.Before, step.After, func(i int) { succeeded(step.Own[i]) })
}

// Run runs hooks of deploy.yaml that belong to no plan, and stops at the first that aborts.
func (r Runner) Run(ctx context.Context, phase string, hooks []config.Hook) error {
	return r.runOwn(ctx, phase, hooks, 0, 0, func(int) {})
}

// CleanUp deletes the pods and copies that hooks have left.
func (r Runner) CleanUp(ctx context.Context, namespaces []string) error {
	found, err := r.Pods.leftovers(ctx, namespaces)
	if err != nil {
		return err
	}
	return r.Pods.Client.Delete(ctx, found)
}

// runOwn numbers the hooks within their phase, which has others before and after these.
func (r Runner) runOwn(ctx context.Context, phase string, hooks []config.Hook, before, after int, succeeded func(index int)) error {
	for i, hook := range hooks {
		name := phase
		if before+len(hooks)+after > 1 {
			name = fmt.Sprintf("%s %d", phase, before+i+1)
		}
		r.Report.Note(fmt.Sprintf("running the %s hook %s", phase, Describe(hook)))
		err := r.observed(ctx, phase, Describe(hook), func(r Runner) error { return r.runWithRetries(ctx, name, hook) })
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			succeeded(i)
		case hook.OnFailure == "ignore":
			r.Report.Warn(fmt.Sprintf("the %s hook %s failed: %v; continuing, because its onFailure is ignore", phase, Describe(hook), err))
		default:
			return fmt.Errorf("the %s hook %s failed: %w", phase, Describe(hook), err)
		}
	}
	return nil
}

// runWithRetries runs one hook within its timeout, and retries it if its onFailure says so.
func (r Runner) runWithRetries(ctx context.Context, name string, hook config.Hook) error {
	ctx, cancel := context.WithTimeout(ctx, hook.Timeout)
	defer cancel()
	var last error
	for pause := time.Second; ctx.Err() == nil; pause = min(2*pause, maxRetryPause) {
		err := r.once(ctx, name, hook)
		if err != nil && ctx.Err() != nil {
			break
		}
		if err == nil || hook.OnFailure != "retry" {
			return err
		}
		last = err
		r.Report.Note(fmt.Sprintf("%s: %v; trying again in %s", name, err, pause))
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	if last != nil {
		return fmt.Errorf("it did not succeed within its timeout of %s; the last attempt: %w", hook.Timeout, last)
	}
	return fmt.Errorf("it did not finish within its timeout of %s", hook.Timeout)
}

func (r Runner) once(ctx context.Context, name string, hook config.Hook) error {
	if err := kube.Fence(ctx); err != nil {
		return err
	}
	switch {
	case hook.From == "":
		return r.Shell.stream(ctx, hook, func(line string) { r.Report.Output(name, line) })
	case r.Pods == nil:
		return errors.New("a hook of this phase runs on this machine: give it `run`")
	}
	return r.Pods.run(ctx, name, hook, r.Report)
}

// Describe quotes the start of a hook's command. It cuts between words, so that no half of a secret escapes masking.
func Describe(hook config.Hook) string {
	text, _, more := strings.Cut(strings.TrimSpace(hook.Run+strings.Join(hook.Command, " ")), "\n")
	if len(text) > shownLength {
		if space := strings.LastIndexByte(text[:shownLength], ' '); space > 0 {
			text, more = text[:space], true
		}
	}
	if more {
		text += " ..."
	}
	switch {
	case hook.From == "":
		return "`" + text + "`"
	case text == "":
		return "from " + hook.From
	}
	return "`" + text + "` from " + hook.From
}
