package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// listedBackup is an entry of `backup --list -o json`.
type listedBackup struct {
	Name, Reason, Host, Path, Checksum string
	Release                            int
	Size                               int64
	Here, HalfRestored                 bool
}

// storeApp has api, and store, whose data is the file /data/rows on node1. A file such as /data/fail or /data/hold
// makes the commands of its backup fail or wait.
type storeApp struct {
	*harness.App
	t *testing.T
	// data is the user's data folder.
	data string
}

const storeBackup = `
backups:
  rows:
    in: deployment/store
    dump: |
      { cat /data/rows; test ! -e /data/fail; } | cat
    restore: |
      : >/data/rows; echo overwriting
      while [ -e /data/hold ]; do sleep 0.1; done
      cat >/data/rows
`

func withDataFolder(t *testing.T, app *harness.App) (*harness.App, string) {
	data := harness.Folder(t).Dir
	return app.With("XDG_DATA_HOME="+data, "CI=", "TF_BUILD=", "JENKINS_URL="), data
}

func newStoreApp(t *testing.T, settings string) storeApp {
	app, data := withDataFolder(t, harness.Sample(t, "api", "store"))
	app.Append("services/store/Dockerfile", "COPY runtime/busybox /bin/sh")
	app.PodSpec("store", "nodeName: node1",
		"volumes: [{name: data, hostPath: {path: /var/lib/{{app}}, type: DirectoryOrCreate}}]")
	app.Container("store", "volumeMounts: [{name: data, mountPath: /data}]")
	t.Cleanup(func() { harness.Lab(t, "on", "node1", "rm", "-rf", "/var/lib/"+app.Name) })
	app.Configure(settings)
	app.Commit("Keep rows")
	return storeApp{app, t, data}
}

// waitReason follows the counts in a rollout's progress. It may quote the cluster, and only a slow pod has one.
var waitReason = regexp.MustCompile(`(?m)^(  deployment/\S+ +(?:revision \d+ +)?\d+/\d+ ready) .*`)

// Run, Must and Up also check that each line would fit in 120 columns for an app called shop, in a usual home folder.
func (a storeApp) Run(args ...string) harness.Result {
	a.t.Helper()
	result := a.App.Run(args...)
	usual := strings.NewReplacer(a.data, "/home/ada/.local/share", a.Dir, "/home/ada/shop", a.Name, "shop")
	for line := range strings.Lines(usual.Replace(result.Stdout + waitReason.ReplaceAllString(result.Stderr, "$1"))) {
		if utf8.RuneCountInString(line) > 121 && args[0] != "history" { // In a pipe, that keeps each release on one line.
			a.t.Errorf("a line of `shipit %s` is too long: %s", args[0], line)
		}
	}
	return result
}

func (a storeApp) Must(args ...string) harness.Result {
	a.t.Helper()
	return a.Run(args...).Exits(0)
}

func (a storeApp) Up(args ...string) harness.Result {
	a.t.Helper()
	return a.Must(append([]string{"up"}, args...)...)
}

// rename gives the app the name {{app}}-new.
func (a storeApp) rename() harness.Result {
	a.t.Helper()
	a.Replace("deploy.yaml", "name: {{app}}", "name: {{app}}-new\nformerly: {{app}}")
	a.Commit("Rename")
	return a.Up()
}

// inData runs a script in the store's folder.
func (a storeApp) inData(script string) string {
	a.t.Helper()
	return harness.Lab(a.t, "on", "node1", "sh", "-ec", "cd /var/lib/"+a.Name+"; "+script)
}

func (a storeApp) hasRows(want string) {
	a.t.Helper()
	harness.Equal(a.t, "the rows", a.inData("cat rows"), want)
}

func (a storeApp) backups() (listed []listedBackup) {
	a.t.Helper()
	a.Quietly().Must("backup", "--list", "-o", "json").JSON(&listed)
	return listed
}

// dumps are the contents of all files in the data folder but the descriptions, oldest first.
func (a storeApp) dumps() (contents []string) {
	a.t.Helper()
	harness.Check(a.t, filepath.WalkDir(a.data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) == ".json" {
			return err
		}
		info, _ := entry.Info()
		harness.Equal(a.t, "the mode of "+path, info.Mode(), 0o600)
		text, err := os.ReadFile(path)
		contents = append(contents, strings.TrimSpace(string(text)))
		return err
	}))
	return contents
}

