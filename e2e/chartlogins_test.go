package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// behindLogin serves a handler to the user cook with the password open-sesame, and returns its host.
func behindLogin(t *testing.T, next http.Handler) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "cook" || password != "open-sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestChartsAreFetchedWithTheUsersLoginsAndPlugins(t *testing.T) {
	t.Parallel()
	publisher := harness.Empty(t)
	writeChart(publisher, "db", plainConfigMap("db", "fetched"))
	publisher.Exec("helm", "package", "db")
	publisher.Exec("helm", "repo", "index", ".")
	publisher.Exec("helm", "push", "db-1.0.0.tgz", "oci://workstation:5000/"+publisher.Name, "--plain-http")
	publisher.Write("plugin/plugin.yaml", "{name: disk, version: 1.0.0, downloaders: [{command: get, protocols: [disk]}]}")
	publisher.Write("plugin/get", "#!/bin/sh\ncat \"${4#disk://home}\"\n")
	harness.Check(t, os.Chmod(publisher.Path("plugin/get"), 0o755))

	registry := behindLogin(t, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "workstation:5000"}))
	repository := "http://" + behindLogin(t, http.FileServer(http.Dir(publisher.Dir)))
	inRegistry := fmt.Sprintf(`chart: "oci://%s/%s/db", plainHTTP: true`, registry, publisher.Name)
	login := base64.StdEncoding.EncodeToString([]byte("cook:open-sesame"))
	const credentials = " --username cook --password open-sesame"
	for name, test := range map[string]struct{ source, refusal, setup string }{
		"helm registry login": {inRegistry, "credential", "helm registry login --plain-http " + registry + credentials},
		"docker login": {inRegistry, "credential",
			fmt.Sprintf(`echo '{"auths": {%q: {"auth": %q}}}' >"$DOCKER_CONFIG/config.json"`, registry, login)},
		"helm repo add": {`chart: db, repo: "` + repository + `"`, "401", "helm repo add home " + repository + credentials},
		"a plugin": {`chart: db, repo: "disk://home` + publisher.Dir + `"`, "`helm plugin install`",
			"helm plugin install " + publisher.Path("plugin")},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			settings := []string{
				"HELM_CONFIG_HOME=" + home, "HELM_DATA_HOME=" + home, "HELM_CACHE_HOME=" + home, "DOCKER_CONFIG=" + home,
			}
			app := harness.Folder(t).With(append(settings, "KUBECONFIG="+os.DevNull)...)
			app.Write("deploy.yaml", "name: shop\ncharts:\n  db: {"+test.source+", version: 1.0.0}\n")
			app.Run("render").Exits(1).Says(test.refusal)
			app.Exec("env", append(settings, "sh", "-c", test.setup)...)
			app.Must("render").Prints("value: fetched").Omits("open-sesame")
		})
	}
}
