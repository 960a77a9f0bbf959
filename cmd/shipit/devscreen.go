package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/dev/forward"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// devScreen is the status at the bottom of a terminal, and its keys. In a pipe, it prints what changes.
type devScreen struct {
	console  *ui.UI
	colors   ui.Palette
	commands *commandLog
	logs     *pausableLogs
	requests chan dev.Request

	mu                             sync.Mutex
	idle, hasKeys, allLogs, paused bool
	workloads                      []dev.Workload
	addresses                      []forward.Address
	last                           string
	// failures are those that still hold, the oldest first. lastError stays when its failure is over.
	failures  []shownFailure
	lastError string
}

// subject is what has failed: the deploy if it is zero, else an image ahead of a sync, or a container's program.
type subject struct {
	sync           bool
	image          string
	workload       manifest.Key
	pod, container string
}

type shownFailure struct {
	devFailure
	of subject
	at string
}

func newDevScreen(console *ui.UI, colors ui.Palette) *devScreen {
	return &devScreen{
		console: console, colors: colors, requests: make(chan dev.Request, 1),
		commands: &commandLog{UI: console}, logs: &pausableLogs{console: console},
	}
}

func (s *devScreen) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.idle {
		s.console.SetFooter(s.footer()...)
	} else {
		s.console.SetFooter()
	}
}

func (s *devScreen) footer() []ui.FooterPart {
	var healthy, unhealthy, ports, last, titles, gist, keys []string
	for _, w := range s.workloads {
		switch ended := slices.ContainsFunc(s.failures, func(f shownFailure) bool { return f.of.workload == w.Key }); {
		case ended:
			unhealthy = append(unhealthy, ui.Text(w.String())+" "+s.colors.Red("not running"))
		case w.Problem != "":
			unhealthy = append(unhealthy, ui.Text(w.String())+" "+s.colors.Red(s.state(w)))
		default:
			healthy = append(healthy, ui.Text(w.Name)+" "+s.colors.Green(s.state(w)))
		}
	}
	for _, address := range s.addresses {
		ports = append(ports, s.colors.Cyan(address.URL)+" → "+ui.Text(fmt.Sprintf("%s:%d", address.Target.Name, address.Remote)))
	}
	if s.last != "" {
		last = []string{s.last}
	}
	for i, f := range s.failures {
		// Replicas end alike.
		if !slices.ContainsFunc(s.failures[i+1:], func(later shownFailure) bool { return later.title == f.title }) {
			titles, gist = append(titles, f.at+s.colors.Red(ui.Text(f.title))), f.gist
		}
	}
	if s.hasKeys {
		keys = s.keys()
	}
	newest := max(0, len(titles)-1)
	return []ui.FooterPart{
		{Items: healthy, Layout: ui.Across}, {Items: unhealthy}, {Items: ports, Layout: ui.Across}, {Items: last},
		{Items: titles[:newest]}, {Items: titles[newest:]}, {Items: gist, Layout: ui.Wrapped, Rows: gistLines + 1},
		{Items: keys, Layout: ui.Across, Rows: 2},
	}
}

func (s *devScreen) keys() []string {
	key := func(name, does string) string { return s.colors.Bold(name) + " " + s.colors.Dim(does) }
	keys := []string{key("d", "deploy"), key("r", "restart"), key("p", "pause logs")}
	if s.paused {
		keys[2] = s.colors.Bold("p") + " " + s.colors.Yellow("resume logs (paused)")
	}
	if s.lastError != "" {
		keys = append(keys, key("e", "last error"))
	}
	return append(keys, key("Ctrl-C", "stop"))
}

func (s *devScreen) pressed(key byte) {
	s.update(func() {
		switch key {
		case 'd':
			s.request(dev.Redeploy, "asked for a deploy")
		case 'r':
			s.request(dev.Restart, "asked for a restart")
		case 'p':
			if s.paused = !s.paused; s.paused {
				s.logs.pause()
			} else {
				s.logs.resume()
			}
		case 'e':
			s.console.Note("\n" + cmp.Or(s.lastError, "there has been no error"))
		case '\n': // as in any log, to set the next lines apart
			s.console.Note("")
		}
	})
}

