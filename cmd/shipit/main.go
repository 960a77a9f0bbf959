// Command shipit builds an app's images, imports them into a cluster's nodes, and applies its manifests.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// Exit statuses. Scripts depend on them.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitChanges     = 3
	exitInterrupted = 130
)

// exitStatus is the error of a command that has already printed its message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	build.ServeEmbedded()
	ui.Silence()
	c := &cli{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	ctx := interruptible(&c.childHasTerminal)
	os.Exit(c.conclude(ctx, c.root().ExecuteContext(ctx)))
}

// interruptible ends the context at the first signal, and the process at the second.
func interruptible(childHasTerminal *atomic.Bool) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for received := range signals {
			switch {
			case received == os.Interrupt && childHasTerminal.Load(): // the child handles Ctrl-C itself, as psql does
			case ctx.Err() != nil:
				ui.RestoreTerminal()
				os.Exit(exitInterrupted)
			default:
				cancel()
			}
		}
	}()
	return ctx
}

// conclude reports how a command ended, and gives its exit status.
func (c *cli) conclude(ctx context.Context, err error) int {
	c.console().Close()
	var status exitStatus
	var usage target.UsageError
	var invalid *config.Error
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	case ctx.Err() != nil || (errors.Is(err, context.Canceled) && c.promptInterrupted.Load()):
		c.reportInterruption(err)
		return exitInterrupted
	}
	c.reportError(err)
	if !c.started || errors.As(err, &usage) || errors.As(err, &invalid) {
		return exitUsage
	}
	return exitFailed
}

func (c *cli) reportError(err error) {
	c.say(ui.Colors(c.stderr).Red("error:") + " " + c.console().Safe(errorText(err)))
	if stopped, ok := errors.AsType[*deploy.Stopped](err); ok {
		c.say("\n" + stopped.State(false))
	}
}

// errorText gives an API server that cannot be reached as the whole cause: it does not matter which request failed
// first, unless a release was under way.
func errorText(err error) string {
	_, recorded := errors.AsType[*deploy.Stopped](err)
	if unreachable, ok := errors.AsType[*kube.UnreachableError](err); ok && !recorded {
		err = unreachable
	}
	return shortenPaths(err.Error())
}

func (c *cli) reportInterruption(err error) {
	var stopped *deploy.Stopped
	switch {
	case errors.As(err, &stopped):
		c.say(stopped.State(true))
	case c.ifInterrupted != "":
		c.say("interrupted: " + c.ifInterrupted)
	}
}
