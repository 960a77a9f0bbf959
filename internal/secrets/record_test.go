package secrets

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
	"github.com/shipit-k8s/shipit/overlay"
)

// deploy records a release of the Secret db, as a machine that has the key does, and makes the Secret live.
func deploy(t *testing.T, cluster *Deployed, secret config.Secret, status release.Status, taken map[manifest.Key]bool) {
	t.Helper()
	app, _ := appWith(secret)
	made, _, err := app.Make(t.Context(), "ns", *cluster, true)
	if err != nil {
		t.Fatal(err)
	}
	cluster.History = append(cluster.History, &release.Record{
		Number: cluster.History.Next(), Status: status, Applied: true,
		Encrypted: app.Record(Release{Deployed: Deployed{History: cluster.History, Live: cluster.Live, Taken: taken}, Secrets: made}),
	})
	cluster.Live = manifest.SetOf(made)
}

func TestLiveValuesStandInOnlyForTheDeployedCiphertext(t *testing.T) {
	key, stranger, dir := useKey(t), sopstest.NewKey(t), t.TempDir()
	takes := func(file, variable string) config.Secret {
		return config.Secret{EnvFile: file, Keys: keys{"PASSWORD": {From: variable}}}
	}
	first := takes(write(t, dir+"/first.env", key.Encrypt("dotenv", "A=one\nB=two\n")), "A")
	second := takes(write(t, dir+"/second.env", key.Encrypt("dotenv", "A=three\nB=two\n")), "A")
	cluster := &Deployed{}
	withoutKey := func(secret config.Secret, want string) {
		t.Helper()
		t.Setenv("SOPS_AGE_KEY_FILE", stranger.File)
		defer t.Setenv("SOPS_AGE_KEY_FILE", key.File)
		app, _ := appWith(secret)
		_, kept, err := app.Make(t.Context(), "ns", *cluster, true)
		_, notDeployed := errors.AsType[*NotDeployedError](err)
		if want == "" && (err != nil || len(kept) != 1) || want != "" && (!notDeployed || !strings.Contains(err.Error(), want)) {
			t.Errorf("after release %d: got %v, want %q", len(cluster.History), err, want)
		}
	}

	deploy(t, cluster, first, release.Healthy, nil)
	withoutKey(first, "")
	withoutKey(second, "differs from release 1")
	withoutKey(takes(first.EnvFile, "B"), "differs from release 1")

	deploy(t, cluster, first, release.Failed, nil)
	withoutKey(first, "")
	deploy(t, cluster, second, release.Healthy, map[manifest.Key]bool{}) // --only, without the Secret
	withoutKey(first, "")
	withoutKey(second, "differs from release 3")
	cluster.Taken = map[manifest.Key]bool{}
	withoutKey(second, "")
	cluster.Taken = nil

	deploy(t, cluster, second, release.Interrupted, nil)
	withoutKey(first, "differs from release 4")
	withoutKey(second, "did not succeed")
	deploy(t, cluster, second, release.Healthy, nil)
	withoutKey(second, "")

	// A rollback leaves the values of `secrets:` as they are.
	app, _ := appWith(first)
	live, _ := FromLive("ns", []string{"db"}, cluster.Live)
	equal(t, app.RecordRollback(Release{Deployed: *cluster, Secrets: live}, cluster.History[0]), cluster.History[4].Encrypted)

	cluster.History[4].Encrypted = release.Encrypted{} // as an earlier shipit wrote it
	withoutKey(second, "no release records")
}

