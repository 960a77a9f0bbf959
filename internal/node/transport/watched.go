package transport

import (
	"context"
	"fmt"
	"time"
)

// signaller runs a program, and writes an empty line to standard error every two seconds until that ends.
// The sleep has no standard error, or the session would stay open for it.
const signaller = `while sleep 2 2>/dev/null; do echo >&2; done </dev/null >/dev/null & "$@"; s=$?; kill $! 2>/dev/null; exit $s`

// Watched ends a program when nothing more arrives from its node. ssh's own timeout is not enough on a connection
// whose login could wait for approval: there it is several minutes, and cannot be lowered after the login.
type Watched struct {
	SSH
	Silence time.Duration
}

// Start starts the program as SSH.Start does, and watches it.
func (w Watched) Start(ctx context.Context, argv []string) (*Process, error) {
	p, err := w.SSH.Start(ctx, append([]string{"sh", "-c", signaller, "sh"}, argv...))
	if err == nil {
		go w.watch(context.WithoutCancel(ctx), p)
	}
	return p, err
}

// watch counts ticks, so that a laptop's sleep is not taken for silence. It counts them only
// during a read, since output that nobody reads holds up standard error too.
func (w Watched) watch(ctx context.Context, p *Process) {
	ticks := time.Tick(time.Second)
	for silence := time.Duration(0); silence < w.Silence; {
		select {
		case <-p.done:
			return
		case <-ticks:
		}
		silence += time.Second
		if p.stderr.heard.Swap(false) || p.heard.Swap(false) || !p.reading.Load() {
			silence = 0
		}
	}
	w.Disconnect(ctx) // the next program must not use it
	p.abandon(fmt.Errorf("no answer for %s", w.Silence))
}
