package config

import (
	"errors"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/project/sops"
	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
)

func TestSecretValues(t *testing.T) {
	file := write(t, t.TempDir()+"/.env", "\ufeffexport A='hunter2 # x'\r\nB=b\r\n")
	environment := variablesOf(map[string]string{"A": "ignored", "C": "c"})
	all := Secret{EnvFile: file}
	equal(t, all.Names(), nil)
	equal(t, must(all.Values(t.Context(), SecretSources{Lookup: environment})), map[string]string{"A": "hunter2 # x", "B": "b"})
	some := Secret{EnvFile: file, Keys: map[string]SecretKey{"X": {From: "A"}, "C": {From: "C"}, "D": {Value: "d"}}}
	equal(t, must(some.Values(t.Context(), SecretSources{Lookup: environment})), map[string]string{"X": "hunter2 # x", "C": "c", "D": "d"})
}

func TestABlankValueInAWholeFileIsKept(t *testing.T) {
	secret := Secret{EnvFile: write(t, t.TempDir()+"/.env", "SMTP_PASSWORD=\nGIT_COMMIT=\n")}
	equal(t, must(secret.Values(t.Context(), SecretSources{Lookup: testVariables})), map[string]string{"SMTP_PASSWORD": "", "GIT_COMMIT": "1ded273"})
}

func TestOnlyTheKeysInUseAreWarnedOf(t *testing.T) {
	file := write(t, t.TempDir()+"/.env", "A=$(cat hunter2)\nB=${hunter2}\n")
	equal(t, len(Secret{EnvFile: file}.Warnings(t.Context())), 2)
	got := Secret{EnvFile: file, Keys: map[string]SecretKey{"X": {From: "B"}}}.Warnings(t.Context())
	if len(got) != 1 || !strings.Contains(got[0], ".env:2: B ") || strings.Contains(got[0], "hunter2") {
		t.Errorf("got %q", got)
	}
}

func TestEncryptedEnvFiles(t *testing.T) {
	key := sopstest.NewKey(t)
	t.Setenv("SOPS_AGE_KEY_FILE", key.File)
	want := map[string]string{"A": "one#1", "B": "two\nlines", "C": "5432"}
	for _, test := range []struct {
		format, plain string
		warnings      int
	}{
		{"dotenv", "export A=\"one#1\"\r\nB=\"two\\nlines\"\r\nC='5432'\r\n", 0},
		{"dotenv", "A=one#1\nB=two\\nlines\nC=5432 # the port\n", 2},
		{"binary", "A=one#1\nB='two\nlines'\nC=5432\n", 0},
		{"yaml", "A: one#1\nB: |-\n  two\n  lines\nC: 5432\n", 0},
		{"json", `{"A": "one#1", "B": "two\nlines", "C": 5432}`, 0},
	} {
		secret := Secret{EnvFile: write(t, t.TempDir()+"/secrets", key.Encrypt(test.format, test.plain))}
		ctx := sops.NewContext(t.Context(), nil)
		equal(t, must(secret.Values(ctx, SecretSources{})), want)
		equal(t, len(secret.Warnings(ctx)), test.warnings)
	}
}

func TestTheEnvironmentDoesNotStandInForAnEncryptedValue(t *testing.T) {
	file := write(t, t.TempDir()+"/secrets.env", sopstest.NewKey(t).Encrypt("dotenv", "A=hunter2\n"))
	t.Setenv("SOPS_AGE_KEY_FILE", sopstest.NewKey(t).File)
	secret := Secret{EnvFile: file, Keys: map[string]SecretKey{"A": {From: "A"}, "B": {From: "B"}}}
	_, err := secret.Values(t.Context(), SecretSources{Lookup: variablesOf(map[string]string{"A": "stale", "B": "b"})})
	missing, ok := errors.AsType[*MissingKeysError](err)
	if !ok || !missing.FileAbsent || missing.NoKey == nil {
		t.Fatalf("got %v", err)
	}
	equal(t, missing.Found, map[string]string{"B": "b"})
}

func TestOnlyASingleLineLosesItsEnd(t *testing.T) {
	for value, want := range map[string]string{"a\n": "a", "a \r\n": "a ", "a\nb\n": "a\nb\n", "\xff\n": "\xff\n", "\x00\n": "\x00\n", "a": "a"} {
		equal(t, TrimLineEnd(value), want)
	}
}

func TestMissingKeys(t *testing.T) {
	dir := t.TempDir()
	file := write(t, dir+"/.env", "A=hunter2\nB=\nc=hunter2\n")
	keys := map[string]SecretKey{"A": {From: "A"}, "B": {From: "B"}, "C": {From: "C"}}
	for _, test := range []struct {
		secret  Secret
		missing []string
		absent  bool
		want    string
	}{
		{Secret{EnvFile: file, Keys: keys}, []string{"B", "C"}, false, "B (it is empty), C (the file has c, in another letter case)"},
		{Secret{EnvFile: dir + "/none", Keys: keys}, []string{"A", "B", "C"}, true, "does not exist"},
		{Secret{EnvFile: dir + "/none"}, nil, true, "does not exist"},
		{Secret{EnvFile: write(t, dir+"/empty", "")}, nil, false, "sets no variable"},
		{Secret{Keys: keys}, []string{"A", "B", "C"}, true, "in the environment"},
		{Secret{Keys: map[string]SecretKey{"A": {From: "EMPTY"}}}, []string{"A"}, false, "A from EMPTY (it is empty)"},
	} {
		_, err := test.secret.Values(t.Context(), SecretSources{Lookup: testVariables})
		missing, ok := errors.AsType[*MissingKeysError](err)
		if !ok || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("got %v, want %q", err, test.want)
		}
		equal(t, missing.Keys, test.missing)
		equal(t, missing.FileAbsent, test.absent)
	}
	_, err := Secret{EnvFile: write(t, file, "A=1\nhunter2\n")}.Values(t.Context(), SecretSources{Lookup: testVariables})
	if fault, ok := errors.AsType[*Error](err); !ok || fault.File != file || fault.Line != 2 {
		t.Errorf("got %v", err)
	}
}
