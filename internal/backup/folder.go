// Package backup takes dumps from an app's pods into files, and loads them again. docs/formats.md describes the files.
package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/files/cachedir"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

const (
	formatVersion     = 1
	dumpSuffix        = ".dump"
	descriptionSuffix = ".json"
	partialPrefix     = ".partial-"
	gitIgnore         = ".gitignore"
	maxDescription    = 1 << 20
)

// Description is the file beside a dump. It outlives the release records, which `down` removes.
type Description struct {
	Version     int    `json:"version"`
	App         string `json:"app"`
	Environment string `json:"environment"`
	Namespace   string `json:"namespace"`
	release.Backup
}

// Folder has the backups of one environment of an app in one cluster. Writers hold the app's lock.
type Folder struct {
	root  string
	dir   cachedir.Dir
	owner manifest.Owner
}

// DefaultDir is shipit/backups in the user's data folder.
func DefaultDir() (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "shipit", "backups"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("finding a folder for the backups: %w\n  set backupDir in deploy.yaml", err)
	}
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support", "shipit", "backups"), nil
	}
	return filepath.Join(home, ".local", "share", "shipit", "backups"), nil
}

// NewFolder names a folder below root. cluster is any text that tells the cluster from others.
func NewFolder(root string, owner manifest.Owner, cluster string) Folder {
	name := owner.Namespace + "-" + digest.FromString(cluster).Encoded()[:8]
	return Folder{root, cachedir.At(root).Sub(owner.Name(), name), owner}
}

// Path is where the files are.
func (f Folder) Path() string { return f.dir.Path() }

// Write stores what dump writes as a backup, and completes its description. A backup counts once its dump has its
// name, which is the last step. After an error nothing is left.
func (f Folder) Write(b release.Backup, dump func(*release.Backup, io.Writer) error) (_ release.Backup, err error) {
	f.sweep()
	file, err := f.dir.Temp(partialPrefix)
	if err != nil {
		return b, err
	}
	b.Path = f.dir.Path(fmt.Sprintf("%s-%s%s", b.Name, b.Time.UTC().Format("20060102T150405.000Z"), dumpSuffix))
	defer func() {
		if err != nil {
			_ = errors.Join(file.Close(), os.Remove(file.Name()), os.Remove(b.Path),
				os.Remove(b.Path+descriptionSuffix))
		}
	}()
	if err := dump(&b, file); err != nil {
		return b, err
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return b, err
	}
	if err := f.describe(b); err != nil {
		return b, err
	}
	if err := os.Rename(file.Name(), b.Path); err != nil {
		return b, err
	}
	return b, syncFolder(f.Path())
}

func (f Folder) describe(b release.Backup) error {
	file, err := f.dir.Open(filepath.Base(b.Path) + descriptionSuffix)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(file)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(Description{formatVersion, f.owner.App, f.owner.Environment, f.owner.Namespace, b})
	return cmp.Or(err, file.Sync(), file.Close())
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) &&
		!errors.Is(err, errors.ErrUnsupported) { // as on an SMB share
		return err
	}
	return nil
}

// TakeOver moves the backups of the app's earlier name or environment into this folder. It can be repeated after a
// kill, since each dump is in one of the two folders, and has its description there.
func (f Folder) TakeOver(old Folder) error {
	backups, unusable, err := old.List()
	if err == nil && !isGone(old.dir.Path(gitIgnore)) {
		err = f.HideFromGit()
	}
	if err != nil {
		return err
	}
	for _, b := range backups {
		from := b.Path
		b.Path = f.dir.Path(filepath.Base(from))
		_ = os.Remove(b.Path + descriptionSuffix) // An earlier attempt may have left one.
		if err := f.describe(b); err != nil {
			return err
		}
		if err := os.Rename(from, b.Path); err != nil {
			return err
		}
	}
	if len(unusable) == 0 {
		old.sweep()
		_ = os.Remove(old.dir.Path(gitIgnore))
		_, _ = os.Remove(old.Path()), os.Remove(filepath.Dir(old.Path())) // Only empty folders go.
	}
	return errors.Join(unusable...)
}

