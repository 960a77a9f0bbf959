package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestSimultaneousDeploysTakeTurns(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	together := func(apps ...*harness.App) {
		t.Helper()
		var ups []*harness.Process
		for _, each := range apps {
			ups = append(ups, each.Start("up"))
		}
		// With one replica, the default strategy lets none be unavailable.
		for up := false; slices.ContainsFunc(ups, (*harness.Process).Running); time.Sleep(100 * time.Millisecond) {
			available := int32(0)
			for _, set := range app.ReplicaSets("api") {
				available += set.Status.AvailableReplicas
			}
			if up && available == 0 {
				t.Error("no replica was available")
			}
			up = available > 0
		}
		for _, up := range ups {
			up.Wait().Exits(0)
		}
	}
	together(app, app) // the namespace does not exist yet
	app.Edit("api", "two")
	app.Commit("Two")
	together(app, app, app, app, app.Elsewhere())
	harness.Equal(t, "revisions", len(app.Causes("api")), 2)
	harness.Equal(t, "releases", releaseStatuses(app), "healthy healthy")

	pages := map[string]string{}
	machines := []*harness.App{app.Elsewhere(), app.Elsewhere()}
	for i, machine := range machines {
		page := fmt.Sprint("from machine ", i)
		machine.Edit("api", page)
		pages[machine.Commit(page)] = page
	}
	together(machines...)
	history := app.History()
	harness.Equal(t, "releases of different commits", releaseStatuses(app), "healthy healthy healthy healthy")
	harness.Equal(t, "their revisions", app.Causes("api")[2:], []string{history[2].Cause, history[3].Cause})
	harness.Equal(t, "page", app.Page("api"), pages[history[3].Commit[:7]])
}

// A frozen holder is alive for all that a waiter can tell, so it stands for one on another machine.
func TestStalledHolderLosesTheLock(t *testing.T) {
	t.Parallel()
	app, box := configOnlyApp(t), newMailbox(t)
	app.Commit("First")
	app.Up()
	other := app.Elsewhere()
	writeConfigMap(other, "page", "the waiter's")
	writeConfigMap(app, "page", "the holder's")
	app.Configure(fmt.Sprintf("hooks: {pre: [{run: %q}]}", "echo holding; "+box.waitWhile("hold", "sleep")))
	box.put("hold")

	holder := app.Start("up")
	holder.Await("pre | holding")
	waiter := other.Start("up")
	waiter.Await("waiting for the lock, which root@")
	waiter.Await("(shipit up, pid ")
	other.Must("status").Prints("the lock is held by root@", "release 2, not applied: running its pre hooks")

	impatient := other.Start("down", "--yes")
	impatient.Await("waiting for the lock")
	impatient.Interrupt()
	impatient.Wait().Exits(130)

	holder.Signal(syscall.SIGSTOP)
	waiter.Wait().Exits(0)
	box.take("hold")
	holder.Signal(syscall.SIGCONT)
	holder.Wait().Exits(1).Says("another deploy took the lock")
	harness.Equal(t, "the ConfigMap", app.ConfigMap("page").Data["text"], "the waiter's")
	harness.Equal(t, "releases", releaseStatuses(app), "healthy interrupted healthy")
}

func TestInterruptedRolloutConverges(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api"), newMailbox(t)
	app.Replace(apiYAML, "replicas: 1", "replicas: 10")
	box.mount(app, "api")
	startWith(app, "api", box.waitWhile("hold", busybox+" sleep"))
	app.Commit("Ten")
	app.Up()

	// New pods do not become ready while the file is there, so the rollout stops halfway.
	box.put("hold")
	app.Container("api", "readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}")
	app.Edit("api", "two")
	app.Commit("Two")
	up := app.Start("up")
	harness.Eventually(t, "half of the rollout", func() bool {
		live := app.Deployment("api")
		return live.Generation > 1 && live.Status.UpdatedReplicas == 5
	})
	up.Interrupt()
	up.Wait().Exits(130).Says("release 2 was interrupted", "`shipit up` finishes it", "`shipit rollback 1`")

	up = app.Start("up")
	harness.Eventually(t, "the third release", func() bool { return releaseStatuses(app) == "healthy interrupted deploying" })
	up.Signal(syscall.SIGKILL)
	up.Wait()
	harness.Equal(t, "releases after kill -9", releaseStatuses(app), "healthy interrupted interrupted")

	box.take("hold")
	app.Up()
	harness.Equal(t, "pods", len(app.Pods("api")), 10)
	harness.Equal(t, "page", app.Page("api"), "two")
	harness.Equal(t, "revisions", len(app.Causes("api")), 2)
	harness.Equal(t, "releases", releaseStatuses(app), "healthy interrupted interrupted healthy")
}

