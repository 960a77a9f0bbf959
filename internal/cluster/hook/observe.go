package hook

import (
	"context"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// tailLength is how many lines of a failed hook's output are kept.
const tailLength = 20

// Observer is called before a hook runs a program, and again once that has ended. If the first call fails, the hook
// does not run.
type Observer func(ctx context.Context, run release.HookRun) error

// Failure is the error of a hook, with the end of its output. That has not been masked.
type Failure struct {
	Err error
	Log release.Log
}

func (f *Failure) Error() string { return f.Err.Error() }

func (f *Failure) Unwrap() error { return f.Err }

// observed runs one hook with the runner that it passes to run.
func (r Runner) observed(ctx context.Context, phase, name string, run func(Runner) error) error {
	if r.observer == nil {
		return run(r)
	}
	if err := r.observer(ctx, release.HookRun{Phase: phase, Name: name, Outcome: release.HookStarted}); err != nil {
		return err
	}
	output := &tail{Reporter: r.Report}
	r.Report = output
	err := run(r)
	switch {
	case ctx.Err() != nil: // its pod may go on
		return err
	case err == nil:
		return r.observer(ctx, release.HookRun{Phase: phase, Name: name, Outcome: release.HookSucceeded})
	}
	// The hook's own error is the one to report.
	_ = r.observer(ctx, release.HookRun{Phase: phase, Name: name, Outcome: release.HookFailed})
	return &Failure{err, release.Log{Source: "the " + phase + " hook " + name, Lines: output.lines}}
}

// tail is a Reporter that also remembers the last lines of output.
type tail struct {
	progress.Reporter
	mu    sync.Mutex
	lines []string
}

func (t *tail) Output(source, line string) {
	t.Reporter.Output(source, line)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines[max(0, len(t.lines)-tailLength+1):], line)
}
