package main

import (
	"fmt"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func howItEnded(r *inspect.Release) string {
	if r.Status == release.Interrupted {
		return "was interrupted"
	}
	return "failed"
}

// writeFailure is the last failure in `status` and `list`.
func writeFailure(p *page, subject string, r *inspect.Release, opts target.Options) {
	text := fmt.Sprintf("release %d at %s", r.Number, r.Time.Local().Format(timeLayout))
	if r.UndoneBy > 0 {
		text += fmt.Sprint(", undone by release ", r.UndoneBy)
	}
	p.line("%s %s", p.Red(ui.Text(subject)+" "+howItEnded(r)+":"), text)
	for _, detail := range []string{brief(r.Cause, 100), brief(r.Error, 300), ui.Text(r.CIRun)} {
		if detail != "" {
			p.line("  %s", detail)
		}
	}
	p.line("  `%s` has more", ui.Text(opts.Command(fmt.Sprint("show ", r.Number))))
}

// failureNote follows an app's health in `list`, unless that is the failed release's own.
func failureNote(a inspect.Listed) string {
	if a.LastFailure == nil || a.LastFailure.Number == a.Release.Number {
		return ""
	}
	return fmt.Sprintf(", but release %d %s", a.LastFailure.Number, howItEnded(a.LastFailure))
}

// writeDiagnosis is what the record of a failed release has of its pod or hook.
func writeDiagnosis(p *page, r inspect.Release) {
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			p.line("\n%s", ui.Text(title))
		}
		for _, line := range lines {
			p.line("  %s", ui.Text(line))
		}
	}
	section("events", r.Events)
	if r.Log != nil {
		section("last lines of "+r.Log.Source, r.Log.Lines)
	}
}
