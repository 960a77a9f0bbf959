package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// usage is a process's open descriptors, its children, and its resident memory in kB.
func (w watching) usage(app *harness.App) (descriptors, children, memory int) {
	const script = `cd /proc/$0; echo $(ls fd | wc -l) $(pgrep -c -P $0) $(awk '/^RssAnon/ {print $2}' status)`
	_, err := fmt.Sscan(app.Exec("sh", "-c", script, w.PID()), &descriptors, &children, &memory)
	harness.Check(w.t, err)
	return descriptors, children, memory
}

// Every tenth save takes a deploy. The collector runs often, so that memory shows what is in use.
func TestSoakDevStaysFlat(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
	app.AddManifest("service", harness.ServiceManifest("api"))
	w := startDev(t, app.Quietly().With("GOGC=20"))
	url := forwardedURL.FindString(w.Output())
	save := func(from, to int) {
		for i := from; i <= to; i++ {
			page := fmt.Sprint("save ", i, ".")
			if i%10 == 0 {
				w.after(func() { app.Append(apiDockerfile, "ENV SAVE="+strconv.Itoa(i)) })
				continue
			}
			app.Edit("api", page)
			awaitURL(t, url, page)
		}
	}
	save(1, 50)
	descriptors, children, memory := w.usage(app)
	save(51, 400)
	descriptorsNow, childrenNow, memoryNow := w.usage(app)
	t.Logf("after 50 and 400 saves: %d and %d descriptors, %d and %d children, %d and %d MB", descriptors, descriptorsNow, children, childrenNow, memory>>10, memoryNow>>10)
	if descriptorsNow > descriptors+5 || childrenNow > children || memoryNow > memory*3/2 {
		t.Error("that is not flat")
	}
}

func TestSoakDevOnly(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api", "web")
	app.Write("deploy.yaml", strings.ReplaceAll(app.Read("deploy.yaml"), "Dockerfile\n", "Dockerfile\n    sync: true\n"))
	app.Write("seeds/1", "1")
	app.Configure(`hooks: {post: [{run: "echo seeding $(ls seeds)", when: [seeds]}]}`)
	app.Up()
	w := startDev(t, app, "--only", "api")
	w.ignores("a save to another image", func() { app.Edit("web", "left out") })
	app.Edit("api", "synced")
	w.Await("synced " + apiSource + "index.html to 1 container")
	w.after(func() { app.Write("seeds/2", "2") })
	w.Await("changed: seeds")
	w.Await("| seeding 1 2")
	harness.Equal(t, "pages", []string{app.Page("api"), app.Page("web")}, []string{"synced", "web v1"})
	w.Interrupt()
	w.Wait().Exits(130).Omits("services/web")
}

func TestSoakExecIntoASlowReader(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Up()
	slowly := app.Through("sh", "-c", `"$@" | while sleep 0.2; [ "$(head -c 100000 | tee -a dump | wc -c)" != 0 ]; do :; done; tail -n 1 dump`, "sh")
	slowly.Must("exec", "api", "--", "/bin/busybox", "seq", "1000000").Prints("1000000").Omits("error")
}

func TestSoakWatchOutlivesItsConnections(t *testing.T) {
	labtest.Soak(t)
	app := syncedSample(t, "false")
	w := startWatch(t, app)
	deploys := func(page string) {
		t.Helper()
		w.after(func() { app.Edit("api", page) })
		everyPod(t, app, "cat /www/index.html", page)
	}
	harness.Restart(t, "buildkitd")
	harness.Restart(t, "containerd", "node1")
	deploys("after the restarts")

	t.Log("deploy.yaml names another account")
	w.after(func() { app.Configure("ssh: {user: deploy}") })
	relays := app.Exec("pgrep", "-a", "-P", w.PID(), "-x", "ssh")
	harness.Equal(t, "relays, and those with sudo", []int{strings.Count(relays, "\n") + 1, strings.Count(relays, " sudo ") + strings.Count(relays, "'sudo'")}, []int{2, 2})

	t.Log("a node joins")
	harness.AddNode(t, "node3", "")
	w.after(func() { app.Edit("api", "on three nodes") })
	harness.Equal(t, "images on node3", len(app.NodeImages("node3")), 1)
	w.Interrupt()
	w.Wait().Exits(130).Omits("error:")
}