// request drops a key while an earlier one waits for its turn.
func (s *devScreen) request(request dev.Request, text string) {
	select {
	case s.requests <- request:
		s.mend(subject{sync: true})
		s.last = s.now() + text
	default:
	}
}

func (s *devScreen) state(w dev.Workload) string {
	return strings.TrimSuffix(fmt.Sprintf("%d/%d ready: %s", w.Ready, w.Wanted, ui.Text(s.console.Safe(w.Problem))), ": ")
}

func (s *devScreen) now() string { return s.colors.Dim(time.Now().Format(time.TimeOnly)) + " " }

func (s *devScreen) fail(of subject, failure devFailure) {
	s.mend(of)
	s.failures = append(s.failures, shownFailure{failure, of, s.now()})
	s.last, s.lastError = "", time.Now().Format(time.TimeOnly)+" "+failure.whole
}

func (s *devScreen) mend(of subject) {
	s.failures = slices.DeleteFunc(s.failures, func(f shownFailure) bool { return f.of == of })
}

func (s *devScreen) deploying() { s.update(func() { s.idle, s.last, s.failures = false, "", nil }) }

func (s *devScreen) deployed(result *deploy.Result, err error) {
	s.update(func() {
		switch {
		case err == nil:
			s.last = s.now() + fmt.Sprintf("deployed release %d (%s)", result.Release, ui.Duration(result.Took()))
		case !errors.Is(err, dev.ErrSuperseded):
			s.fail(subject{}, s.commands.failure("the deploy failed", err))
		}
	})
}

func (s *devScreen) preparing(image string) {
	s.update(func() { s.mend(subject{sync: true, image: image}) })
}

func (s *devScreen) building(image string) {
	s.update(func() {
		s.mend(subject{sync: true, image: image})
		s.last = s.now() + "building " + ui.Text(image)
	})
}

func (s *devScreen) syncFailed(err error) {
	of, what := subject{sync: true}, "failed"
	if image, ok := errors.AsType[*ship.ImageError](err); ok {
		of.image, what = image.Name, "not synced"
	}
	s.console.Warn(errorText(err))
	s.update(func() { s.fail(of, s.commands.failure(what, err)) })
}

func (s *devScreen) synced(report filesync.Report) {
	containers := ui.Plural(report.Containers, "container")
	text := "synced " + someOf(report.Paths) + " to " + containers
	if report.Restarted && len(report.Paths) == 0 {
		text = "restarted " + containers
	} else if report.Restarted {
		text += ", and restarted"
	}
	text += fmt.Sprintf(" (%d ms)", report.Took.Milliseconds())
	s.console.Note(text)
	s.update(func() {
		s.mend(subject{sync: true})
		s.last = s.now() + ui.Text(text)
	})
}

func (s *devScreen) exited(exit dev.Exit) {
	of := subject{workload: exit.Workload, pod: exit.Pod, container: exit.Container}
	s.update(func() {
		if exit.Status == "" {
			s.mend(of)
			return
		}
		failure := exitFailure(s.console, exit)
		s.fail(of, failure)
		if s.allLogs && !s.paused { // its lines have just been shown
			failure.whole, _, _ = strings.Cut(failure.whole, "\n")
		}
		s.console.Warn(failure.whole)
	})
}

func (s *devScreen) forwarding(addresses []forward.Address) {
	s.update(func() {
		for _, address := range addresses {
			if !slices.Contains(s.addresses, address) {
				s.console.Note(addressLine(ui.Colors(io.Discard), address))
			}
		}
		s.addresses = addresses
	})
}

func (s *devScreen) health(workloads []dev.Workload) {
	s.update(func() {
		for _, w := range workloads {
			i := slices.IndexFunc(s.workloads, func(earlier dev.Workload) bool { return earlier.Key == w.Key })
			if i >= 0 && (w.Problem == "") != (s.workloads[i].Problem == "") {
				s.console.Note(w.String() + ": " + s.state(w))
			}
		}
		s.workloads = workloads
	})
}
