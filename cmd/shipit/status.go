package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) status() *cobra.Command {
	var exitCode bool
	cmd := &cobra.Command{
		Use:     "status [ENV]",
		Short:   "Compare what runs with the last release and the working tree",
		Example: "  shipit status\n  shipit status dev -o json\n  shipit status --exit-code >/dev/null || echo 'have a look'",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.action(func(ctx context.Context, _ []string) error {
			session, err := target.OpenRecords(ctx, c.opts)
			if err != nil {
				return err
			}
			status, err := inspect.ReadStatus(ctx, session)
			if err != nil {
				return err
			}
			err = c.print(status, func(p *page) { writeStatus(p, status, c.opts) })
			if err == nil && exitCode && status.NeedsAttention() {
				return exitStatus(exitChanges)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 3 if there is a problem, or the last deploy failed")
	c.appFlag(cmd)
	return cmd
}

func writeStatus(p *page, s *inspect.Status, opts target.Options) {
	p.line("%s   namespace %s", p.Bold(ui.Text(s.App+" → "+ui.Target(s.Environment, s.Context))), ui.Text(s.Namespace))
	if s.Deploying != "" {
		p.line("%s", p.Yellow("the lock is held by "+ui.Text(s.Deploying)))
	}
	if r := s.Unapplied; r != nil {
		state := cmp.Or(map[release.Status]string{release.Failed: "pre hook failed", release.Deploying: "running its pre hooks"}[r.Status], "interrupted during its pre hooks")
		if r.HasBackups {
			state = strings.NewReplacer("pre hooks", "backups or pre hooks", "pre hook", "backup or pre hook").Replace(state)
		}
		p.line("%s   %s", p.Yellow(fmt.Sprintf("release %d, not applied: %s", r.Number, state)), brief(r.Cause, 100))
	}
	if s.LastFailure != nil {
		writeFailure(p, "the last deploy", s.LastFailure, opts)
	}
	if s.Release == nil && opts.App != "" { // `up` would deploy the app of this folder
		p.line("not deployed: `shipit up` in the folder of its deploy.yaml does that")
	} else if s.Release == nil {
		p.line("not deployed: `%s` does that", opts.Command("up"))
	}
	for _, place := range s.Elsewhere {
		p.line("%s", ui.Text(place.String()))
	}
	if s.Release == nil {
		return
	}
	p.line("release %d, %s   %s\n", s.Release.Number, headline(p, s), brief(s.Release.Cause, 100))
	writeWorkloads(p, s.Workloads)
	var rows [][]string
	for _, r := range s.CustomResources {
		if r.Healthy {
			rows = append(rows, []string{r.String(), r.Detail})
		} else {
			rows = append(rows, []string{r.String(), string(r.Readiness) + ": " + r.Detail})
		}
	}
	for _, c := range s.Claims {
		rows = append(rows, []string{c.String(), strings.TrimSuffix(c.Phase+": "+c.Detail, ": ")})
	}
	for _, m := range s.MissingConfig {
		rows = append(rows, []string{m.String(), m.Detail()})
	}
	if len(rows) > 0 {
		p.table("  ", nil, rows)
	}
	for _, address := range s.Addresses {
		p.line("  %s", p.Cyan(ui.Text(address)))
	}
	p.line("")
	writeStopped(p, s.Problems, opts)
	writeDrift(p, s, opts)
	if len(s.Certificates) > 0 {
		writeCertificate(p, s.Certificates[0], opts)
	}
	if s.Tree != nil {
		writeTree(p, s.Tree, s.Release.Number)
	}
	for _, unknown := range s.Unknown {
		p.line("%s %s", p.Yellow("not checked:"), ui.Lines(unknown))
	}
}

// headline is the release's recorded status, unless that is "healthy" and no longer known to be true.
func headline(p *page, s *inspect.Status) string {
	if s.Release.Status != release.Healthy || s.Healthy {
		return ui.Text(string(s.Release.Status))
	}
	if state := stoppedState(s.Problems, s.Stopped); state != "" {
		return p.Yellow(state)
	}
	if len(s.Problems) == 0 {
		return p.Yellow("deployed, and not fully checked")
	}
	const most = 3
	var names []string
	for _, problem := range s.Problems[:min(most, len(s.Problems))] {
		names = append(names, problem.String())
	}
	if len(s.Problems) > most {
		names = append(names, "…")
	}
	return p.Red(ui.Text("deployed, with " + ui.Plural(len(s.Problems), "problem") + " (" + strings.Join(names, ", ") + ")"))
}

func writeWorkloads(p *page, workloads []inspect.WorkloadStatus) {
	var rows [][]string
	for _, w := range workloads {
		revision, state := "", fmt.Sprintf("%d/%d ready", w.Ready, w.Wanted)
		if w.Revision > 0 {
			revision = fmt.Sprintf("revision %d", w.Revision)
		}
		switch run := w.LastRun; {
		case run != nil && run.Time.IsZero():
			state = "not run yet"
		case run != nil:
			state = "last run " + run.Time.Local().Format("2006-01-02 15:04") + ", " + run.Outcome
		case w.Kind == manifest.CronJob.Kind:
			state = ""
		}
		rows = append(rows, []string{strings.ToLower(w.Kind) + "/" + w.Name, revision, state, strings.Join(w.Images, ", "), w.Detail})
	}
	p.table("  ", nil, rows)
}

func writeDrift(p *page, s *inspect.Status, opts target.Options) {
	for _, drift := range s.Drift {
		how := fmt.Sprintf("differs from release %d", s.Release.Number)
		if drift.Missing {
			how = "is missing"
		} else if len(drift.Template) > 0 {
			how += " (" + strings.Join(drift.Template, ", ") + ")"
		}
		if len(drift.AddedBy) > 0 {
			how += ", changed by " + ui.Text(strings.Join(drift.AddedBy, ", "))
		}
		p.line("%s %s %s", p.Yellow("drift:"), ui.Text(drift.String()), how)
	}
	for _, missing := range s.Missing {
		p.line("%s %s lacks %s", p.Yellow("missing image:"), ui.Text(missing.Node), ui.Text(missing.Ref))
	}
	if len(s.Missing) > 0 {
		p.line("  `%s` gives the nodes the images that they lack", fillCommand(s, opts))
	}
	for _, pod := range s.Synced {
		p.line("%s %s has files from `shipit dev` that its image lacks", p.Yellow("synced:"), ui.Text(pod.String()))
	}
	for _, workload := range s.Supervised {
		p.line("%s %s has the supervisor of `shipit dev`, and no liveness probe", p.Yellow("dev:"), ui.Text(workload.String()))
	}
	differs := len(s.Drift)+len(s.Synced)+len(s.Supervised) > 0
	if differs && opts.App != "" && s.Tree == nil {
		p.line("  `%s` restores the release", opts.Command(fmt.Sprint("rollback ", s.Release.Number)))
	} else if differs {
		p.line("  `%s` restores the release; `%s` deploys the working tree", opts.Command(fmt.Sprint("rollback ", s.Release.Number)), opts.Command("up"))
	} else if len(s.Missing)+len(s.Unknown) == 0 && !slices.ContainsFunc(s.Problems, isStopped) {
		p.line("the cluster is as release %d left it", s.Release.Number)
	}
}

// writeCertificate says when the next deploy is needed for the charts' certificates.
func writeCertificate(p *page, first inspect.Certificate, opts target.Options) {
	name, expires := ui.Text(first.String()), first.Expires.Local().Format(time.DateOnly)
	switch now := time.Now(); {
	case now.After(first.Expires):
		p.line("%s the one in %s expired on %s: `%s` renews it", p.Red("certificate:"), name, expires, opts.Command("up"))
	case now.After(first.Renewal):
		p.line("%s the one in %s expires on %s: `%s` renews it", p.Yellow("certificate:"), name, expires, opts.Command("up"))
	default:
		p.line("the first generated certificate, in %s, expires on %s: a deploy from %s on renews it",
			name, expires, first.Renewal.Local().Format(time.DateOnly))
	}
}

// fillCommand adds --context for another folder's app, since `fill` would otherwise take the context from this folder's
// deploy.yaml.
func fillCommand(s *inspect.Status, opts target.Options) string {
	if _, err := opts.Path(); err == nil && s.Tree == nil && opts.App != "" {
		opts.Context = s.Context
	}
	return opts.Command("fill")
}

func writeTree(p *page, tree *inspect.TreeStatus, number int) {
	label := commitLabel(release.Origin{Commit: tree.Commit}.Short(), tree.Dirty)
	changed := slices.Clone(tree.Images)
	for _, key := range tree.Objects {
		changed = append(changed, key.String())
	}
	if len(changed) == 0 {
		p.line("the working tree, %s, matches release %d", label, number)
		return
	}
	p.line("the working tree, %s, differs in %s", label, ui.Text(strings.Join(changed, ", ")))
}