// HideFromGit keeps the dumps out of `git add`, for a folder that is in a repository.
func (f Folder) HideFromGit() error { return f.dir.Write(gitIgnore, []byte("*\n")) }

// sweep removes what a killed shipit has left, and the descriptions of dumps that the user has deleted.
func (f Folder) sweep() {
	entries, _ := os.ReadDir(f.Path()) // The write that follows reports a problem with the folder.
	for _, entry := range entries {
		path := f.dir.Path(entry.Name())
		dump, describes := strings.CutSuffix(path, dumpSuffix+descriptionSuffix)
		if strings.HasPrefix(entry.Name(), partialPrefix) || describes && isGone(dump+dumpSuffix) {
			_ = os.Remove(path)
		}
	}
}

func isGone(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// List returns the folder's backups, and why any other dump in it cannot be used.
func (f Folder) List() (backups []release.Backup, unusable []error, err error) {
	entries, err := os.ReadDir(f.Path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("listing the backups: %w", err)
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), dumpSuffix) {
			continue
		}
		if found, err := Describe(f.dir.Path(entry.Name())); err != nil {
			unusable = append(unusable, err)
		} else {
			backups = append(backups, found.Backup)
		}
	}
	return backups, unusable, nil
}

// Describe reads the description of the dump at a path.
func Describe(path string) (found Description, err error) {
	text, err := textfile.Read(path+descriptionSuffix, maxDescription)
	if err == nil {
		err = json.Unmarshal([]byte(text), &found)
	}
	switch {
	case found.Version > formatVersion:
		err = release.ErrNewer
	case err == nil && (found.Version < 1 || found.Name == "" || found.Checksum.Validate() != nil):
		err = errors.New("it lacks its version, name or checksum")
	}
	if err != nil {
		return found, fmt.Errorf("reading the description of the backup %s: %w", path, err)
	}
	found.Path = path
	return found, nil
}

// Locate returns the backup with the path that it has on this machine, and whether it is here. It may have been copied
// from another machine, or be on a share that is mounted elsewhere.
func (f Folder) Locate(b release.Backup) (release.Backup, bool) {
	name := filepath.Base(b.Path)
	for _, path := range []string{b.Path, f.dir.Path(name), filepath.Join(f.root, name)} {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			b.Path = path
			return b, true
		}
	}
	return b, false
}

// Remove deletes a backup if it is on this machine, and reports whether it was. The path comes from the cluster, so
// the description beside the file must agree.
func (f Folder) Remove(b release.Backup) (bool, error) {
	b, here := f.Locate(b)
	if found, err := Describe(b.Path); !here || err != nil || !found.Same(b) {
		return false, nil //nolint:nilerr // what cannot be recognised stays
	}
	if err := os.Remove(b.Path); err != nil {
		return false, err
	}
	return true, os.Remove(b.Path + descriptionSuffix)
}

// Verify reads a backup's file, and compares its size and checksum.
func Verify(ctx context.Context, b release.Backup) error {
	file, err := os.Open(b.Path)
	if err != nil {
		return fmt.Errorf("checking the backup: %w", err)
	}
	defer func() { _ = file.Close() }()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	hash := digest.SHA256.Digester()
	size, err := io.Copy(hash.Hash(), file)
	switch {
	case err != nil:
		return fmt.Errorf("checking the backup: %w", cmp.Or(ctx.Err(), err))
	case size != b.Size:
		return fmt.Errorf("the backup is damaged: it has %d bytes, and had %d when it was taken\n  %s", size, b.Size, b.Path)
	case hash.Digest() != b.Checksum:
		return fmt.Errorf("the backup is damaged: its checksum has changed since it was taken\n  %s", b.Path)
	}
	return nil
}

// Merge returns the backups of the records and those that only the folder knows, oldest first.
func Merge(recorded, stored []release.Backup) []release.Backup {
	all := slices.Clone(recorded)
	for _, b := range stored {
		if !slices.ContainsFunc(recorded, b.Same) {
			all = append(all, b)
		}
	}
	slices.SortStableFunc(all, func(a, b release.Backup) int { return a.Time.Compare(b.Time) })
	return all
}
