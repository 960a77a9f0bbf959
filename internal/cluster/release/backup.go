package release

import (
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
)

// Data is what a record says of the app's data.
type Data struct {
	// Sources and BackupDir are deploy.yaml's `backups` and `backupDir`, for a command that runs with no deploy.yaml.
	Sources   []Source `json:"backupSources,omitempty"`
	BackupDir string   `json:"backupDir,omitempty"`
	// Backups were taken ahead of this release, or while it was the newest.
	Backups []Backup `json:"backups,omitempty"`
	// Missed names the backups that were due ahead of this release, and could not be taken.
	Missed []string `json:"backupsMissed,omitempty"`
	// Restoring is a restore that has not finished. Only that of the newest record counts.
	Restoring *Restore `json:"restoring,omitempty"`
	// HooksDue says that data from before this release's hooks has been restored.
	HooksDue bool `json:"hooksDue,omitempty"`
}

// Source is one entry of deploy.yaml's `backups`.
type Source struct {
	Name      string `json:"name"`
	In        string `json:"in"`
	Container string `json:"container,omitempty"`
	Dump      string `json:"dump"`
	Restore   string `json:"restore"`
}

// Reason says why a backup was taken.
type Reason string

// The reasons.
const (
	BeforeRelease Reason = "release"
	BeforeRestore Reason = "restore"
	BeforeDown    Reason = "down"
	ByHand        Reason = "manual"
)

// Backup is one whole dump.
type Backup struct {
	Source
	Reason Reason `json:"reason"`
	// Release is the one that it was taken ahead of, or 0. After is the newest release before it.
	Release int `json:"release,omitempty"`
	After   int `json:"after"`
	// HalfRestored says that it was taken after a restore had been interrupted.
	HalfRestored bool `json:"halfRestored,omitempty"`

	Time     time.Time     `json:"time"`
	Host     string        `json:"host"`
	Path     string        `json:"path"`
	Size     int64         `json:"size"`
	Checksum digest.Digest `json:"checksum"`
}

// Same reports whether two descriptions are of one backup, whose file may have been moved.
func (b Backup) Same(other Backup) bool {
	return b.Name == other.Name && b.Time.Equal(other.Time) && b.Checksum == other.Checksum
}

// Restore is a restore that has begun.
type Restore struct {
	Started time.Time `json:"started"`
	Backups []Backup  `json:"backups"`
	// Loading is set before any data is overwritten.
	Loading bool `json:"loading,omitempty"`
}

// Overwrites reports whether the restore may have overwritten some of the data of that name. It may be nil.
func (r *Restore) Overwrites(name string) bool {
	return r != nil && r.Loading && slices.ContainsFunc(r.Backups, func(b Backup) bool { return b.Name == name })
}

// Restoring is the restore that has not finished, or nil.
func (h History) Restoring() *Restore {
	if last := h.Last(); last != nil {
		return last.Restoring
	}
	return nil
}

// Backups are those of all the records, oldest first.
func (h History) Backups() (backups []Backup) {
	for _, record := range h {
		backups = append(backups, record.Backups...)
	}
	return backups
}