func TestLiveValuesDoNotStandInForFilesThatChangedPlaces(t *testing.T) {
	key, stranger, dir := useKey(t), sopstest.NewKey(t), t.TempDir()
	write(t, dir+"/one.env", key.Encrypt("dotenv", "A=first\n"))
	write(t, dir+"/two.env", key.Encrypt("dotenv", "A=second\n"))
	var cluster Deployed
	deploy := func(forDB, forMail string) error {
		write(t, dir+"/kustomization.yaml", "generatorOptions: {disableNameSuffixHash: true}\n"+
			"secretGenerator: [{name: db, envs: ["+forDB+"]}, {name: mail, envs: ["+forMail+"]}]\n")
		app, _ := appWith(config.Secret{})
		loaded, err := app.LoadOverlay(t.Context(), dir, overlay.Options{})
		if err != nil {
			t.Fatal(err)
		}
		objects, err := loaded.Objects(t.Context(), nil)
		if err == nil {
			objects, err = app.KeepLive(objects, cluster)
		}
		if err == nil {
			recorded := app.Record(Release{Deployed: cluster, Manifests: objects})
			record := &release.Record{Number: cluster.History.Next(), Status: release.Healthy, Applied: true, Encrypted: recorded}
			cluster = Deployed{History: append(cluster.History, record), Live: manifest.SetOf(objects)}
		}
		return err
	}
	equal(t, deploy("one.env", "two.env"), nil)
	t.Setenv("SOPS_AGE_KEY_FILE", stranger.File)
	equal(t, deploy("one.env", "two.env"), nil)
	equal(t, cluster.History[1].Encrypted, cluster.History[0].Encrypted)
	if _, refused := errors.AsType[*NotDeployedError](deploy("two.env", "one.env")); !refused {
		t.Error("the swap passed")
	}
}

func TestOnlyValuesThatTheManifestsHoldAreRecorded(t *testing.T) {
	app, _ := appWith(config.Secret{})
	app.Remember([]string{"in-env", "in-url", "whole-value", "in-secrets-only", "on"})
	pod := &manifest.Object{Object: map[string]any{"kind": "Pod", "env": []any{"A=in-env", "on"}}}
	secret := NewSecret("ns", "made", "", map[string]string{"url": "db://me:in-url@db", "key": "whole-value"})
	recorded := app.Record(Release{
		Manifests: []*manifest.Object{pod, secret},
		Secrets:   []*manifest.Object{NewSecret("ns", "db", "", map[string]string{"key": "in-secrets-only"})},
	})
	equal(t, recorded, release.Encrypted{Values: []string{"in-env", "in-url"}})

	c := &console{}
	elsewhere := NewReader(c).For(&config.Config{})
	elsewhere.MaskDeployed(nil, Deployed{History: release.History{{Encrypted: recorded}}})
	equal(t, c.masked, recorded.Values)
}

func TestAValueInASecretAndInAConfigMapIsHiddenWithoutItsFile(t *testing.T) {
	app, _ := appWith(config.Secret{})
	app.Remember([]string{"in-both"})
	settings := &manifest.Object{Object: map[string]any{"kind": "ConfigMap", "data": map[string]any{"url": "db://in-both"}}}
	objects := []*manifest.Object{settings, NewSecret("ns", "made", "", map[string]string{"key": "in-both"})}
	recorded := app.Record(Release{Manifests: objects})

	elsewhere := NewReader(&console{}).For(&config.Config{})
	elsewhere.MaskDeployed(objects, Deployed{History: release.History{{Encrypted: recorded}}})
	_, shown := elsewhere.HideDecrypted(objects, nil, settings)
	equal(t, manifest.Data(shown)["url"], "db://***")
}

func TestNamesAndSpelledOutSettingsAreNotMasked(t *testing.T) {
	t.Setenv("FROM_VARIABLE", "variable-value")
	file := write(t, t.TempDir()+"/deploy.yaml", "HOST: db.example\nTOKEN: spelled-token\n")
	c := &console{}
	app := NewReader(c).For(&config.Config{Name: "shop", File: file, Secrets: map[string]config.Secret{"db": {Keys: keys{
		"HOST": {Value: "db.example"}, "TOKEN": {Value: "spelled-token"}, "USER": {Value: "shop"}, "OTHER": {From: "FROM_VARIABLE"},
	}}}})
	app.MaskLocal(t.Context(), nil)
	app.MaskObjects([]*manifest.Object{NewSecret("ns", "postgres-login", "", map[string]string{"user": "postgres", "password": "hunter2"})})
	equal(t, c.masked, []string{"hunter2", "spelled-token", "variable-value"})
}

