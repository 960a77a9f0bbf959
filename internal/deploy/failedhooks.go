package deploy

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/target"
)

// longestError keeps SHIPIT_ERROR well under the system's limit for a variable.
const longestError = 16 << 10

// runFailedHooks tells the user's `failed` hooks of a deploy that has failed, once the lock is free. result is nil if
// no release was recorded. Their own failures are only warnings, since the deploy's is the one to report.
func runFailedHooks(ctx context.Context, a *target.App, result *Result, failure error) {
	_, nested := os.LookupEnv("SHIPIT_ERROR") // a hook that deploys again would never end
	if len(a.Config.Hooks.Failed) == 0 || nested || ctx.Err() != nil || errors.Is(failure, context.Canceled) {
		return
	}
	var shell hook.Shell
	number, text := "", failure.Error()
	if result != nil {
		shell = Shell(a, result.Namespace, cmp.Or(result.Commit, release.Origin{}.Short()))
	} else {
		a.MaskProject(ctx)
		shell, _ = ShellBeforeRender(ctx, a) // without git, the hook only lacks the commit
	}
	if stopped, ok := errors.AsType[*Stopped](failure); ok {
		text += "\n\n" + stopped.State(false)
	}
	if result != nil && result.Changed {
		number = strconv.Itoa(result.Release)
	}
	text = maskedText(a.Console, text)
	shell.Vars["SHIPIT_RELEASE"] = number
	shell.Vars["SHIPIT_ERROR"] = strings.ToValidUTF8(text[:min(len(text), longestError)], "")
	for _, h := range a.Config.Hooks.Failed {
		err := hook.Runner{Shell: shell, Report: a.Console}.Run(ctx, "failed", []config.Hook{h})
		if err != nil && ctx.Err() == nil {
			a.Console.Warn(err.Error())
		}
	}
}