func TestBackupsPrecedeHooksImagesAndDown(t *testing.T) {
	t.Parallel()
	const migrate = "hooks:\n  pre:\n    - {run: kubectl exec deploy/store -- sh -c 'echo migrated >>/data/rows', when: schema}\n"
	app := newStoreApp(t, storeBackup+"keep: 1\n")
	app.With("CI=true").Up().Says("no backup of rows was taken: deployment/store is new")
	app.inData("echo one >rows")

	t.Log("a backup that fails, or that would be lost, stops the deploy")
	app.Write("schema", "1")
	app.Configure(migrate)
	app.Edit("store", "two")
	app.Commit("Migrate")
	app.Must("diff").Prints("1. back up rows in deployment/store")
	app.With("CI=true").Run("up").Exits(1).Says("this is a CI job", "backupDir")
	app.inData("touch fail")
	app.Run("up").Exits(1).Says("backing up rows", "exited with status 1", "failed before it changed anything")
	harness.Equal(t, "files after the failure", app.dumps(), nil)
	harness.Equal(t, "page", app.Page("store"), "store v1")
	app.hasRows("one")

	app.inData("rm fail")
	app.Up().Says("backed up rows (4 B)")
	app.hasRows("one\nmigrated")
	harness.Equal(t, "dumps after the hook", app.dumps(), []string{"one"})
	path := app.backups()[0].Path
	app.Must("backup", "--list").Prints("ahead of release 3", "4 B", path)
	app.Must("show", "3").Prints(path)

	t.Log("the files follow a rename")
	app.rename().Prints("nothing changed")
	path = strings.Replace(path, "/"+app.Name+"/", "/"+app.Name+"-new/", 1)
	app.Must("backup", "--list").Prints(path).Omits("missing")
	app.Must("show", "3").Prints(path)

	t.Log("only the holder's image is a reason, and old backups go")
	app.inData("echo manual >rows")
	app.Must("backup")
	app.Run("backup", "prod").Exits(2).Says(`there is no backup "prod"`)
	app.inData("echo later >rows")
	app.Edit("api", "two")
	app.Commit("Edit api")
	app.Up().Omits("backed up")
	app.Edit("store", "three")
	app.Commit("Edit store")
	app.Up("--only", "store").Says("backed up rows")
	harness.Equal(t, "dumps with keep: 1", app.dumps(), []string{"manual", "later"})

	t.Log("down needs no deploy.yaml to take one")
	app.inData("echo last >rows")
	app.In("..").Must("down", "--app", app.Name+"-new", "-n", app.Namespace, "--volumes", "--yes").Says("backed up rows")
	harness.Equal(t, "dumps after down", app.dumps(), []string{"manual", "later", "last"})
	app.Must("backup", "--list").Prints("by hand, at release 3", "before down")
	app.In("..").Run("backup", "--app", app.Name+"-new", "-n", app.Namespace).Exits(1).Says("is not deployed")
}

func TestRestore(t *testing.T) {
	t.Parallel()
	app := newStoreApp(t, storeBackup+"protect: true\n")
	app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 2")
	app.Commit("Two replicas")
	app.Up()
	app.Run("restore", "--yes").Exits(1).Says("has no backup to restore")
	app.inData("echo good >rows")
	path := strings.TrimSpace(app.Must("backup").Stdout)
	app.inData("echo bad >rows")

	t.Log("refusals")
	before := app.State()
	app.Run("restore", "--yes").Exits(1).Says("is protected", "--force")
	app.Run("restore", "--force").Exits(2).Says("rows in deployment/store will be overwritten", " old ",
		"deployment/api", "--yes")
	harness.Check(t, os.WriteFile(path, []byte("gold\n"), 0o600))
	app.Run("restore", "--force", "--yes").Exits(1).Says("is damaged")
	harness.Check(t, os.WriteFile(path, []byte("good\n"), 0o600))
	harness.Check(t, os.Rename(path, path+".away"))
	app.Run("restore", "--force", "--yes").Exits(1).Says("was at " + path)
	harness.Check(t, os.Rename(path+".away", path))
	harness.Equal(t, "the app after the refusals", app.State(), before)

	t.Log("a restore that is killed")
	app.inData("touch hold")
	restore := app.Start("restore", "--force", "--yes")
	restore.Await("overwriting")
	harness.Equal(t, "api's pods during the restore", len(app.Pods("api")), 0)
	restore.Signal(syscall.SIGKILL)
	restore.Wait()
	for _, command := range []string{"status", "history", "diff", "logs"} {
		app.Run(command).Says("the restore of rows", "the data may be incomplete", "`shipit restore` finishes it")
	}
	app.Must("status", "-o", "json").Prints(`"healthy": false`, "the restore of rows has not finished")
	app.inData("rm hold; touch fail")
	app.Kubectl("rollout", "pause", "deployment/api") // It is waited for all the same.
	app.Must("restore", "--force", "--yes").Prints("rows is restored")
	harness.Equal(t, "api's ready pods after the restore", app.Deployment("api").Status.ReadyReplicas, 2)
	app.Kubectl("rollout", "resume", "deployment/api")
	app.hasRows("good")
	harness.Equal(t, "page", app.Page("api"), "api v1")
	app.Up().Prints("nothing changed").Omits("warning")

	t.Log("the overwritten data was saved")
	harness.Equal(t, "dumps", app.dumps(), []string{"good", "bad"})
	app.inData("rm fail")
	app.Must("restore", app.backups()[1].Path, "--force", "--yes")
	app.hasRows("bad")
}