func TestInterruptedRollbackSaysHowToFinish(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api"), newMailbox(t)
	box.mount(app, "api")
	startWith(app, "api", box.waitWhile("hold", busybox+" sleep"))
	app.Container("api", "readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}")
	app.Commit("One")
	app.Up()
	first := app.Image("api")
	interruptOnTheWayBack := func(p *harness.Process, statuses string) {
		t.Helper()
		harness.Eventually(t, "the way back", func() bool { return releaseStatuses(app) == statuses && app.Image("api") == first })
		p.Interrupt()
	}

	// The hook fails the deploy, and keeps the pods that come after it from becoming ready.
	app.Edit("api", "two")
	app.Configure(fmt.Sprintf("hooks: {post: [{run: %q}]}", "touch "+box.path("hold")+"; false"))
	app.Commit("Two")
	up := app.Start("up", "--atomic")
	up.Await("back to release 1")
	interruptOnTheWayBack(up, "healthy failed deploying")
	up.Wait().Exits(130).Says("release 2 failed, and going back was interrupted", "`shipit rollback 1` finishes that")

	rollback := app.Start("rollback", "1")
	interruptOnTheWayBack(rollback, "healthy failed interrupted deploying")
	rollback.Wait().Exits(130).Says("release 4 was interrupted", "`shipit rollback 1` finishes it")

	box.take("hold")
	app.Must("rollback", "1")
	harness.Equal(t, "page", app.Page("api"), "api v1")
	harness.Equal(t, "revisions", len(app.Causes("api")), 2)
	harness.Equal(t, "releases", releaseStatuses(app), "healthy failed interrupted interrupted healthy")
}

func TestLocalHookEndsWithShipit(t *testing.T) {
	t.Parallel()
	app, box := configOnlyApp(t), newMailbox(t)
	// This hook notes each request to end, and takes no notice of it.
	script := fmt.Sprintf("trap 'echo asked >>%s' TERM; echo $KUBECONFIG >%s; echo holding; exec 2>&-; set +e; %s",
		box.path("log"), box.path("kubeconfig"), box.waitWhile("hold", "sleep"))
	app.Configure(fmt.Sprintf("hooks: {pre: [{run: %q}]}", script))
	app.Commit("First")
	box.put("hold")
	asked := func(times int) {
		t.Helper()
		harness.Eventually(t, "the hook to be asked to end", func() bool { return strings.Count(box.words("log"), "asked") >= times })
	}

	up := app.Start("up")
	up.Await("pre | holding")
	up.Interrupt()
	up.Wait().Exits(130).Says("release 1 was interrupted before it changed anything").Omits("pod")

	up = app.Start("up")
	up.Await("pre | holding")
	up.Signal(syscall.SIGKILL)
	asked(2)
	harness.Equal(t, "the hook's kubeconfig", app.Exec("sh", "-c", `ls "$1" 2>&- || echo gone`, "sh", box.words("kubeconfig")), "gone")

	up = app.Start("up")
	up.Await("pre | holding")
	up.Interrupt()
	asked(3)
	up.Interrupt()
	up.Wait().Exits(130).Omits("was interrupted") // it did not stay to record that

	box.take("hold")
	app.Up()
	harness.Equal(t, "releases", releaseStatuses(app), "interrupted interrupted interrupted healthy")
}
