package e2e

import (
	"bytes"
	"encoding/base64"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
)

// withKey gives the app as its owner runs it, and as someone does who has another key.
func withKey(t *testing.T, app *harness.App) (key sopstest.Key, owner, stranger *harness.App) {
	key = sopstest.NewKey(t)
	return key, app.With("SOPS_AGE_KEY_FILE=" + key.File), app.With("SOPS_AGE_KEY_FILE=" + sopstest.NewKey(t).File)
}

// wrapProgram puts a script ahead of a program on the PATH, and returns that setting.
func wrapProgram(t *testing.T, program, script string) string {
	dir := t.TempDir()
	path, err := exec.LookPath(program)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\n"+script+"\nexec "+path+" \"$@\"\n"), 0o755))
	return "PATH=" + dir + ":" + os.Getenv("PATH")
}

func secretYAML(name, key, value string) string {
	return "apiVersion: v1\nkind: Secret\nmetadata:\n  name: " + name + "\nstringData:\n  " + key + ": " + value + "\n"
}

func secretData(app *harness.App, name string) map[string]string {
	data := map[string]string{}
	for key, value := range app.Secret(name).Data {
		data[key] = string(value)
	}
	return data
}

func withBase64(values ...string) []string {
	for _, value := range values {
		values = append(values, base64.StdEncoding.EncodeToString([]byte(value)))
	}
	return values
}

// noFileHas fails the test if a file below the folders has one of the values.
func noFileHas(t *testing.T, values []string, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		harness.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := os.ReadFile(path)
			for _, value := range values {
				harness.Equal(t, path+" has "+value, bytes.Contains(content, []byte(value)), false)
			}
			return err
		}))
	}
}

func TestSoakSOPSEnvFileAndBuildSecret(t *testing.T) {
	labtest.Soak(t)
	const first, second, token = "first pass#w0rd", "s3cond-passw0rd", "build-token-77aa"
	hidden := withBase64(first, second, token)
	scratch := t.TempDir()
	runs := filepath.Join(t.TempDir(), "runs")
	key, app, stranger := withKey(t, harness.Sample(t, "api").With("TMPDIR="+scratch, "SHIPIT_CACHE_DIR="+scratch+"/cache"))
	app.Replace(apiYAML, settingsIn, "envFrom: [{secretRef: {name: keys}}]")
	startWith(app, "api", `echo "$PASSWORD" | /bin/busybox tee /www/env`)
	app.Append("deploy.yaml", "    secrets: {token: {file: token.enc}}")
	app.Append("services/api/Dockerfile", "COPY keys.env token.enc /\n"+
		`RUN --mount=type=secret,id=token ["/bin/busybox", "sh", "-c", "echo token: $(/bin/busybox cat /run/secrets/token); /bin/busybox wc -c </run/secrets/token >/www/size"]`)
	app.Configure("secrets: {keys: {envFile: keys.env}, again: {envFile: keys.env, keys: [PASSWORD]}}\nhooks: {prepare: [{run: 'true'}]}")
	app.Write("token.enc", key.Encrypt("binary", token))
	app.Write("keys.env", key.Encrypt("dotenv", "# the keys\nexport PASSWORD=\""+first+"\"\nLINES=\"one\\ntwo\"\nBLANK=\n"))

	stranger.Run("up").Exits(1).Says("no key for keys.env", "SOPS_AGE_KEY_FILE")
	app.With(wrapProgram(t, "sops", "echo >>"+runs)).Up("-v").Says("token: ***").Omits(hidden...).Omits("copies secrets", "warning")
	counted, err := os.ReadFile(runs)
	harness.Check(t, err)
	harness.Equal(t, "runs of sops for two files", len(counted), 2)
	harness.Equal(t, "the Secret", secretData(app, "keys"), map[string]string{"PASSWORD": first, "LINES": "one\ntwo", "BLANK": ""})
	harness.Equal(t, "the pod's password and the token's size", app.Get("api", "/env")+" "+app.Get("api", "/size"), first+" 16")
	app.Must("show", "1", "--patch").Prints("keys.env", "token.enc").Omits(hidden...)

	stranger.Up().Says("warning: secret keys", "no key for keys.env", "the live ones are kept").Prints("nothing changed")
	stranger.Must("logs").Prints("***").Omits(hidden...)
	stranger.Must("render").Prints("PASSWORD: '***'", "LINES: '***'")
	stranger.Run("render", "--show-secrets").Exits(1).Says("no key for keys.env")
	app.Must("render", "--show-secrets").Prints(hidden[3])

	app.Write("keys.env", key.Encrypt("dotenv", "PASSWORD="+second+"\nNEW=value\n"))
	stranger.Run("up").Exits(1).Says("the live Secret lacks NEW")
	app.Must("diff").Prints("secret/keys").Omits(hidden...)
	app.Up().Omits(hidden...)
	harness.Equal(t, "the pod's new password", app.Get("api", "/env"), second)

	app.Write("keys.env", regexp.MustCompile(`(?m)^NEW=.*\n`).ReplaceAllString(app.Read("keys.env"), ""))
	app.Run("up").Exits(1).Says("keys.env", "MAC mismatch").Omits("kept")
	app.Write("keys.env", regexp.MustCompile(`(?m)^sops_.*\n`).ReplaceAllString(app.Read("keys.env"), ""))
	app.Run("up").Exits(1).Says("PASSWORD is SOPS ciphertext")
	harness.Equal(t, "the live password", secretData(app, "keys")["PASSWORD"], second)

	noFileHas(t, hidden, scratch, app.Path("."))
	objects := app.Git("cat-file", "--batch-all-objects", "--batch")
	for _, value := range hidden {
		harness.Equal(t, "git has "+value, strings.Contains(objects, value), false)
	}
}

