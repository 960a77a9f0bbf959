package logs

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"
	corev1 "k8s.io/api/core/v1"
)

const (
	probeAgent = "kube-probe/"
	// beatTolerance is how far the log's time of a probe may be from a whole period after the one before.
	beatTolerance = 100 * time.Millisecond
	// These bound the memory and the work for one container.
	mostShapes, mostRecent, longestRequest = 100, 50, 4096
)

var requestSyntax = sync.OnceValue(func() (s struct{ status, failedCode, noError, trouble, loopback, numbers *regexp.Regexp }) {
	s.status = regexp.MustCompile(`(?i)(?:HTTP/[\d.]+\\?"? |status_?(?:code)?"?[:=] ?"?|GET /\S* |\| )([1-5]\d\d)\b`)
	s.failedCode = regexp.MustCompile(`(?:^|[\s:="|(\[])[45]\d\d(?:$|[^\w.])`)
	s.noError = regexp.MustCompile(`"err(?:or)?": ?(?:""|null)`)
	s.trouble = regexp.MustCompile(`(?i)err(?:or|\b)|fail|fatal|panic|exception|warn|time[d ]*out|refused|unhealthy`)
	s.loopback = regexp.MustCompile(`127\.0\.0\.1\b|::1\b`)
	s.numbers = regexp.MustCompile(`[\s.]*[\pL\d_-]*\d[\pL\d_.-]*(?: ?[nµμm]?s\b)?\s*`)
	return s
})

// probeLines knows which lines of one container's log only say that a probe has succeeded again. Such a line reports no
// trouble, and repeats an earlier one but for its numbers. It has the kubelet's user agent or, in a log without user
// agents, has a probe's path and comes one period of that probe after the line that it repeats.
type probeLines struct {
	probes []httpProbe
	// logsAgent says that the program logs user agents, so that a line without the kubelet's is somebody else's request.
	logsAgent bool
	// recent has the times of the last lines of each shape.
	recent map[string][]time.Time
}

type httpProbe struct {
	path   *regexp.Regexp
	period time.Duration
	// last is the time of the last line that was taken for this probe's, which sends one request in each period.
	last time.Time
}

func newProbeLines(pod *corev1.Pod) *probeLines {
	p := &probeLines{recent: map[string][]time.Time{}}
	// A probe of one container may be answered by another, such as a proxy.
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe, container.StartupProbe} {
			if probe != nil && probe.HTTPGet != nil {
				path, _, _ := strings.Cut(strings.TrimPrefix(probe.HTTPGet.Path, "/"), "?")
				p.probes = append(p.probes, httpProbe{
					path:   regexp.MustCompile(`[\s"'=]/` + regexp.QuoteMeta(strings.ToValidUTF8(path, "")) + `(?:$|[\s"'?,\\])`),
					period: time.Duration(cmp.Or(probe.PeriodSeconds, 10)) * time.Second,
				})
			}
		}
	}
	return p
}

// has must be called for each line, in order.
func (p *probeLines) has(e entry) bool {
	if len(p.probes) == 0 || len(e.text) > longestRequest {
		return false
	}
	byAgent := strings.Contains(e.text, probeAgent)
	if !byAgent && (p.logsAgent || !strings.Contains(e.text, "GET")) {
		return false
	}
	text, syntax := ansi.Strip(e.text), requestSyntax()
	asked := func(probe httpProbe) bool { return probe.path.MatchString(text) }
	// A request through a forwarded port comes from loopback, and the kubelet's does not.
	if !byAgent && (!slices.ContainsFunc(p.probes, asked) || syntax.loopback.MatchString(text)) || reportsTrouble(text) {
		return false
	}
	p.logsAgent = byAgent
	shape := syntax.numbers.ReplaceAllString(text, "#")
	earlier := p.recent[shape]
	if earlier == nil && len(p.recent) == mostShapes {
		clear(p.recent)
	}
	p.recent[shape] = append(earlier[max(0, len(earlier)-mostRecent+1):], e.at)
	if byAgent {
		return earlier != nil
	}
	for i, probe := range p.probes {
		onBeat := func(at time.Time) bool { return (e.at.Sub(at) - probe.period).Abs() <= beatTolerance }
		if e.at.Sub(probe.last) >= probe.period-beatTolerance && asked(probe) && slices.ContainsFunc(earlier, onBeat) {
			p.probes[i].last = e.at
			return true
		}
	}
	return false
}

// reportsTrouble errs towards true: where the status has no known place, any number that could be one counts.
func reportsTrouble(text string) bool {
	syntax := requestSyntax()
	if syntax.trouble.MatchString(syntax.noError.ReplaceAllString(text, "")) {
		return true
	}
	statuses := syntax.status.FindAllStringSubmatch(text, -1)
	if statuses == nil {
		return syntax.failedCode.MatchString(text)
	}
	return slices.ContainsFunc(statuses, func(match []string) bool { return match[1] >= "400" })
}