func TestSoakForwardThroughACutLink(t *testing.T) {
	labtest.Soak(t)
	app := syncedSample(t, "false")
	app.AddManifest("service", harness.ServiceManifest("api"))
	app.Up()
	forwarder := app.Start("forward")
	forwarder.Await("forwarding")
	forwarder.Await("→") // the addresses come through another pipe
	url := forwardedURL.FindString(forwarder.Output())
	awaitURL(t, url, "api v1")
	fetch := func() {
		t.Helper()
		page, err := harness.FetchSlowly(url)
		harness.Check(t, err)
		harness.Equal(t, "page", page, "api v1")
	}
	for _, node := range harness.Nodes {
		restore := harness.Link(t, node, "cut")
		fetch()
		restore()
	}
	harness.Restart(t, "apiserver")
	fetch()
	forwarder.Interrupt()
	forwarder.Wait().Exits(130).Omits("warning")
}

func TestSoakSyncThroughHelperPods(t *testing.T) {
	labtest.Soak(t)
	app := withHelperImage(t)
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
	onEveryNode(app)
	app.Configure("via: pod\nssh: {port: 1} # no ssh is needed")
	w := startDev(t, app)
	helpers := app.Kubectl("-n", "shipit-helper", "get", "pods", "-o", "name")
	app.Edit("api", "synced")
	w.Await("index.html to 2 containers")
	everyPod(t, app, "cat /www/index.html", "synced")
	w.after(func() { app.Append(apiDockerfile, "ENV A=1") })
	harness.Equal(t, "helpers after a deploy", app.Kubectl("-n", "shipit-helper", "get", "pods", "-o", "name"), helpers)
	w.Interrupt()
	w.Wait().Exits(130)
	awaitHelpersGone(t, app)
}

func TestSoakSyncWithOnlyCtr(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	const account = `useradd --no-log-init --password '*' --create-home --home-dir /run/$0 $0
install -D -o $0 -m 600 /run/deploy/.ssh/authorized_keys /run/$0/.ssh/authorized_keys
echo "$0 ALL=(ALL) NOPASSWD: $(command -v ctr)" >/etc/sudoers.d/$0`
	for _, node := range harness.Nodes {
		harness.Lab(t, "on", node, "sh", "-ec", account, "onlyctr")
		t.Cleanup(func() {
			harness.Lab(t, "on", node, "sh", "-c", "rm -r /etc/sudoers.d/$0 /run/$0; userdel --force $0", "onlyctr")
		})
	}
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
	onEveryNode(app)
	app.Configure("ssh: {user: onlyctr}")
	w := startDev(t, app)
	w.after(func() { app.Edit("api", "with no tar") })
	w.Await("only ctr may be used, and the container's sh and tar failed")
	everyPod(t, app, "cat /www/index.html", "with no tar")

	w.after(func() { installApplets(app) })
	pods := app.PodIDs("api")
	app.Edit("api", "by tar")
	w.Await("index.html to 2 containers")
	everyPod(t, app, "cat /www/index.html", "by tar")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)
}

// inotifyScript prints the content of each file that appears in /app, as soon as it does.
const inotifyScript = `import ctypes, os, struct
libc, created, moved_here = ctypes.CDLL(None), 0x100, 0x80
fd = libc.inotify_init()
libc.inotify_add_watch(fd, b"/app", created | moved_here)
print("watching", flush=True)
while True:
    events = os.read(fd, 65536)
    while events:
        length = struct.unpack_from("iIII", events)[3]
        name, events = events[16:16 + length].rstrip(b"\0").decode(), events[16 + length:]
        print(os.environ["NODE"], "sees", name, open("/app/" + name).read(), flush=True)
`

func TestSoakSyncFiresInotify(t *testing.T) {
	labtest.Soak(t)
	harness.Lab(t, "push-images")
	app := syncedSample(t, "true")
	app.Write(apiSource+"watch.py", inotifyScript)
	app.Write(apiDockerfile, "FROM workstation:5000/flask:12\nCOPY "+apiSource+" /app/\nCMD [\"python3\", \"/app/watch.py\"]\n")
	app.Container("api", "env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]")
	w := startDev(t, app)
	harness.Eventually(t, "both programs to watch", func() bool { return strings.Count(w.Output(), "| watching\n") == len(harness.Nodes) })
	for _, name := range []string{"index.html", "new.txt"} {
		app.Write(apiSource+name, "saved")
		for _, node := range harness.Nodes {
			w.Await(node + " sees " + name + " saved")
		}
	}
}
