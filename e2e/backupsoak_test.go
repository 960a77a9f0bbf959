package e2e

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// peakMemory runs shipit, which must succeed, and returns the most memory that it held, in bytes.
func peakMemory(app *harness.App, args ...string) (peak int) {
	p := app.Start(args...)
	for status := "/proc/" + p.PID() + "/status"; p.Running(); time.Sleep(20 * time.Millisecond) {
		text, _ := os.ReadFile(status) // it may just have ended
		if _, rest, found := strings.Cut(string(text), "VmHWM:"); found {
			kilobytes, _ := strconv.Atoi(strings.Fields(rest)[0])
			peak = kilobytes << 10
		}
	}
	p.Wait().Exits(0)
	return peak
}

func TestSoakBackupOfTwoGigabytes(t *testing.T) {
	labtest.Soak(t)
	// The data is one block many times, so that it needs no room on the node.
	app := newStoreApp(t, `
backups:
  rows:
    in: deployment/store
    dump: for i in $(seq $(cat /data/blocks)); do cat /data/block; done
    restore: md5sum >/data/restored
`)
	app.Up()
	want := app.inData("head -c 16M /dev/urandom >block; echo 128 >blocks; for i in $(seq 128); do cat block; done | md5sum")
	defaults := app.With("GOGC=", "GOMEMLIMIT=")
	for _, command := range [][]string{{"backup"}, {"restore", "--yes"}} {
		started := time.Now()
		peak := peakMemory(defaults, command...)
		t.Logf("%s took %s and %d MB", command[0], time.Since(started).Round(time.Second), peak/1e6)
		if peak == 0 || peak >= 150e6 {
			t.Errorf("%s needed %d bytes of memory", command[0], peak)
		}
		app.inData("echo 1 >blocks") // for the backup that precedes the restore
	}
	harness.Equal(t, "size", app.backups()[0].Size, 2<<30)
	harness.Equal(t, "what the restore command read", app.inData("cat restored"), want)
}

// faultyApp's dump and restore pause after a megabyte, and wait there for as long as a file tells them to.
type faultyApp struct {
	storeApp
	// rows is the hash of the only data that the store ever has whole.
	rows string
}

func newFaultyApp(t *testing.T) faultyApp {
	labtest.Soak(t)
	app := newStoreApp(t, `
timeout: 40s
backupDir: ${BACKUP_DIR:-}
backups:
  rows:
    in: deployment/store
    dump: |
      { dd bs=1M count=1 status=none; echo dumping >&2; sleep 0.5; while [ -e /data/hold-dump ]; do sleep 0.1; done; cat; } </data/rows
    restore: |
      { dd bs=1M count=1 iflag=fullblock status=none; echo loading >&2; sleep 0.5; while [ -e /data/hold-restore ]; do sleep 0.1; done; cat; } >/data/rows
hooks:
  pre:
    - {run: sleep 0.5, stop: [deployment/api]}
`)
	app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 2")
	app.PodSpec("api", "nodeName: node1")
	app.Up()
	rows := app.inData("head -c 6M /dev/urandom >rows; sha256sum <rows")
	app.Must("backup")
	return faultyApp{app, rows}
}

// recovers checks what a fault has left, deploys, and finishes a restore if shipit reports one.
func (a faultyApp) recovers() (unfinished bool) {
	a.t.Helper()
	for _, b := range a.backups() {
		if !b.Here {
			a.t.Errorf("%s is listed, and missing", b.Path)
		} else if sum := fileSum(a.t, b.Path); sum != a.rows && !b.HalfRestored {
			a.t.Errorf("%s counts, and is not whole", b.Path)
		}
	}
	said := a.Quietly().Up().Stderr
	harness.Equal(a.t, "api's ready pods after up", a.Deployment("api").Status.ReadyReplicas, 2)
	harness.Equal(a.t, "the store's ready pods after up", a.Deployment("store").Status.ReadyReplicas, 1)
	if unfinished = strings.Contains(said, "the data may be incomplete"); unfinished {
		a.Quietly().Run("status").Says("has not finished")
		a.Quietly().Must("restore", "--yes")
	}
	harness.Equal(a.t, "the data", a.inData("sha256sum <rows"), a.rows)
	a.Quietly().Run("status").Omits("has not finished", "stopped")
	if a.t.Failed() {
		a.t.FailNow()
	}
	return unfinished
}

// fileSum is what sha256sum prints for a file on its standard input.
func fileSum(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	harness.Check(t, err)
	return fmt.Sprintf("%x  -", sha256.Sum256(data))
}

