package project

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

const (
	prepareLogFile    = "shipit-prepare.json"
	prepareLogVersion = 1
	maxPrepareRuns    = 1000
	// fileClockLag is how far the clock that stamps files can be behind: one tick of the kernel.
	fileClockLag = 10 * time.Millisecond
)

// prepareLog has the runs of the prepare hooks, oldest first. No commit has the files that git ignores, so such a file
// is known to come from committed files only if one of these runs wrote it. Earlier runs count because a hook such as
// make leaves an up-to-date file alone. Losing the log can only make an image dirty.
type prepareLog struct {
	Version int          `json:"version"`
	Runs    []prepareRun `json:"runs"`
}

// prepareRun is one run of the prepare hooks. Times are Unix nanoseconds.
type prepareRun struct {
	From  int64 `json:"from"`
	Until int64 `json:"until"`
	// Edits has the uncommitted files that the hooks could read, each with the time at which it was written.
	Edits map[string]int64 `json:"edits,omitempty"`
}

// writtenAt is the inode's change time, which unlike the modification time cannot be set back. It is 0 for no file.
func writtenAt(path string) int64 {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return 0
	}
	return stat.Ctim.Nano()
}

// Generate calls run, which runs the prepare hooks, and logs when they ran and what was uncommitted meanwhile.
func (p *Project) Generate(ctx context.Context, run func() error) error {
	logged := prepareRun{Edits: map[string]int64{}}
	if err := p.addEdits(ctx, logged.Edits); err != nil {
		return err
	}
	logged.From = time.Now().Add(-fileClockLag).UnixNano()
	failure := run() // an incremental hook will not write again what it wrote before it failed
	logged.Until = time.Now().UnixNano()
	if err := p.addEdits(context.WithoutCancel(ctx), logged.Edits); err != nil {
		return errors.Join(failure, err)
	}
	p.storePrepareRuns(append(p.prepareRuns(), logged))
	return failure
}

// addEdits adds the uncommitted files of the repositories that hold deploy.yaml and the images' contexts.
func (p *Project) addEdits(ctx context.Context, edits map[string]int64) error {
	repositories := newRepositories(p)
	roots := []string{p.Repo.Root()}
	for _, image := range p.Config.Images {
		for _, dir := range append(slices.Collect(maps.Values(image.Contexts)), image.Context) {
			roots = append(roots, repositories.rootOf(realpath.Resolve(dir)))
		}
	}
	for _, root := range roots {
		found, err := repositories.at(ctx, root)
		if err != nil {
			return err
		}
		for _, path := range found.state.Changed {
			if _, known := edits[path]; !known && !p.Owns(path) {
				edits[path] = writtenAt(path)
			}
		}
	}
	return nil
}

func (p *Project) prepareRuns() []prepareRun {
	var log prepareLog
	stored, err := p.Repo.ReadPrivateFile(prepareLogFile)
	if err != nil || json.Unmarshal(stored, &log) != nil || log.Version != prepareLogVersion {
		return p.unstoredRuns
	}
	return append(log.Runs, p.unstoredRuns...)
}

func (p *Project) storePrepareRuns(runs []prepareRun) {
	runs = runs[max(0, len(runs)-maxPrepareRuns):]
	data, _ := json.Marshal(prepareLog{prepareLogVersion, runs}) // strings and numbers cannot fail
	p.unstoredRuns = nil
	if p.Repo.WritePrivateFile(prepareLogFile, data) != nil {
		p.unstoredRuns = runs
	}
}

// settlePrepareRuns drops the edits that have been committed as the hooks saw them, and the runs that saw an edit
// which has since been undone or changed. It returns the remaining runs.
func (c *Comparer) settlePrepareRuns(ctx context.Context) (runs []prepareRun, _ error) {
	p := c.tree.Project
	if len(p.Config.Hooks.Prepare) == 0 { // nothing brings the output of earlier runs up to date
		return nil, nil
	}
	writtenByShipit := c.tree.WithoutTags() // Generate runs before the manifests are read, and cannot tell these
	changed := false
	for _, run := range p.prepareRuns() {
		open, lost := map[string]int64{}, false
		for path, written := range run.Edits {
			holder, err := c.repositories.holding(ctx, filepath.Dir(path))
			switch {
			case err != nil:
				return nil, err
			case writtenByShipit[path] != nil:
			case writtenAt(path) != written:
				lost = true
			case holder.changed(path):
				open[path] = written
			}
		}
		changed = changed || len(open) < len(run.Edits)
		if !lost {
			runs = append(runs, prepareRun{run.From, run.Until, open})
		}
	}
	if changed {
		p.storePrepareRuns(runs)
	}
	return runs, nil
}

// traceIgnored finds the run of the prepare hooks that wrote each ignored input.
func (c *Comparer) traceIgnored(result *Provenance, ignored []string) {
	if len(c.prepared) == 0 {
		result.Ignored = ignored
		return
	}
	writers := map[int]bool{}
	for _, file := range ignored {
		written := writtenAt(file)
		i := slices.IndexFunc(c.prepared, func(run prepareRun) bool { return run.From <= written && written <= run.Until })
		if i < 0 {
			result.Ignored = append(result.Ignored, file)
		} else if !writers[i] {
			writers[i] = true
			result.Uncommitted = slices.AppendSeq(result.Uncommitted, maps.Keys(c.prepared[i].Edits))
		}
	}
}

// ExplainIgnored says why ignored inputs make an image dirty, and how to get a clean tag.
func (p *Project) ExplainIgnored(ignored []string) (reason, advice string) {
	// The shallowest files come first, so that node_modules does not hide a .env.
	ignored = slices.SortedStableFunc(slices.Values(ignored), func(a, b string) int {
		return strings.Count(a, "/") - strings.Count(b, "/")
	})
	reason = "an image is dirty, since it reads files that git ignores: " + p.List(ignored)
	advice = p.HowToLeaveOut("them") + "; if the image needs them, "
	if !p.Config.HasPrepare() {
		return reason, advice + "make them in the Dockerfile or a prepare hook, or commit them"
	}
	return reason, advice + "a prepare hook must write them from committed files: remove old output once"
}

// HowToLeaveOut is the advice for keeping some files out of the images' inputs.
func (p *Project) HowToLeaveOut(files string) string {
	for _, image := range p.Config.Images {
		if len(image.Inputs.Include)+len(image.Prepare.Inputs.Include) > 0 {
			return "list " + files + ` in .dockerignore, or for a command under its inputs as "!PATH"`
		}
	}
	return "list " + files + " in .dockerignore"
}

// WrittenSince reports whether a file was written, or may have been, after a moment.
func WrittenSince(path string, moment time.Time) bool {
	return writtenAt(path) >= moment.Add(-fileClockLag).UnixNano()
}