func TestRollbackRestoresTheData(t *testing.T) {
	t.Parallel()
	const migrate = "hooks:\n  pre:\n    - {run: kubectl exec deploy/store -- sh -c \"echo $(cat schema) >>/data/rows\", when: schema}\n"
	app := newStoreApp(t, storeBackup+"backupDir: saved\n")
	app.Up()
	app.inData("echo first >rows")
	app.Configure(migrate)
	app.Write("schema", "second")
	for _, service := range []string{"api", "store"} {
		app.Edit(service, "two")
	}
	app.Commit("Second schema")
	app.Up()
	app.hasRows("first\nsecond")
	harness.Equal(t, "git status", app.Git("status", "--porcelain"), "")

	before := app.State()
	app.Must("rollback", "--restore", "--dry-run").Prints("restore rows from " + app.Path("saved"))
	app.Run("rollback", "--restore").Exits(2).Says("will be overwritten", "ahead of release 2")
	app.Run("rollback", "2", "--restore", "--yes").Exits(1).Says("no backup was taken when release 2 was replaced")
	harness.Equal(t, "the app before the rollback", app.State(), before)

	app.Must("rollback", "--restore", "--yes").Prints("release 3 is live")
	app.hasRows("first")
	for _, service := range []string{"api", "store"} {
		harness.Equal(t, "page", app.Page(service), fmt.Sprint(service, " v1"))
	}
	t.Log("the migration is due again")
	app.Up()
	app.hasRows("first\nsecond")

	t.Log("a migration that fails is undone, and the live release stays")
	app.Write("schema", "half >>/data/rows; exit 1; echo")
	app.Run("up").Exits(1).Says("`shipit rollback 4 --restore`")
	app.hasRows("first\nsecond\nhalf")
	app.Must("rollback", "--restore", "--yes").Says("the code stays that of release 4")
	app.hasRows("first\nsecond")
	harness.Equal(t, "page", app.Page("api"), "two")
	app.Git("checkout", "schema")
	app.Must("rollback", "1").Says("does not undo", "`shipit rollback 1 --restore` takes the data back too")

	t.Log("a store that is down does not block its repair")
	app.Kubectl("scale", "deployment/store", "--replicas", "0")
	harness.Eventually(t, "the store's pod to be deleted", func() bool { return len(app.Pods("store")) == 0 })
	app.Edit("store", "three")
	app.Up().Says("no backup of rows was taken: deployment/store has no running pod")
}

func TestBackupsOfAStoppedAppAndOfAKeptVolume(t *testing.T) {
	t.Parallel()
	app := newStoreApp(t, storeBackup)
	app.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: "{{app}}"}, spec: {storageClassName: "{{app}}",
  capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: "/var/lib/{{app}}", type: DirectoryOrCreate}}}`)
	t.Cleanup(func() { app.Kubectl("delete", "pv", app.Name, "--wait=false") })
	app.AddManifest("claim", strings.Replace(dataClaim, "spec: {", `spec: {storageClassName: "{{app}}", `, 1))
	app.Replace("k8s/base/store.yaml", "hostPath: {path: /var/lib/{{app}}, type: DirectoryOrCreate}",
		"persistentVolumeClaim: {claimName: data}")
	app.Up()
	app.inData("echo one >rows")

	t.Log("a stopped store is started for a backup and for a restore")
	app.Must("stop")
	app.Run("backup").Exits(1).Says("is stopped", "`shipit start deployment/store`")
	app.Edit("store", "two")
	app.Up().Says("starting deployment/store for the backup", "backed up rows")
	app.inData("echo two >rows")
	app.Must("stop")
	app.inData("touch hold")
	restore := app.Start("restore", "--yes")
	restore.Await("overwriting")
	restore.Signal(syscall.SIGKILL)
	restore.Wait()
	app.Must("status").Omits("drift")
	app.inData("rm hold; touch fail")
	app.Must("restore", "--yes").Says("stopping deployment/store again")
	app.hasRows("one")
	app.Must("status").Prints("release 2, stopped")
	harness.Equal(t, "pods after the restore", len(app.Pods("api"))+len(app.Pods("store")), 0)

	t.Log("a kept volume has no pod to dump, until the deploy starts one for its hooks")
	app.inData("rm fail")
	app.Must("down", "--yes")
	app.Run("down", "--volumes").Exits(2).Says("rows cannot be backed up before its data is deleted")
	app.Edit("store", "three")
	app.Up().Says("no backup of rows was taken: deployment/store was not running, and starts on a kept volume").Omits("is new")
	app.Must("down", "--yes")
	app.Configure("hooks: {pre: [{run: kubectl exec deploy/store -- sh -c 'echo migrated >/data/rows'}]}")
	app.Replace("k8s/base/store.yaml", "\nmetadata:\n", "\nmetadata:\n  annotations: {shipit-k8s.github.io/apply: before-hooks}\n")
	app.Up().Says("starts on a kept volume", "backed up rows")
	app.Must("stop")
	app.Must("down", "--volumes", "--yes").Says("backed up rows").Omits("warning")
	harness.Equal(t, "dumps", app.dumps(), []string{"one", "two", "one", "migrated"})

	t.Log("the files follow a rename even if nothing else is left")
	app.Kubectl("patch", "pv", app.Name, "-p", `{"spec": {"claimRef": null}}`)
	app.rename()
	app.Must("restore", app.backups()[1].Path, "--yes")
	app.hasRows("two")
}