func (a faultyApp) hasNoPartialFile() {
	a.t.Helper()
	harness.Equal(a.t, "partial files", a.Exec("find", a.data, "-name", ".partial-*"), "")
}

func TestSoakKillsDuringBackupsRestoresAndStops(t *testing.T) {
	app, random := newFaultyApp(t), seededRandom(t)
	commands := [][]string{{"up"}, {"restore", "--yes"}, {"backup"}, {"rollback", "--restore", "--yes"}, {"stop"}}
	start := func(command []string) *harness.Process {
		if command[0] == "up" || command[0] == "rollback" {
			app.Edit("api", fmt.Sprint("page ", random.Uint32()))
		}
		if command[0] == "rollback" {
			app.Quietly().Up()
		}
		return app.Start(command...)
	}
	pauses := map[string][]time.Duration{}
	for _, command := range commands {
		pauses[command[0]] = pausesOf(start(command))
	}
	app.recovers()

	unfinished := 0
	for kills := 0; kills < numberFromEnv(t, "SHIPIT_KILLS", 30); {
		command := commands[kills%len(commands)]
		if killAtRandom(start(command), pauses[command[0]], random) {
			kills++
		}
		if app.recovers() {
			unfinished++
		}
	}
	t.Logf("%d kills left a restore unfinished", unfinished)
	app.Must("backup")
	app.hasNoPartialFile()
}

// killAtRandom kills a run during one of the longer pauses of its output, and reports whether it was still running.
func killAtRandom(victim *harness.Process, pauses []time.Duration, random *rand.Rand) bool {
	line := random.IntN(len(pauses))
	for pauses[line] < 10*time.Millisecond {
		line = random.IntN(len(pauses))
	}
	for victim.Running() && strings.Count(victim.Output(), "\n") < line {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Duration(random.Float64() * float64(pauses[line])))
	victim.Signal(syscall.SIGKILL)
	return victim.Wait().Code == -1
}

func TestSoakFaultsDuringBackupsRestoresAndStops(t *testing.T) {
	app := newFaultyApp(t)
	faults := map[string]func(*harness.Process) harness.Result{
		"containerd restarts": func(p *harness.Process) harness.Result {
			harness.Restart(t, "containerd", "node1")
			return p.Wait()
		},
		"the link is cut": func(p *harness.Process) harness.Result {
			defer harness.Link(t, "node1", "cut")()
			return p.Wait()
		},
	}
	settled := func() {
		app.inData("rm -f hold-dump hold-restore")
		app.Kubectl("wait", "node/node1", "--for", "condition=Ready", "--timeout", "2m")
		app.Kubectl("wait", "pod", "-l", "app=store", "--for", "condition=Ready", "--timeout", "2m")
	}
	for name, fault := range faults {
		t.Log(name, "during the backup of a deploy")
		count := len(app.backups())
		app.inData("touch hold-dump")
		app.Edit("api", name)
		p := app.Start("up")
		p.Await("dumping")
		fault(p).Exits(1).Says("backing up rows", "failed before it changed anything")
		harness.Equal(t, "backups", len(app.backups()), count)
		app.hasNoPartialFile()
		settled()
		app.recovers()

		t.Log(name, "during a restore")
		app.inData("touch hold-restore")
		p = app.Start("restore", "--yes")
		p.Await("loading")
		fault(p).Exits(1).Says("the data may be incomplete")
		settled()
		harness.Equal(t, "the restore is reported", app.recovers(), true)

		t.Log(name, "during a stop")
		fault(app.Start("stop", "--timeout", "10s"))
		settled()
		app.recovers()
	}

	t.Log("the disk is full")
	small := harness.Folder(t).Dir
	app.Exec("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", small)
	t.Cleanup(func() { app.Exec("umount", small) })
	app.Edit("api", "full")
	for _, command := range [][]string{{"backup"}, {"up"}, {"restore", "--yes"}, {"down", "--volumes", "--yes"}} {
		app.With("BACKUP_DIR=" + small).Run(command...).Exits(1).Says("no space left on device")
		left, err := filepath.Glob(small + "/*/*/*")
		harness.Check(t, err)
		harness.Equal(t, "files after "+command[0], left, nil)
		harness.Equal(t, "api's replicas after "+command[0], *app.Deployment("api").Spec.Replicas, 2)
	}
	harness.Equal(t, "a restore is reported", app.recovers(), false)
}
