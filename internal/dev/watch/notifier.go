// Package watch notices that files have changed. The operating system's events only say when to
// look; what has changed is decided by comparing two Views.
package watch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
)

// pollInterval is the pause between scans when the operating system cannot watch every folder.
const pollInterval = time.Second

// Notifier says when something happens in one of its folders.
type Notifier struct {
	notify  *fsnotify.Watcher // nil if the system's limit on watchers is reached
	dirs    map[string]fs.FileInfo
	events  chan struct{}
	polling atomic.Bool
	warn    func(string)
	onPath  atomic.Pointer[func(string)]

	stop      context.CancelFunc
	listening sync.WaitGroup
}

// NewNotifier returns a Notifier that has no folders yet.
func NewNotifier(warn func(string)) *Notifier {
	ctx, stop := context.WithCancel(context.Background())
	n := &Notifier{dirs: map[string]fs.FileInfo{}, events: make(chan struct{}, 1), warn: warn, stop: stop}
	var err error
	if n.notify, err = fsnotify.NewWatcher(); err != nil {
		n.poll(err)
	}
	n.listening.Go(func() { n.listen(ctx) })
	return n
}

// Close ends the watching.
func (n *Notifier) Close() {
	n.stop()
	n.listening.Wait()
}

func (n *Notifier) listen(ctx context.Context) {
	var events <-chan fsnotify.Event
	var overflows <-chan error
	if n.notify != nil {
		events, overflows = n.notify.Events, n.notify.Errors
		defer func() { _ = n.notify.Close() }()
	}
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			if isScratch(event.Name) {
				continue
			}
			if tell := n.onPath.Load(); tell != nil {
				(*tell)(event.Name)
			}
			n.signal()
		case <-overflows:
			n.signal()
		case <-tick.C:
			if n.polling.Load() {
				n.signal()
			}
		}
	}
}

func (n *Notifier) signal() {
	select {
	case n.events <- struct{}{}:
	default:
	}
}

func (n *Notifier) poll(reason error) {
	if !n.polling.Swap(true) {
		n.warn(fmt.Sprintf("not all folders can be watched (%v), so they are checked every second", reason))
	}
}

// Events returns a channel that receives one value for any number of events since the last receive.
func (n *Notifier) Events() <-chan struct{} { return n.events }

// OnPath sets a function that is given the path of each event. The function must not block, and may miss events.
func (n *Notifier) OnPath(tell func(path string)) { n.onPath.Store(&tell) }

// Watch sets the folders to watch. A missing one is waited for, and subfolders are not included. It signals
// if a folder is new, since a file may have changed there before the watching began.
func (n *Notifier) Watch(dirs []string) {
	if n.notify == nil {
		return
	}
	wanted := map[string]fs.FileInfo{}
	for _, dir := range dirs {
		if dir, info := nearestFolder(dir); info != nil {
			wanted[dir] = info
		}
	}
	active := map[string]bool{}
	for _, dir := range n.notify.WatchList() {
		// A watch stays with a folder that is renamed, and not with its name.
		active[dir] = os.SameFile(n.dirs[dir], wanted[dir])
		if !active[dir] {
			_ = n.notify.Remove(dir) // it may be gone already
		}
	}
	for dir, info := range wanted {
		if active[dir] {
			continue
		}
		if err := n.notify.Add(dir); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			n.poll(err)
		}
		if !os.SameFile(n.dirs[dir], info) {
			n.signal()
		}
	}
	n.dirs = wanted
}

func nearestFolder(dir string) (string, fs.FileInfo) {
	for ; ; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.IsDir() {
			return dir, info
		}
		if dir == filepath.Dir(dir) {
			return "", nil
		}
	}
}

// isScratch reports whether a path is one of the files that Vim, Emacs, Kate and JetBrains' editors write between saves.
func isScratch(path string) bool {
	name := filepath.Base(path)
	swap := strings.HasPrefix(name, ".") && (strings.HasPrefix(filepath.Ext(name), ".sw") || strings.HasSuffix(name, ".kate-swp"))
	emacs := strings.HasPrefix(name, ".#") || strings.HasPrefix(name, "#") && strings.HasSuffix(name, "#")
	return swap || emacs || name == "4913" || name == ".DS_Store" || strings.HasSuffix(name, "~") || strings.Contains(name, "___jb_")
}
