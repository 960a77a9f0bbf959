package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) list() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List every app and environment in the cluster",
		Long: "Shows each app's release, how it is doing now, and the images that nodes lack. It needs no\n" +
			"deploy.yaml. If there is one, it says how the cluster and its nodes are reached.",
		Example: "  shipit list\n  shipit list --app shop\n  shipit list -n shop -o json",
		Args:    cobra.NoArgs,
		RunE: c.action(func(ctx context.Context, _ []string) error {
			apps, err := inspect.List(ctx, c.opts)
			if err != nil {
				return err
			}
			return c.print(apps, func(p *page) { writeList(p, apps, c.opts) })
		}),
	}
	c.onlyAppFlag(cmd)
	return cmd
}

// onlyAppFlag is for the commands that cover every app.
func (c *cli) onlyAppFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.opts.App, "app", "", "only this app")
	_ = cmd.RegisterFlagCompletionFunc("app", c.complete(target.DeployedApps)) // fails only for a flag that does not exist
}

func writeList(p *page, apps []inspect.Listed, opts target.Options) {
	if len(apps) == 0 {
		p.line("%s", noApps(opts))
		return
	}
	var rows [][]string
	for _, a := range apps {
		number, commit, age := "?", "?", "?"
		if r := a.Release; r != nil {
			number, commit, age = strconv.Itoa(r.Number), commitLabel(r.Short(), r.Dirty), duration.HumanDuration(time.Since(r.Time))
			if from := r.Promoted; from != nil {
				commit = commitLabel(from.Short(), from.Dirty) + " from " + from.Environment
			}
		}
		rows = append(rows, []string{a.App, cmp.Or(a.Environment, "-"), a.Namespace, number, commit, age, healthOf(a) + failureNote(a), missingOf(a)})
	}
	p.line("%s", p.Bold("cluster "+ui.Text(apps[0].Context)))
	p.table("", []string{"APP", "ENVIRONMENT", "NAMESPACE", "RELEASE", "COMMIT", "AGE", "HEALTH", "MISSING IMAGES"}, rows)
	if slices.ContainsFunc(apps, func(a inspect.Listed) bool { return len(a.Missing) > 0 }) {
		p.line("\n`%s` gives the nodes the images that they lack", opts.Command("fill"))
	}
	for _, a := range apps {
		if a.LastFailure != nil {
			selected := opts
			selected.App, selected.Environment, selected.Namespace = a.App, a.Environment, a.Namespace
			p.line("")
			writeFailure(p, "the last deploy of "+appLabel(a.Where), a.LastFailure, selected)
		}
	}
	writeUnchecked(p, apps)
}

func noApps(opts target.Options) string {
	if opts.Namespace != "" {
		return "no app is deployed in namespace " + ui.Text(opts.Namespace)
	}
	return "no app is deployed"
}

// appLabel names an app in a line of text.
func appLabel(w target.Where) string {
	if w.Environment == "" {
		return w.App
	}
	return w.App + " (" + w.Environment + ")"
}

func healthOf(a inspect.Listed) string {
	switch r := a.Release; {
	case a.Terminating:
		return "terminating"
	case r == nil:
		return "unknown"
	case !r.Current:
		return string(r.Status) + ", not applied"
	case r.Status != release.Healthy:
		return string(r.Status)
	case stoppedState(a.Problems, a.Stopped) != "":
		return stoppedState(a.Problems, a.Stopped)
	case len(a.Problems) > 0:
		return ui.Plural(len(a.Problems), "problem")
	case !a.Healthy:
		return "not fully checked"
	}
	return "healthy"
}

// missingOf counts the missing images by node: "2 on pi-3".
func missingOf(a inspect.Listed) string {
	var nodes, parts []string
	counts := map[string]int{}
	for _, missing := range a.Missing {
		counts[missing.Node]++
		if counts[missing.Node] == 1 {
			nodes = append(nodes, missing.Node)
		}
	}
	for _, node := range nodes {
		parts = append(parts, fmt.Sprintf("%d on %s", counts[node], node))
	}
	if a.Terminating {
		return "-"
	}
	if !a.ImagesChecked {
		parts = append(parts, "not fully checked")
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// writeUnchecked gives each reason once, since a node that is down affects every app.
func writeUnchecked(p *page, apps []inspect.Listed) {
	var reasons []string
	labels := map[string][]string{}
	for _, a := range apps {
		for _, reason := range a.Unknown {
			labels[reason] = append(labels[reason], appLabel(a.Where))
			if len(labels[reason]) == 1 {
				reasons = append(reasons, reason)
			}
		}
	}
	for _, reason := range reasons {
		p.line("%s %s", p.Yellow("not checked for "+ui.Text(strings.Join(labels[reason], ", "))+":"), ui.Lines(reason))
	}
}