func TestSOPSInAKustomization(t *testing.T) {
	t.Parallel()
	const binary = "\x00\xffkey\n"
	hidden := withBase64("flux-value", "patch-value", "env-value", "rotated-value")
	key, app, stranger := withKey(t, configOnlyApp(t))
	app.Write("deploy.yaml", "name: {{app}}\noverlay: k8s\n")
	app.Write("k8s/kustomization.yaml", `namespace: {{app}}
resources: [page.yaml, flux.sops.yaml, reader.yaml]
patches: [{path: patch.yaml}]
secretGenerator: [{name: made, envs: [made.env], files: [store=store.enc], literals: [USER=one]}]
`)
	app.Write("k8s/reader.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: reader}, spec: {replicas: 0, selector: {matchLabels: {app: reader}},
  template: {metadata: {labels: {app: reader}}, spec: {containers: [{name: app, image: absent, envFrom: [{secretRef: {name: made}}]}]}}}}`)
	app.Write("k8s/flux.sops.yaml", key.Encrypt("yaml", secretYAML("flux", "a", "flux-value")+"---\n"+strings.Replace(secretYAML("next", "a", "MDEyMw=="), "stringData", "data", 1), sopstest.FluxStyle...))
	app.Write("k8s/patch.yaml", key.Encrypt("yaml", secretYAML("flux", "b", "patch-value"), sopstest.FluxStyle...))
	app.Write("k8s/made.env", key.Encrypt("dotenv", "# note\nMADE=env-value\n"))
	app.Write("k8s/store.enc", key.Encrypt("binary", binary))
	app.Commit("First")
	made := func() string {
		return app.Deployment("reader").Spec.Template.Spec.Containers[0].EnvFrom[0].SecretRef.Name
	}

	stranger.Run("up").Exits(1).Says("no key for k8s/", "no live Secret")
	app.Up().Omits(hidden...)
	generated := made()
	whole := func() {
		t.Helper()
		harness.Equal(t, "the patched Secret", secretData(app, "flux"), map[string]string{"a": "flux-value", "b": "patch-value"})
		harness.Equal(t, "the second document", secretData(app, "next"), map[string]string{"a": "0123"})
		harness.Equal(t, "the generated Secret", secretData(app, made()), map[string]string{"MADE": "env-value", "store": binary, "USER": "one"})
		harness.Equal(t, "its name", made(), generated)
	}
	whole()

	stranger.Up().Says("secret flux", "secret "+generated, "the live ones are kept").Prints("nothing changed")
	stranger.Must("status").Omits("differs", "unknown")
	stranger.Run("doctor").Prints("no key for k8s/")
	stranger.Must("render").Prints("name: flux", "MADE: '***'").Omits("ENC[", "shipit-encrypted")
	stranger.Run("render", "--show-secrets").Exits(1).Says("no key")
	writeConfigMap(app, "page", "two")
	stranger.Up()
	harness.Equal(t, "the page", app.ConfigMap("page").Data["text"], "two")
	whole()
	app.Up().Prints("nothing changed")

	app.Replace("k8s/kustomization.yaml", "USER=one", "USER=two") // the name's hash cannot be told
	stranger.Run("up").Exits(1).Says("no key for k8s/")
	app.Write("k8s/made.env", key.Encrypt("dotenv", "MADE=rotated-value\n"))
	app.Up().Omits(hidden...)
	harness.Equal(t, "the rotated value", secretData(app, made())["MADE"], "rotated-value")
	stranger.Must("rollback")
	whole()

	app.Replace("k8s/flux.sops.yaml", "name: next", "name: renamed")
	app.Run("up").Exits(1).Says("flux.sops.yaml", "MAC mismatch", "sops --rotate --in-place --ignore-mac k8s/flux.sops.yaml")
	app.Exec("env", "SOPS_AGE_KEY_FILE="+key.File, "sops", "--rotate", "--in-place", "--ignore-mac", "k8s/flux.sops.yaml")
	app.Must("render").Prints("name: renamed")
	stranger.Must("down", "--yes")
	harness.Equal(t, "the Secret is left", app.Exists("secret/flux"), false)
}

func TestSOPSWhereNoLiveSecretCanStandIn(t *testing.T) {
	t.Parallel()
	hidden := withBase64("whole-value", "setting-one", "setting-two")
	key, app, stranger := withKey(t, configOnlyApp(t))
	app.Write("deploy.yaml", "name: {{app}}\noverlay: k8s\n")
	settings := func(value string) {
		app.Write("k8s/settings.yaml", key.Encrypt("yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {url: db://"+value+"}}", sopstest.FluxStyle...))
	}
	settings("setting-one")
	app.Write("k8s/whole.yaml", key.Encrypt("yaml", "{apiVersion: v1, kind: Secret, metadata: {name: whole, namespace: "+app.Name+"}, stringData: {a: whole-value}}"))
	app.Replace("k8s/page.yaml", "name: page", "name: page, namespace: {{app}}")
	app.Commit("First")
	app.Up().Omits(hidden...)
	harness.Equal(t, "the values", secretData(app, "whole")["a"]+" "+app.ConfigMap("settings").Data["url"], "whole-value db://setting-one")
	app.Must("render").Prints("url: '***'", "name: whole").Omits(hidden...)

	settings("setting-two")
	app.Must("diff").Prints("(before)", "(after)").Omits(hidden...)
	app.Must("diff", "-o", "json").Omits(hidden...)
	before := app.State()
	stranger.Run("up").Exits(1).Says("no key for k8s/")
	harness.Equal(t, "the objects", app.State(), before)
	app.Up()

	bin := t.TempDir()
	git, err := exec.LookPath("git")
	harness.Check(t, err)
	harness.Check(t, os.Symlink(git, filepath.Join(bin, "git")))
	withoutSOPS := app.With("PATH=" + bin)
	withoutSOPS.Run("up").Exits(1).Says("is encrypted with SOPS", "install it")
	for _, other := range []*harness.App{stranger, withoutSOPS} {
		other.Must("render").Says("k8s/whole.yaml", "left out").Prints("name: page", "url: '***'").Omits("ENC[")
		other.Must("status").Prints("release 2")
	}
	withoutSOPS.Must("rollback")
	harness.Equal(t, "the setting", app.ConfigMap("settings").Data["url"], "db://setting-one")
	stranger.Must("down", "--yes")
	harness.Equal(t, "the Secret is left", app.Exists("secret/whole"), false)
}

func TestDiffHidesTheLastValuesOfAGeneratedConfigMap(t *testing.T) {
	t.Parallel()
	key, app, stranger := withKey(t, configOnlyApp(t))
	app.Configure("keep: 1")
	app.Write("k8s/kustomization.yaml", "configMapGenerator: [{name: settings, envs: [settings.env]}]")
	app.Write("k8s/settings.env", key.Encrypt("dotenv", "A=first-value\nB=dropped-value\n"))
	app.Commit("First")
	app.Up()
	stranger.Run("up").Exits(1).Says("no key for k8s/settings.env")
	app.Write("k8s/settings.env", key.Encrypt("dotenv", `A=second\nvalue`))
	app.Must("diff").Says("does not turn into a line break").Prints("-  B: '***'").Omits("first-value", "dropped-value", "second")
}

func TestSOPSValuesOfHelmChartsStayOffTheDisk(t *testing.T) {
	t.Parallel()
	hidden := withBase64("first-value", "second-value")
	scratch := t.TempDir()
	key, app, stranger := withKey(t, configOnlyApp(t).With("TMPDIR="+scratch, "SHIPIT_CACHE_DIR="+scratch+"/cache"))
	app.Write("k8s/charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}")
	app.Write("k8s/charts/db/values.yaml", "{a: default, b: default, c: default}")
	app.Write("k8s/charts/db/templates/secret.yaml", secretYAML("db", "all", `{{ printf "%s %s %s" .Values.a .Values.b .Values.c }}`)+
		"{{ if .Values.fail }}{{ fail .Values.a }}{{ end }}")
	app.Write("k8s/kustomization.yaml", "helmCharts: [{name: db, releaseName: db, valuesFile: one.yaml, valuesInline: {c: inline}, additionalValuesFiles: [two.yaml]}]")
	app.Write("k8s/one.yaml", key.Encrypt("yaml", "{a: first-value, b: lost, c: lost}"))
	app.Write("k8s/two.yaml", key.Encrypt("yaml", "{b: second-value}"))
	app.Commit("First")

	app.Up().Omits(hidden...)
	noFileHas(t, hidden, scratch, app.Path("."))
	harness.Equal(t, "the values", secretData(app, "db")["all"], "first-value second-value inline")
	stranger.Up().Prints("nothing changed").Says("no key")
	app.Write("k8s/charts/db/templates/more.yaml", "# The last render no longer stands in.\n")
	stranger.Run("up").Exits(1).Says("no key for k8s/")
	stranger.Must("render").Prints("name: db")
	app.Replace("k8s/kustomization.yaml", "c: inline", "fail: true")
	app.Run("up").Exits(1).Says("***").Omits(hidden...)
}

func TestCiphertextReachesTheClusterOnlyOnPurpose(t *testing.T) {
	t.Parallel()
	key, app, stranger := withKey(t, harness.Folder(t))
	app.Write("deploy.yaml", "name: app\nnamespace: app\noverlay: k8s\n")
	operator := key.Encrypt("yaml", "{apiVersion: isindir.github.com/v1alpha3, kind: SopsSecret, metadata: {name: a}, spec: {secretTemplates: [{name: b}]}}", "--encrypted-suffix", "Templates")
	app.Write("k8s/operator.yaml", operator)
	app.Write("k8s/sealed.yaml", "{apiVersion: bitnami.com/v1alpha1, kind: SealedSecret, metadata: {name: a}, spec: {encryptedData: {b: AgBy3i4OJSWK}}}")
	for _, user := range []*harness.App{app, stranger} {
		user.Must("render").Prints("AgBy3i4OJSWK", "name: ENC[", "mac: ENC[").Omits("warning")
	}

	flux := key.Encrypt("yaml", secretYAML("cut", "a", "value"), sopstest.FluxStyle...)
	app.Write("k8s/cut.yaml", flux[:strings.Index(flux, "sops:")])
	app.Run("render").Exits(1).Says("secret/cut has SOPS ciphertext")

	app.Write("k8s/kustomization.yaml", "generators: [generator.yaml]")
	app.Write("k8s/generator.yaml", "apiVersion: viaduct.ai/v1\nkind: ksops\nmetadata:\n  name: a\nfiles: [cut.yaml]\n")
	app.Run("render").Exits(1).Says("generator.yaml", "ksops", "under resources")
}

func TestWatchDecryptsAnEdit(t *testing.T) {
	t.Parallel()
	key, app, _ := withKey(t, configOnlyApp(t))
	runs := filepath.Join(t.TempDir(), "runs")
	app.Configure("secrets: {keys: {envFile: keys.env, keys: {A: {}, B: {file: b.txt}, C: {command: 'echo >>" + runs + "; echo third'}}}}")
	app.Write("keys.env", key.Encrypt("dotenv", "A=first\n"))
	app.Write("b.txt", "first")
	app.Write("k8s/flux.yaml", key.Encrypt("yaml", secretYAML("flux", "a", "first"), sopstest.FluxStyle...))
	app.Commit("First")
	w := startWatch(t, app)
	w.after(func() { app.Write("keys.env", key.Encrypt("dotenv", "A=second\n")) })
	w.after(func() { app.Write("b.txt", "second") })
	harness.Equal(t, "the Secret", secretData(app, "keys"), map[string]string{"A": "second", "B": "second", "C": "third"})
	w.after(func() {
		app.Write("k8s/flux.yaml", key.Encrypt("yaml", secretYAML("flux", "a", "second"), sopstest.FluxStyle...))
	})
	harness.Equal(t, "the manifest's Secret", secretData(app, "flux")["a"], "second")
	counted, err := os.ReadFile(runs)
	harness.Check(t, err)
	harness.Equal(t, "runs of the command", len(counted), 1)
	w.Interrupt()
	w.Wait()
}