func TestADiffHidesThePreviousValueToo(t *testing.T) {
	app := NewReader(&console{}).For(&config.Config{})
	app.Remember([]string{"new-password"})
	settings := func(password string) *manifest.Object {
		return &manifest.Object{Object: map[string]any{"kind": "ConfigMap", "data": map[string]any{"url": "db://" + password, "mode": "fast"}}}
	}
	before, after := app.HideDecrypted(nil, settings("old-password"), settings("new-password"))
	equal(t, fmt.Sprint(manifest.Data(before), manifest.Data(after)), "map[mode:fast url:*** (before)] map[mode:fast url:db://*** (after)]")
}

func TestAValueThatHasBecomeANumberIsHiddenWithoutItsFile(t *testing.T) {
	app, _ := appWith(config.Secret{})
	app.Remember([]string{"31877"})
	service := func(port int64) *manifest.Object {
		return &manifest.Object{Object: map[string]any{"kind": "Service", "nodePort": port, "port": int64(8080)}}
	}
	recorded := app.Record(Release{Manifests: []*manifest.Object{service(31877)}})

	elsewhere := NewReader(&console{}).For(&config.Config{})
	elsewhere.MaskDeployed(nil, Deployed{History: release.History{{Encrypted: recorded}}})
	before, after := elsewhere.HideDecrypted(nil, service(31866), service(31877))
	equal(t, before.Object, map[string]any{"kind": "Service", "nodePort": "*** (before)", "port": int64(8080)})
	equal(t, after.Object, map[string]any{"kind": "Service", "nodePort": "*** (after)", "port": int64(8080)})
}

func TestAPasswordInsideAValueIsMaskedAloneToo(t *testing.T) {
	for value, want := range map[string][]string{
		"postgres://app:p%40ss-w0rd@db/shop":           {"p%40ss-w0rd", "p@ss-w0rd"},
		"redis://:0pen-sesame@cache":                   {"0pen-sesame"},
		`{"user": "john-doe", "password": "f00-bar9"}`: {"f00-bar9"},
		"host=db password=0pen-sesame sslmode=off":     {"0pen-sesame"},
		"postgres://postgres:postgres@db":              nil,
		"token: ${FROM_ELSEWHERE}":                     nil,
		"http://shop.example:8080/users/me@home":       nil,
	} {
		app, c := appWith(config.Secret{})
		app.MaskObjects([]*manifest.Object{NewSecret("ns", "db", "", map[string]string{"key": value})})
		equal(t, c.masked, slices.Sorted(slices.Values(append(want, value))))
	}
}

func TestAChartsErrorHidesItsPasswords(t *testing.T) {
	file := write(t, t.TempDir()+"/deploy.yaml", "set: {auth.password: ${A}, host: ${B}, secretKey: admin-key}")
	set := []config.ChartValue{
		{Path: "auth.password", Value: "0pen, sesame"},
		{Path: "host", Value: "shop.example"},
		{Path: "secretKey", Value: "admin-key"},
	}
	app := NewReader(&console{}).For(&config.Config{File: file, Charts: map[string]config.Chart{"db": {Set: set}}})
	encrypted := useKey(t).Encrypt("yaml", "pin: 98765432\n")
	_, _, err := app.Decrypt(t.Context(), "values.yaml", []byte(encrypted))
	equal(t, err, nil)
	message := fmt.Sprint("0pen, sesame at shop.example, admin-key ", 98765432.0)
	equal(t, app.Redact(message), "*** at shop.example, admin-key ***")
}
