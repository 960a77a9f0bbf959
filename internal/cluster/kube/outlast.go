package kube

import (
	"context"
	"time"
)

// Outlast returns a context that ends some time after its parent. It is for a write that Ctrl-C must not cut short.
func Outlast(parent context.Context, by time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(by, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

// Afterwards is a context for the last writes of a command, which Ctrl-C ends only after a few seconds.
func Afterwards(ctx context.Context) (context.Context, func()) { return Outlast(ctx, 3*time.Second) }
