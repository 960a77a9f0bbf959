package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestShipitInAHookActsOnTheSameEnvironment(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app = app.With("SHIPIT=" + harness.Binary(t))
	prod := app.Name + "-prod"
	t.Cleanup(func() { app.Kubectl("delete", "namespace", prod, "--ignore-not-found", "--wait=false") })
	app.Replace("k8s/overlays/home/kustomization.yaml", "namespace: {{app}}\n", "")
	app.Write("page", `exec $SHIPIT exec "$@" api -- /bin/busybox cat /www/index.html`)
	app.Configure(`defaultEnvironment: dev
environments:
  dev: {namespace: {{app}}}
  prod: {namespace: {{app}}-prod}
tasks:
  page: cd /; sh "$OLDPWD/page"
  other: cd other; $SHIPIT render`)
	app.Write("other/deploy.yaml", "{name: other, overlay: k8s}")
	app.Write("other/k8s/settings.yaml", plainConfigMap("of-the-other-app", "1"))
	app.Edit("api", "dev's page")
	app.Up()
	app.Edit("api", "prod's page")
	app.Up("prod")

	app.Must("run", "-e", "prod", "page").Prints("prod's page")
	app.Must("run", "-e", "prod", "page", "--", "-e", "dev").Prints("dev's page")
	app.Must("run", "-e", "prod", "other").Prints("of-the-other-app").Omits(prod)
	app.Run("run", "page", "-e", "prod").Exits(2).Says("shipit run -e prod page\n", "shipit run page -- -e prod")

	app.Configure(`secrets: {seen: {keys: {page: {command: sh page}}}}
hooks: {pre: [{run: sh page | tr a-z A-Z}]}`)
	app.Up("prod").Says("| PROD'S PAGE")
	harness.Equal(t, "what the Secret's command saw",
		app.Kubectl("-n", prod, "get", "secret", "seen", "-o", "go-template={{.data.page | base64decode}}"), "prod's page")

	t.Log("a command that would wait for its parent's lock")
	app.Replace("deploy.yaml", "sh page | tr a-z A-Z", "$SHIPIT down --yes")
	app.Edit("api", "never deployed")
	app.Run("up", "prod").Exits(1).Says("holds the lock until the hook has ended")
}
