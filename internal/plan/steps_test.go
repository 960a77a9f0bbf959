package plan

import (
	"context"
	"errors"
	"strings"
	"testing"
)

// chartExecutor has only the methods that Unblock uses, and logs their calls.
type chartExecutor struct {
	Executor
	stalls        bool
	hook, rollout error
	calls         []string
}

func (x *chartExecutor) log(call string, err error) error {
	x.calls = append(x.calls, call)
	return err
}

func (*chartExecutor) Note(string)                                      {}
func (x *chartExecutor) Stalls(context.Context, []Change) bool          { return x.stalls }
func (x *chartExecutor) Await(context.Context, []Change) error          { return x.log("await", x.rollout) }
func (x *chartExecutor) RunHooks(context.Context, RunHooks) error       { return x.log("hooks", x.hook) }
func (x *chartExecutor) RestartBlocked(context.Context, []Change) error { return x.log("restart", nil) }

func TestPostHooksRunEarlyOnlyForAStalledRollout(t *testing.T) {
	hook, rollout := errors.New("hook failed"), errors.New("rollout failed")
	for name, test := range map[string]struct {
		executor chartExecutor
		calls    string
		fails    bool
	}{
		"the pods become ready":      {chartExecutor{}, "", false},
		"the pods wait for the hook": {chartExecutor{stalls: true}, "hooks restart", false},
		"the hook needs slow pods":   {chartExecutor{stalls: true, hook: hook}, "hooks await", false},
		"the migration is broken":    {chartExecutor{stalls: true, hook: hook, rollout: rollout}, "hooks await", true},
	} {
		err := Unblock{}.Run(t.Context(), &test.executor)
		if calls := strings.Join(test.executor.calls, " "); calls != test.calls {
			t.Errorf("%s: got %q, want %q", name, calls, test.calls)
		}
		if (err != nil) != test.fails || test.fails && (!errors.Is(err, hook) || !errors.Is(err, rollout)) {
			t.Errorf("%s: got the error %v", name, err)
		}
	}
}
