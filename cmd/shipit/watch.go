package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// watch is `up --watch`.
func (c *cli) watch(ctx context.Context, opts deploy.UpOptions) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return dev.Watch(ctx, c.opts, opts, c.watchEvents(stop))
}

func (c *cli) watchEvents(stop func()) dev.Events {
	colors := ui.Colors(c.stderr)
	begin := func(cause string, notSynced error) {
		c.ifInterrupted = untouched
		c.console().Close()
		c.say(colors.Bold(time.Now().Format(time.TimeOnly)) + " " + ui.Text(cause))
		if notSynced != nil {
			c.say("not synced: " + ui.Text(c.console().Masked(notSynced.Error())))
		}
		c.say("")
	}
	return dev.Events{
		Changed:   func(names []string, notSynced error) { begin(changeSummary(names), notSynced) },
		Requested: func() { begin("deploying again", nil) },
		Deployed: func(result *deploy.Result, err error) {
			if c.promptInterrupted.Load() {
				stop()
				return
			}
			c.reportRound(result, err, true)
		},
		Waiting: func() {
			c.ifInterrupted = ""
			c.say(colors.Dim("watching for changes; Ctrl-C stops") + "\n")
		},
	}
}

// reportRound is told whether a save will start another deploy.
func (c *cli) reportRound(result *deploy.Result, failure error, watching bool) {
	c.console().Close()
	var err error
	if c.output != "json" {
		err = c.printDeploy(result, failure, false)
	} else if err = failure; result != nil {
		err = errors.Join(failure, c.printJSONLine(result))
	}
	stopped, recorded := errors.AsType[*deploy.Stopped](err)
	switch {
	case errors.Is(err, dev.ErrSuperseded):
		c.say(dev.ErrSuperseded.Error())
	case watching && recorded && stopped.Undone == "" && stopped.Applied: // the usual advice, to run `up` again, would be wrong here
		c.reportError(stopped.Err)
		c.say(fmt.Sprintf("\nrelease %d failed, and stays applied until the next save", stopped.Release))
	case err != nil:
		c.reportError(err)
	}
	if err != nil || c.output != "json" {
		c.say("")
	}
}

func changeSummary(names []string) string {
	if len(names) == 0 {
		return "the manifests changed"
	}
	return "changed: " + someOf(names)
}

func someOf(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
