package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestSoakTutorialsDeployOnStandIns(t *testing.T) {
	labtest.Soak(t)
	for name, page := range harness.Tutorials {
		t.Run(name, func(t *testing.T) {
			app := harness.Tutorial(t, name)
			serves := func(text string) {
				t.Helper()
				harness.Eventually(t, "the page to say "+text, func() bool {
					got, _ := harness.FetchURL("http://" + app.ServiceAddress(app.Name))
					return strings.Contains(got, text)
				})
			}
			app.Up()
			serves("first version")
			app.Replace(page, "first version", "second version")
			app.Up()
			serves("second version")
			app.Must("rollback")
			serves("first version")
		})
	}
}
