package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestSoakExecAndTasksGetAllOfTheirInput(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Configure(`tasks:
  load: {from: deployment/api, command: [/bin/busybox, sh, -c, 'exec >/file 2>&1; cat; test $(wc -c </file) = 20000000']}
  peek: {from: deployment/api, command: [/bin/busybox, head, -c, "1"]}`)
	app.Up()
	piped := app.Through("sh", "-c", `head -c 20000000 /dev/zero | "$@"`, "sh")
	piped.Must("exec", "api", "--", "/bin/busybox", "sh", "-c", "cat >/file")
	app.Must("exec", "api", "--", "/bin/busybox", "wc", "-c", "/file").Prints("20000000")
	piped.Must("run", "load")

	t.Log("a command may leave its input unread")
	for range 5 { // a lost status showed only at times
		piped.Must("exec", "api", "--", "/bin/busybox", "head", "-c", "1")
	}
	// A task has no shell around it, so the node may reset a connection with unread input. That looks like any other cut.
	if peeked := piped.Run("run", "peek"); peeked.Code != 0 {
		peeked.Exits(1).Says("may be cut short")
	}
	app.Through("sh", "-c", `echo unread | "$@"`, "sh").Must("run", "peek")

	t.Log("with no shell, the input is whole or the command fails")
	app.Must("exec", "api", "--", "/bin/busybox", "ln", "-s", "busybox", "/bin/dd")
	if copied := piped.Run("exec", "api", "--", "/bin/dd", "of=/copy"); copied.Code != 0 {
		copied.Exits(1).Says("input")
	} else {
		app.Must("exec", "api", "--", "/bin/busybox", "wc", "-c", "/copy").Prints("20000000")
	}

	// The command closes its output at once, and ends after the slow input has.
	app.Must("exec", "api", "--", "/bin/busybox", "ln", "-s", "busybox", "/bin/env")
	slow := app.Through("sh", "-c", `(for i in 1 2 3 4 5 6; do sleep 0.5; echo $i; done) | "$@"`, "sh")
	slow.Run("exec", "api", "--", "/bin/env", "/bin/busybox", "sh", "-c", "exec >/slow 2>&1; cat; sleep 4").
		Exits(1).Says("closed its output")

	unreadable := app.Through("sh", "-c", `"$@" <k8s`, "sh")
	unreadable.Run("exec", "api", "--", "/bin/busybox", "cat").Exits(1).Says("reading the input")
	unreadable.Run("run", "peek").Exits(1).Says("reading the input")
}

func TestDisruptExecFailsWhenItsOutputIsCut(t *testing.T) {
	app := harness.Sample(t, "api")
	app.Up()
	dump := app.Start("exec", "api", "--", "/bin/busybox", "sh", "-c", "echo begun; sleep 600; echo ended")
	dump.Await("begun")
	harness.Restart(t, "containerd", app.Pods("api")[0].Spec.NodeName)
	harness.Equal(t, "the output", strings.TrimSpace(dump.Wait().Exits(1).Says("cut short").Stdout), "begun")
}
