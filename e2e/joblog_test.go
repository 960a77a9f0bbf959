package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestAJobsLogIsCleanedAndAPipedDumpIsWhole(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Configure("secrets: {token: {keys: [TOKEN]}}")
	app.Configure(`tasks: {say: {run: "echo ::error::hidden-value"}}`)
	app.With("TOKEN=hidden-value").Up()
	// Like a runner, the outer shell lacks the variable and reads the step's output.
	logOf := func(step string) string {
		return withScript(app.With("STEP="+step), `log=$(exec env GITHUB_ACTIONS=true sh -ec "$STEP" "$0"); printf %s "$log"`).Must().Stdout
	}
	for _, command := range []string{"$0 run say", "$0 exec api -- /bin/busybox echo ::error::hidden-value"} {
		harness.Equal(t, "the log of "+command, logOf(command), `\::error::***`)
		logOf(command + " | cat >dump")
		harness.Equal(t, "the piped output of "+command, app.Read("dump"), "::error::hidden-value\n")
	}
	// As on macOS or in a container, no runner is seen to read this pipe.
	logOf("$0 exec api -- /bin/busybox sh -c 'echo ::error::hidden-value >&2' 2>&1 >/dev/null | cat >errors")
	harness.Equal(t, "the piped error output", app.Read("errors"), "\\::error::***\n")
}
