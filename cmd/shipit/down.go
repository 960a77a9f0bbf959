package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) down() *cobra.Command {
	var yes bool
	var opts deploy.DownOptions
	cmd := &cobra.Command{
		Use:     "down [ENV]",
		Short:   "Remove the app, its releases and its images",
		Long:    "Lists the objects that shipit deployed for the app, asks, and deletes them. Namespaces and CRDs stay.\nWithout --volumes, so do volumes and any object whose deletion would delete one.",
		Example: "  shipit down dev\n  shipit down --yes --volumes",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.action(func(ctx context.Context, _ []string) error {
			removal, err := deploy.Down(ctx, c.opts, opts, func(removal *deploy.Removal) (shown bool, err error) {
				if !yes {
					err = c.confirmRemoval(ctx, removal)
				}
				if err == nil {
					c.ifInterrupted = "some of the app may be gone; run the command again to finish, or `" + c.opts.Command("up") + "` to bring it back"
				}
				return !yes, err
			})
			if err != nil {
				return err
			}
			return c.print(removal, func(p *page) { writeRemoval(p, removal, c.opts) })
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&opts.Volumes, "volumes", false, "also delete PersistentVolumeClaims and PersistentVolumes, with their data, and run delete hooks that could erase it")
	cmd.Flags().BoolVar(&opts.NoHooks, "no-hooks", false, "do not run the charts' pre-delete and post-delete hooks")
	c.appFlag(cmd)
	return cmd
}

func (c *cli) confirmRemoval(ctx context.Context, removal *deploy.Removal) error {
	what := fmt.Sprintf("%s and %s of %s from namespace %s (%s)",
		ui.Plural(len(removal.Removed), "object"), ui.Plural(removal.Releases, "release"), removal.App, removal.Namespace, ui.Target(removal.Environment, removal.Context))
	if slices.ContainsFunc(removal.Decisions.With(plan.Delete, plan.Dependent), plan.Decision.LosesData) {
		what += ", with the data in its volumes"
	}
	if len(removal.Hooks) > 0 {
		what += ", running " + ui.Plural(len(removal.Hooks), "Helm hook")
	}
	if !ui.Interactive() {
		return target.Usage(fmt.Errorf("this would remove %s\n  there is no terminal to ask on: pass --yes to confirm",
			strings.Replace(what, "), ", "),\n  ", 1)))
	}
	for _, d := range slices.Concat(removal.Decisions.With(plan.Delete), removal.Decisions.With(plan.Dependent)) {
		line := "  " + nameIn(d.Key, removal.Namespace)
		if d.Reason != "" {
			line += ": " + d.Reason
		}
		c.say(ui.Text(line))
	}
	for _, kept := range removal.Kept {
		c.say(ui.Text("  keeping " + nameIn(kept.Key, removal.Namespace) + ": " + kept.Reason))
	}
	for _, hook := range removal.Hooks {
		c.say(ui.Text(fmt.Sprintf("  running the %s hook %s", hook.Event, nameIn(hook.Key, removal.Namespace))))
	}
	for _, hook := range removal.SkippedHooks {
		text := fmt.Sprintf("  not running the %s hook %s: %s", hook.Event, nameIn(hook.Key, removal.Namespace), hook.Reason)
		if hook.NeedsVolumes {
			text += ", so it runs only with --volumes"
		}
		c.say(ui.Text(text))
	}
	agreed, err := c.console().Confirm(ctx, "Remove "+what+"?")
	if errors.Is(err, context.Canceled) {
		return exitStatus(exitInterrupted)
	}
	if err == nil && !agreed {
		return errors.New("nothing was removed")
	}
	return err
}

// nameIn adds the namespace to a claim's name, and to that of any object outside the app's namespace.
func nameIn(key manifest.Key, namespace string) string {
	if key.Namespace == namespace && !key.Is(manifest.Claim) {
		return key.String()
	}
	return plan.Locate(key)
}

func writeRemoval(p *page, removal *deploy.Removal, opts target.Options) {
	var rows [][]string
	for _, key := range removal.Removed {
		rows = append(rows, []string{nameIn(key, removal.Namespace), "removed"})
	}
	for _, dependent := range removal.Dependents {
		rows = append(rows, []string{nameIn(dependent.Key, removal.Namespace), dependent.Reason})
	}
	p.table("  ", nil, rows)
	writeKept(p, removal.Kept)
	writeSkippedHooks(p, removal, opts)
	for _, unknown := range removal.Unknown {
		p.line("not checked: %s", ui.Text(unknown))
	}
	deletable := func(kept plan.Explained) bool { return kept.Is(manifest.Claim, manifest.Volume) && !kept.ByPolicy }
	if slices.ContainsFunc(removal.Kept, deletable) {
		p.line("to delete the volumes too, with their data: %s", opts.Command("down --volumes"))
	}
	name, where := ui.Text(removal.App), ui.Text(ui.Target(removal.Environment, removal.Context))
	switch {
	case removal.Decisions.Partial():
		p.line("%s is partly down (%s): what was kept keeps running, so the releases and images stay", name, where)
	case len(removal.Removed)+removal.Releases == 0:
		p.line("nothing of %s to remove in namespace %s (%s)", name, ui.Text(removal.Namespace), where)
	default:
		p.line("%s is down (%s)", name, where)
	}
}

func writeSkippedHooks(p *page, removal *deploy.Removal, opts target.Options) {
	for _, hook := range removal.SkippedHooks {
		p.line("the %s hook %s did not run: %s", hook.Event, ui.Text(nameIn(hook.Key, removal.Namespace)), ui.Text(hook.Reason))
	}
	if !slices.ContainsFunc(removal.SkippedHooks, func(hook plan.ListedHook) bool { return hook.NeedsVolumes }) {
		return
	}
	p.line("  while a volume stays, delete hooks run only with `%s`, which deletes the data", opts.Command("down --volumes"))
	if !removal.Decisions.Partial() {
		p.line("  they were stored in the release, which is gone: to run them, deploy the app again first")
	}
}

// writeKept says what `down` or pruning keeps, and why.
func writeKept(p *page, objects []plan.Explained) {
	for _, kept := range objects {
		p.line("%s is kept: %s", ui.Text(plan.Locate(kept.Key)), ui.Text(kept.Reason))
		if kept.Command != "" && (!kept.Is(manifest.Claim, manifest.Volume) || kept.ByPolicy) {
			p.line("  %s: %s", kept.Advice, ui.Text(kept.Command))
		}
	}
}
