package git

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// settingsFiles are the files of a working tree that git opens by itself. It waits for ever if one is a named pipe.
var settingsFiles = []string{".gitignore", ".gitattributes", ".gitmodules", ".mailmap"}

// pipeCheckInterval is longer than most git commands take, so that they do not pay for a search of the tree.
const pipeCheckInterval = time.Second

// pipeError names the pipe that git waits for.
type pipeError struct{ path string }

func (e pipeError) Error() string {
	return "git cannot read " + e.path + ": this is a named pipe\n  delete it, or make it a regular file"
}

// untilStuck returns a context that ends, with a pipeError as its cause, once git waits for a named pipe in the
// working tree that holds dir.
func untilStuck(ctx context.Context, dir string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		pipes := sync.OnceValue(func() []string { return settingsPipes(ctx, cmp.Or(enclosingTree(dir), dir)) })
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pipeCheckInterval):
			}
			for _, path := range pipes() {
				// This succeeds only if the pipe has a reader, so one in a folder that git ignores does no harm.
				if pipe, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
					cancel(pipeError{path})
					_ = pipe.Close() // nothing was written
				}
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}

// settingsPipes lists only pipes that are meant for git, since opening another program's would end its input.
func settingsPipes(ctx context.Context, dir string) (pipes []string) {
	// Git reports an unreadable folder itself.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeNamedPipe &&
			(slices.Contains(settingsFiles, entry.Name()) || strings.Contains(path, "/.git/")) {
			pipes = append(pipes, path)
		}
		return ctx.Err()
	})
	return pipes
}
