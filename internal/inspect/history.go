// Package inspect has the commands that only read: status, history, show, logs, render and doctor.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Release is a record as commands show it. It leaves out the hashes, since some are hashes of secret values.
type Release struct {
	Number     int              `json:"number"`
	Time       time.Time        `json:"time"`
	Seconds    float64          `json:"seconds"`
	Author     string           `json:"author"`
	Host       string           `json:"host"`
	Commit     string           `json:"commit"`
	Branch     string           `json:"branch"`
	Dirty      bool             `json:"dirty"`
	Cause      string           `json:"cause"`
	RollbackOf int              `json:"rollbackOf,omitempty"`
	Status     release.Status   `json:"status"`
	Error      string           `json:"error,omitempty"`
	Current    bool             `json:"current"`
	Kept       bool             `json:"kept"` // it can be rolled back to
	Snapshot   string           `json:"snapshot,omitempty"`
	Images     []target.Image   `json:"images"`
	Changes    []release.Change `json:"changes"`

	// Promoted says where the images came from. Commit is then that of the manifests.
	Promoted *release.Promotion `json:"promoted,omitempty"`
	// Only is the argument of --only. The other objects and images come from release Base.
	Only         []string `json:"only,omitempty"`
	Base         int      `json:"base,omitempty"`
	HooksSkipped bool     `json:"hooksSkipped,omitempty"`
	// Backups were taken ahead of the release, or while it was the newest.
	Backups []release.Backup `json:"backups,omitempty"`
	// HasBackups says that its deploy.yaml had `backups`.
	HasBackups bool `json:"-"`

	// Automatic marks the rollback of --atomic, and UndoneBy is its number in the release that failed.
	Automatic bool   `json:"automatic,omitempty"`
	UndoneBy  int    `json:"undoneBy,omitempty"`
	CIRun     string `json:"ciRun,omitempty"`
	// Hooks is nil if the record does not say which ran.
	Hooks      []release.HookRun   `json:"hooks,omitzero"`
	SecretKeys []release.SecretKey `json:"secretKeys,omitempty"`
	Events     []string            `json:"events,omitempty"`
	Log        *release.Log        `json:"log,omitempty"`
}

// Short abbreviates the commit as tags do.
func (r Release) Short() string { return release.Origin{Commit: r.Commit}.Short() }

// History lists the releases, oldest first.
func History(ctx context.Context, s *target.Session) ([]Release, error) {
	releases, _, err := readHistory(ctx, s)
	return releases, err
}

// readHistory returns each record both as it is shown and as it is stored.
func readHistory(ctx context.Context, s *target.Session) (releases []Release, stored release.Overview, err error) {
	// The lock is read before and after the records, since a deploy may begin or end in between.
	before, _, _ := lock.Peek(ctx, s.Cluster.Leases, s.Owner)
	if stored, err = s.Records.Overview(ctx); err != nil {
		return nil, stored, err
	}
	releases = []Release{}
	for _, r := range stored.History {
		shown := Release{
			Number: r.Number, Time: r.Started, Author: r.Author, Host: r.Host, Commit: r.Commit, Branch: r.Branch, Dirty: r.Dirty,
			Cause: r.Cause, RollbackOf: r.RollbackOf, Status: r.Status, Error: r.Error, Snapshot: r.Snapshot,
			Current: r == stored.History.Current(), Kept: r.Parts > 0 && r.Applied,
			Promoted: r.Promoted, Only: r.Only, Base: r.Base, HooksSkipped: r.HooksSkipped,
			Backups: r.Backups, HasBackups: len(r.Sources) > 0,
			Images: target.ImagesOf(r.Images), Changes: append([]release.Change{}, r.Changes...),
			Automatic: stored.History.Automatic(r), CIRun: r.CIRun, Hooks: r.HooksRun, SecretKeys: r.SecretKeys,
			Events: r.Events, Log: r.Log,
		}
		if undo := stored.History.UndoOf(r); undo != nil && undo.Status == release.Healthy {
			shown.UndoneBy = undo.Number
		}
		if !r.Finished.IsZero() {
			shown.Seconds = target.Seconds(r.Finished.Sub(r.Started))
		}
		// A deploy that was killed could not record that it was interrupted.
		if r.Status == release.Deploying && before.ID != r.Holder {
			if now, _, err := lock.Peek(ctx, s.Cluster.Leases, s.Owner); err == nil && now.ID != r.Holder {
				shown.Status = release.Interrupted
			}
		}
		releases = append(releases, shown)
	}
	return releases, stored, nil
}

// lastFailure is the last deploy if it failed or was interrupted, even if --atomic has undone it, or nil.
func lastFailure(releases []Release, history release.History) *Release {
	i := slices.Index(history, history.Unresolved())
	if i < 0 || releases[i].Status == release.Deploying {
		return nil
	}
	return &releases[i]
}

// Patch is the uncommitted changes that a release was made from; empty for a clean one.
func Patch(ctx context.Context, s *target.Session, r Release) ([]byte, error) {
	if !r.Dirty {
		return nil, nil
	}
	if r.Snapshot == "" {
		return nil, fmt.Errorf("release %d has no snapshot: its uncommitted files were outside the git repository, or ignored by git", r.Number)
	}
	patch, err := s.App.Project.Repo.Patch(ctx, r.Snapshot)
	switch {
	case errors.Is(err, git.ErrNoSnapshot) && !r.Kept:
		return nil, fmt.Errorf("release %d is no longer kept, and its snapshot is not in this repository", r.Number)
	case errors.Is(err, git.ErrNoSnapshot):
		return nil, fmt.Errorf("the snapshot of release %d is not in this repository\n  it stays where it was deployed from: ask on %s", r.Number, r.Host)
	}
	return patch, err
}
