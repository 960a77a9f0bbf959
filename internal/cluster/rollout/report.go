package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// reportAfter is how long a routine state, such as a pod that is not ready yet, must last to be reported.
const reportAfter = 2 * time.Second

// reporter tells a progress.Reporter what has changed.
type reporter struct {
	to       progress.Reporter
	onChange func(progress.Workload)
	lines    []line // one for each target
	warned   bool
}

type line struct {
	name   string
	last   progress.Workload
	detail string
	since  time.Time
}

func newReporter(to progress.Reporter, onChange func(progress.Workload), targets []Target) *reporter {
	uses := map[string]int{}
	for _, t := range targets {
		uses[t.String()]++
	}
	r := &reporter{to: to, onChange: onChange}
	for _, t := range targets {
		name := t.String()
		if t.Custom != nil && slices.ContainsFunc(targets, func(o Target) bool { return o.String() == name && o.key().kind != t.key().kind }) {
			name = strings.ToLower(t.key().kind) + "/" + t.Name
		}
		if uses[t.String()] > 1 {
			name += " (" + t.Namespace + ")"
		}
		r.lines = append(r.lines, line{name: name})
	}
	return r
}

func (v *assessment) detail() string {
	if p := v.worst(); p != nil {
		return p.reason
	}
	return cmp.Or(v.waiting, strings.Join(slices.DeleteFunc(append([]string{v.note}, v.remarks...), func(s string) bool { return s == "" }), "; "))
}

// isStill is true of a workload that does not roll, by its kind or by its own settings, and has nothing wrong with it.
func (v *assessment) isStill() bool {
	holdsBack := v.paused || len(v.kept) > 0 || v.note == noteScaledToZero
	return v.target.Skip || v.target.Kind == kindCronJob || holdsBack && !v.target.Changed && v.ready >= v.wanted
}

func (r *reporter) update(assessments []*assessment, now time.Time, lost error) {
	if lost != nil && !r.warned {
		r.to.Warn("lost the connection to the API server, and will keep trying: " + lost.Error())
	}
	r.warned = lost != nil
	for i, v := range assessments {
		l := &r.lines[i]
		detail := v.detail()
		switch c := v.target.Custom; {
		case v.target.Untouched && v.isStill() && v.healthy() && l.last == progress.Workload{}:
			continue // it does not roll, and its line would be the same at every deploy
		case c == nil || v.target.Skip && !c.Background:
		case c.Background, !c.Pending && v.readiness() == Unreported:
			continue
		case !c.Pending && v.readiness() == NotReady:
			if l.detail == "" {
				r.to.Warn(l.name + " is not ready: " + detail + "\n  this deploy did not change it, and so does not wait for it")
			}
			l.detail = detail
			continue
		}
		if detail != l.detail {
			l.detail, l.since = detail, now
		}
		p := v.worst()
		routine := !v.healthy() && !v.settling && (p == nil || p.cause == causeUnobserved || p.cause == causeProbe)
		if routine && now.Sub(l.since) < reportAfter {
			detail = ""
		}
		r.say(i, v, detail, false)
	}
}

func (r *reporter) say(i int, v *assessment, detail string, failed bool) {
	l := &r.lines[i]
	w := progress.Workload{Name: l.name, Revision: v.revision, Ready: v.ready, Wanted: v.wanted,
		Detail: detail, Done: v.healthy(), Failed: failed, NoPods: v.target.Custom != nil || v.target.Skip || v.target.Kind == kindCronJob}
	if w != l.last {
		l.last = w
		r.to.Workload(w)
		if r.onChange != nil {
			r.onChange(w)
		}
	}
}
