package project

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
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
	editLogFile    = "shipit-edits.json"
	editLogVersion = 1
	// maxDiscardedEdits bounds the log's size.
	maxDiscardedEdits = 2000
)

// editPeriod is a time in which a file differed from the commit. Times are Unix nanoseconds.
type editPeriod struct {
	Path  string `json:"path"`
	From  int64  `json:"from"`
	Until int64  `json:"until"`
	// Draft says that the file was edited further and then committed, so the edit was not undone.
	Draft bool `json:"draft,omitempty"`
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

// observation is a working tree at one moment.
type observation struct {
	commit string
	time   int64
	// changed has the files that differ from the commit.
	changed map[string]fileVersion
	// committed lists the files and submodules that commits have changed since the last observation.
	committed []string
	version   func(path string) fileVersion
}

// observe adds an observation to the log.
func (l *editLog) observe(now observation) {
	from := map[string]int64{} // when each edit that goes on began
	for _, path := range slices.Sorted(maps.Keys(l.Open)) {
		edit := l.Open[path]
		current, uncommitted := now.changed[path]
		if !uncommitted {
			current = now.version(path)
		}
		switch {
		case uncommitted && (edit.same(current) || now.commit == l.Commit):
			from[path] = edit.From
			continue
		case edit.same(current) && edit.From == edit.Written: // the only version was committed
			continue
		case edit.same(current): // the last version was committed
			edit.Until, edit.Draft = edit.Written-1, true
		case now.commit != l.Commit:
			edit.Draft = slices.ContainsFunc(now.committed, func(dir string) bool { return realpath.Within(dir, path) })
		case !current.Deleted: // the edit lasted until the file was restored
			edit.Until = max(edit.Until, current.Written-1)
		}
		l.Discarded = append(l.Discarded, edit.editPeriod)
	}
	l.Commit, l.Open = now.commit, map[string]openEdit{}
	for path, current := range now.changed {
		period := editPeriod{Path: path, From: cmp.Or(from[path], current.Written), Until: max(now.time, current.Written)}
		l.Open[path] = openEdit{period, current}
	}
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

// updateEditLog changes the log that is stored with a working tree, and returns it.
func updateEditLog(repo *git.Repo, change func(*editLog)) *editLog {
	log := &editLog{}
	stored, err := repo.ReadPrivateFile(editLogFile)
	if err != nil || json.Unmarshal(stored, log) != nil || log.Version != editLogVersion {
		log = &editLog{Version: editLogVersion}
	}
	hadEdits := len(log.Open) > 0
	change(log)
	if hadEdits || len(log.Open) > 0 {
		data, _ := json.Marshal(log)                 // strings and numbers cannot fail
		_ = repo.WritePrivateFile(editLogFile, data) // in a read-only repository, only the open edits are known
	}
	return log
}

// logEdits records a working tree's uncommitted changes, once, and returns its log.
func (p *Project) logEdits(ctx context.Context, r *repository) *editLog {
	if r.state.Commit == "" { // everything is uncommitted, so nothing passes as clean
		return &editLog{}
	}
	if r.edits != nil {
		return r.edits
	}
	now := observation{commit: r.state.Commit, changed: map[string]fileVersion{}, version: versionOf}
	for _, path := range r.state.Changed {
		if !p.Owns(path) {
			now.changed[path] = versionOf(path)
		}
	}
	now.time = time.Now().UnixNano()
	r.edits = updateEditLog(r.repo, func(log *editLog) {
		if len(log.Open) > 0 && log.Commit != now.commit {
			now.committed, _ = r.repo.ChangedBetween(ctx, log.Commit, now.commit) // the earlier commit may be gone
		}
		log.observe(now)
	})
	return r.edits
}

// Generate calls run, which runs the prepare hooks. What they write counts as made from the edits
// that were uncommitted at their start, even if those are undone before the hooks end.
func (p *Project) Generate(ctx context.Context, run func() error) error {
	repositories := newRepositories(p)
	roots := []string{p.Repo.Root()}
	for _, image := range p.Config.Images {
		for _, dir := range append(slices.Collect(maps.Values(image.Contexts)), image.Context) {
			roots = append(roots, repositories.rootOf(realpath.Resolve(dir)))
		}
	}
	slices.Sort(roots)
	for _, root := range slices.Compact(roots) {
		found, err := repositories.at(ctx, root)
		if err != nil {
			return err
		}
		p.logEdits(ctx, found)
		defer updateEditLog(found.repo, func(log *editLog) { log.extend(time.Now().UnixNano()) })
	}
	return run()
}
