package config

import (
	"strings"
	"testing"
)

func resolvePartly(t *testing.T, content string) Partial {
	t.Helper()
	return must(load("/nonexistent/deploy.yaml", content)).ResolvePartly("", testVariables)
}

func TestOnlyValuesThatNeedAnUnsetVariableAreUnknown(t *testing.T) {
	p := resolvePartly(t, minimal+`namespace: ${NS:-shop}
timeout: ${T:-90s}
images:
  api:
    args: {A: "${UNSET}", B: "${GIT_COMMIT}", C: "${EMPTY:?why}"}
    secrets: {s: {file: "${UNSET}"}}
    ssh: ["${UNSET}"]
    contexts: {c: "${UNSET}"}
builderTLS: {cert: c, key: "${UNSET}"}
hooks: {pre: [{from: "${UNSET}"}]}
secrets:
  known: {envFile: "${F:-prod.env}"}
  file: {envFile: "${UNSET}"}
  value: {keys: {K: "${UNSET}"}}
`)
	equal(t, p.Fault, nil)
	c := p.Config
	equal(t, []string{c.Namespace, c.Timeout.String(), c.Secrets["known"].EnvFile}, []string{"shop", "1m30s", "/nonexistent/prod.env"})
	equal(t, c.Images["api"].Args, map[string]string{"B": "1ded273"})
	var keys []string
	for _, u := range p.Unknown {
		keys = append(keys, strings.Join(u.Key, "."))
	}
	equal(t, keys, []string{
		"images.api.args.A", "images.api.args.C", "images.api.secrets.s.file", "images.api.ssh", "images.api.contexts.c",
		"builderTLS.key", "secrets.file.envFile", "secrets.value.keys.K.value", "hooks.pre.from",
	})
	equal(t, p.Require("name", "namespace"), nil)
	if err := p.Require("images"); err == nil || !strings.Contains(err.Error(), "deploy.yaml:7: UNSET is not set") {
		t.Errorf("got %v", err)
	}
	for _, name := range []string{"file", "value"} {
		if err := c.Secrets[name].CheckKnown(); err == nil {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestSecretFilesAreFoundDespiteAFault(t *testing.T) {
	p := resolvePartly(t, "name: a\nvia: nonsense\ntimeout: 300\nsecrets: {a: {envFile: a.env}}\nimages: {b: {secrets: {s: {file: token}}, ssh: [default, k=id]}}")
	if p.Fault == nil {
		t.Error("no fault")
	}
	equal(t, p.Config.SecretFiles(), []SecretFile{
		{"/nonexistent/a.env", "the Secret a"}, {"/nonexistent/token", "the build secret s"}, {"/nonexistent/id", "the ssh mount k"},
	})
}
