package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/dev/forward"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) dev() *cobra.Command {
	var opts deploy.UpOptions
	cmd := &cobra.Command{
		Use:   "dev [ENV]",
		Short: "Deploy or sync at each save, with logs and forwarded ports",
		Long: "Deploys, forwards the app's ports, and shows its logs. A save is copied into the\n" +
			"running containers if its image has `sync`, and is deployed otherwise. After a\n" +
			"sync, Ctrl-C ends with a deploy of the working tree; a second one skips that.",
		Example: "  shipit dev\n  shipit dev laptop --only web",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = c.action(func(ctx context.Context, _ []string) error {
		opts.Message, c.ifInterrupted = message(opts.Message), untouched
		return c.develop(ctx, opts)
	})
	messageFlag(cmd, &opts.Message)
	timeoutFlag(cmd, &opts.Timeout)
	rebuildFlag(cmd, &opts.Rebuild)
	c.onlyFlag(cmd, &opts.Only)
	return cmd
}

func (c *cli) develop(ctx context.Context, opts deploy.UpOptions) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	screen := &devScreen{console: c.console(), colors: ui.Colors(c.stderr)}
	watching, finishing := c.watchEvents(stop), false
	result, err := dev.Develop(ctx, c.opts, opts, dev.Controls{}, dev.DevEvents{
		Events: dev.Events{
			Changed: func(names []string, notSynced error) {
				screen.update(func() { screen.idle = false })
				watching.Changed(names, notSynced)
			},
			Deployed: func(result *deploy.Result, err error) {
				watching.Deployed(result, err)
				screen.deployed(result, err)
			},
			Waiting: func() {
				c.console().Close()
				watching.Waiting()
				screen.update(func() { screen.idle = true })
			},
		},
		Forwarding: screen.forwarding, Synced: screen.synced, Health: screen.health,
		SyncFailed: func(err error) { c.console().Warn(errorText(err)) },
		Building:   func(image string) { screen.setLast("building " + ui.Text(image)) },
		Exited: func(exit dev.Exit) {
			if exit.Status != "" {
				c.console().Warn(exit.Pod + " ended: " + exit.Status)
			}
		},
		Finishing: func() {
			finishing = true
			c.console().Close()
			c.say("deploying the working tree, so that the images have the synced files; Ctrl-C skips this\n")
		},
	})
	if !finishing {
		return err
	}
	c.reportRound(result, err)
	if err != nil {
		c.say(fmt.Sprintf("pods with synced files may still run: `%s` shows them, and the next deploy replaces them", c.opts.Command("status")))
		return exitStatus(exitFailed)
	}
	return exitStatus(exitInterrupted)
}

// devScreen is the status at the bottom of a terminal. In a pipe, it prints what changes.
type devScreen struct {
	console *ui.UI
	colors  ui.Palette

	mu        sync.Mutex
	idle      bool
	workloads []dev.Workload
	addresses []forward.Address
	last      string
}

func (s *devScreen) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if !s.idle {
		s.console.SetFooter(nil)
		return
	}
	var lines []string
	for _, w := range s.workloads {
		state := s.colors.Green(s.state(w))
		if w.Problem != "" {
			state = s.colors.Red(s.state(w))
		}
		lines = append(lines, ui.Text(w.String())+"  "+state)
	}
	for _, address := range s.addresses {
		lines = append(lines, addressLine(s.colors, address))
	}
	s.console.SetFooter(append(lines, s.last))
}

func (s *devScreen) state(w dev.Workload) string {
	return strings.TrimSuffix(fmt.Sprintf("%d/%d ready: %s", w.Ready, w.Wanted, ui.Text(s.console.Masked(w.Problem))), ": ")
}

func (s *devScreen) setLast(text string) {
	s.update(func() { s.last = s.colors.Dim(time.Now().Format(time.TimeOnly)) + " " + text })
}

func (s *devScreen) deployed(result *deploy.Result, err error) {
	if err != nil {
		reason, _, _ := strings.Cut(s.console.Masked(errorText(err)), "\n")
		s.setLast(s.colors.Red("the deploy failed: " + ui.Text(reason)))
		return
	}
	s.setLast(fmt.Sprintf("deployed release %d (%s)", result.Release, ui.Duration(result.Took())))
}

func (s *devScreen) synced(report filesync.Report) {
	text := fmt.Sprintf("synced %s to %s (%d ms)", someOf(report.Paths), ui.Plural(report.Containers, "container"), report.Took.Milliseconds())
	s.console.Note(text)
	s.setLast(ui.Text(text))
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
