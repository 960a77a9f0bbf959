package project

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
	"github.com/shipit-k8s/shipit/internal/git"
)

// editLog remembers when a working tree had uncommitted edits. No commit has the files that git
// ignores, and shipit cannot see what a compiler reads. It therefore takes an ignored file to be
// made from every edit that was in the working tree when the file was written.
type editLog struct {
	Version int    `json:"version"`
	Commit  string `json:"commit"`
	// Open has the edits that are uncommitted now, by path.
	Open map[string]openEdit `json:"open"`
	// Discarded has the edits that were undone or overwritten without being committed, oldest first.
	Discarded []editPeriod `json:"discarded"`
}

const (
	editLogVersion = 1
	// maxDiscardedEdits bounds the log's size.
	maxDiscardedEdits = 2000
)

// editPeriod is a time in which a file differed from the commit. Times are Unix nanoseconds.
type editPeriod struct {
	Path  string `json:"path"`
	From  int64  `json:"from"`
	Until int64  `json:"until"`
}

func (p editPeriod) contains(time int64) bool { return p.From <= time && time <= p.Until }

type openEdit struct {
	editPeriod
	fileVersion
}

// fileVersion tells one state of a file from the next. Committing a file does not change it.
type fileVersion struct {
	Written int64 `json:"written"`
	Deleted bool  `json:"deleted,omitempty"`
}

func (v fileVersion) same(other fileVersion) bool { return v == other || v.Deleted && other.Deleted }

// versionOf uses the inode's change time, which unlike the modification time cannot be set back.
// For a deleted file it uses that of the nearest folder.
func versionOf(path string) fileVersion {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil && path != filepath.Dir(path) {
		return fileVersion{Written: versionOf(filepath.Dir(path)).Written, Deleted: true}
	}
	return fileVersion{Written: stat.Ctim.Nano()}
}

// observe updates the log with the files that differ from a commit now.
func (l *editLog) observe(commit string, changed map[string]fileVersion, version func(string) fileVersion, now int64) {
	open := map[string]openEdit{}
	for _, path := range slices.Sorted(maps.Keys(l.Open)) {
		edit := l.Open[path]
		current, uncommitted := changed[path]
		switch {
		case uncommitted && (edit.same(current) || commit == l.Commit):
			open[path] = openEdit{editPeriod{path, edit.From, max(now, current.Written)}, current}
		case uncommitted:
			l.Discarded = append(l.Discarded, edit.editPeriod)
		case !edit.same(version(path)):
			if restored := version(path); commit == l.Commit && !restored.Deleted { // the edit lasted until then
				edit.Until = max(edit.Until, restored.Written-1)
			}
			l.Discarded = append(l.Discarded, edit.editPeriod)
		case edit.From < edit.Written: // the last version was committed, and the earlier ones were not
			l.Discarded = append(l.Discarded, editPeriod{path, edit.From, edit.Written - 1})
		}
	}
	for path, current := range changed {
		if _, continued := open[path]; !continued {
			open[path] = openEdit{editPeriod{path, current.Written, max(now, current.Written)}, current}
		}
	}
	l.Commit, l.Open = commit, open
	l.Discarded = l.Discarded[max(0, len(l.Discarded)-maxDiscardedEdits):]
}

// extend counts the open edits as present until now.
func (l *editLog) extend(now int64) {
	for path, edit := range l.Open {
		edit.Until = max(edit.Until, now)
		l.Open[path] = edit
	}
}

// periods lists the open edits, and then the discarded ones.
func (l *editLog) periods() (periods []editPeriod) {
	for _, path := range slices.Sorted(maps.Keys(l.Open)) {
		periods = append(periods, l.Open[path].editPeriod)
	}
	return append(periods, l.Discarded...)
}

// updateEditLog changes the stored log of a working tree, and returns it.
func (p *Project) updateEditLog(root string, change func(*editLog)) *editLog {
	dir, name := cachedir.At(p.cacheDir).Sub("v1", "edits"), digest.FromString(root).Encoded()+".json"
	log := &editLog{}
	stored, err := os.ReadFile(dir.Path(name))
	if err != nil || json.Unmarshal(stored, log) != nil || log.Version != editLogVersion {
		log = &editLog{Version: editLogVersion}
	}
	hadEdits := len(log.Open) > 0
	change(log)
	if p.cacheDir != "" && (hadEdits || len(log.Open) > 0) {
		data, _ := json.Marshal(log) // strings and numbers cannot fail
		_ = dir.Write(name, data)    // a build reports a cache that cannot be written
	}
	return log
}

// logEdits records a working tree's uncommitted changes.
func (p *Project) logEdits(root string, state git.State) *editLog {
	if state.Commit == "" { // everything is uncommitted, so nothing passes as clean
		return &editLog{}
	}
	changed := map[string]fileVersion{}
	for _, path := range state.Changed {
		if !p.Owns(path) {
			changed[path] = versionOf(path)
		}
	}
	return p.updateEditLog(root, func(log *editLog) {
		log.observe(state.Commit, changed, versionOf, time.Now().UnixNano())
	})
}

// Generate calls run, which runs the prepare hooks. What they write counts as made from the edits
// that were uncommitted at their start, even if those are undone before the hooks end.
func (p *Project) Generate(ctx context.Context, run func() error) error {
	repositories := newRepositories(p)
	roots := []string{p.Repo.Root()}
	for _, image := range p.Config.Images {
		for _, dir := range append(slices.Collect(maps.Values(image.Contexts)), image.Context) {
			roots = append(roots, repositories.rootOf(dir))
		}
	}
	slices.Sort(roots)
	for _, root := range slices.Compact(roots) {
		if _, err := repositories.at(ctx, root); err != nil {
			return err
		}
		defer p.updateEditLog(root, func(log *editLog) { log.extend(time.Now().UnixNano()) })
	}
	return run()
}
