package hook

import (
	"context"

	"github.com/shipit-k8s/shipit/internal/config"
)

// Stream runs a script as a hook is run, with no timeout, and passes on each line that it prints.
func (s Shell) Stream(ctx context.Context, script string, output func(line string)) error {
	return s.stream(ctx, config.Hook{Run: script}, output)
}
