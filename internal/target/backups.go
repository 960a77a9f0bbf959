package target

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// DeclaredBackups are deploy.yaml's `backups` and `backupDir`.
func (a *App) DeclaredBackups() plan.Backups {
	declared := plan.Backups{Dir: a.Config.BackupDir}
	for _, b := range a.Config.Backups {
		declared.Sources = append(declared.Sources, release.Source(b))
	}
	return declared
}

// Backups is DeclaredBackups for a command that goes by the records. Where there is no deploy.yaml, or this checkout's
// has no backups, those of the newest release apply.
func (s *Session) Backups(history release.History) (plan.Backups, error) {
	found, last := s.App.DeclaredBackups(), history.Last()
	if len(found.Sources) == 0 && last != nil {
		found.Sources = last.Sources
		if _, err := os.Stat(last.BackupDir); err == nil { // it may be a folder of another machine
			found.Dir = cmp.Or(found.Dir, last.BackupDir)
		}
	}
	return found, s.App.Project.Require("backups", "backupDir")
}

// BackupFolder is the app's folder below dir, or with "" below the default one.
func (s *Session) BackupFolder(dir string) (_ backup.Folder, err error) {
	if dir == "" {
		if dir, err = backup.DefaultDir(); err != nil {
			return backup.Folder{}, err
		}
	}
	if s.Cluster.ID != s.Cluster.Config.Host { // With `server`, the address and the certificate are new in each run.
		return backup.NewFolder(dir, s.Owner, s.Cluster.ID), nil
	}
	// The certificate authority identifies a cluster by whichever address it is reached.
	cluster := rest.CopyConfig(s.Cluster.Config)
	err = rest.LoadTLSFiles(cluster)
	return backup.NewFolder(dir, s.Owner, cmp.Or(strings.TrimSpace(string(cluster.CAData)), cluster.Host)), err
}

// CheckBackupFolder refuses a folder in which a backup would not last.
func (s *Session) CheckBackupFolder(dir string) error {
	folder, err := s.BackupFolder(dir)
	if err != nil {
		return err
	}
	cache, _ := realpath.Of(s.App.Options.CacheDir) // "" matches no folder
	switch {
	case dir == "" && inCI():
		return errors.New("a backup is needed, and this is a CI job, whose disk will be gone\n" +
			"  set backupDir in deploy.yaml to a folder that outlives the job")
	case cache != "" && realpath.Within(cache, realpath.Resolve(folder.Path())):
		return fmt.Errorf("the backups would go to %s, in the cache, which may be deleted at any time\n"+
			"  set backupDir in deploy.yaml to another folder", folder.Path())
	}
	return nil
}

// inCI goes by the variable that nearly all CI systems set, and by those of Azure Pipelines and older Jenkins.
func inCI() bool {
	return slices.ContainsFunc([]string{"CI", "GITHUB_ACTIONS", "TF_BUILD", "JENKINS_URL"}, func(name string) bool {
		return !slices.Contains([]string{"", "0", "false", "False"}, os.Getenv(name))
	})
}

// restoreWarning returns the function by which every command that reads the records reports an unfinished restore.
func (s *Session) restoreWarning() func(release.History) {
	var once sync.Once
	return func(history release.History) {
		if history.Restoring() != nil {
			once.Do(func() { s.App.Console.Warn(s.DescribeRestore(history)) })
		}
	}
}

// DescribeRestore says what the history's unfinished restore means, and how to finish it.
func (s *Session) DescribeRestore(history release.History) string {
	unfinished, last := history.Restoring(), history.Last()
	var names []string
	for _, b := range unfinished.Backups {
		names = append(names, b.Name)
	}
	state, finish := "no data has been overwritten yet", "restore"
	if unfinished.Loading {
		state = "the data may be incomplete"
	}
	if last.RollbackOf > 0 && last.Status != release.Healthy {
		finish = fmt.Sprintf("rollback %d --restore", last.RollbackOf)
	}
	return fmt.Sprintf("the restore of %s that began at %s has not finished: %s\n  if it was interrupted, `%s` finishes it",
		strings.Join(names, ", "), unfinished.Started.Local().Format("2006-01-02 15:04"),
		state, s.App.Options.Command(finish))
}
