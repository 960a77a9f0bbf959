package secrets

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
)

// console records what a Reader tells the user. runs counts the runs of sops and of commands.
type console struct {
	warnings []string
	masked   []string // sorted
	runs     int
}

func (c *console) Warn(text string) { c.warnings = append(c.warnings, text) }

func (c *console) Mask(values ...string) {
	c.masked = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.masked, values))))
}

func (c *console) Masked(text string) string {
	for _, value := range c.masked {
		text = strings.ReplaceAll(text, value, "***")
	}
	return text
}

func (c *console) Pause() func() {
	c.runs++
	return func() {}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// useKey makes a key, and has sops use only that one.
func useKey(t *testing.T) sopstest.Key {
	key := sopstest.NewKey(t)
	t.Setenv("SOPS_AGE_KEY_FILE", key.File)
	return key
}

type keys = map[string]config.SecretKey

// appWith returns an app whose one Secret is called db.
func appWith(secret config.Secret) (App, *console) {
	c := &console{}
	return NewReader(c).For(&config.Config{Name: "shop", Secrets: map[string]config.Secret{"db": secret}}), c
}

func valuesOf(t *testing.T, secret config.Secret) (map[string]string, error) {
	app, _ := appWith(secret)
	return app.Values(t.Context(), "db", true)
}

func TestValues(t *testing.T) {
	file := write(t, t.TempDir()+"/.env", "\ufeffexport A='hunter2 # x'\r\nB=b\r\nBLANK=\r\n")
	t.Setenv("A", "ignored")
	t.Setenv("C", "c")
	equal(t, must(valuesOf(t, config.Secret{EnvFile: file})), map[string]string{"A": "hunter2 # x", "B": "b", "BLANK": ""})
	some := keys{"X": {From: "A"}, "C": {From: "C"}, "D": {Value: "d"}, "E": {Command: "echo $SHIPIT_APP"}}
	equal(t, must(valuesOf(t, config.Secret{EnvFile: file, Keys: some})), map[string]string{"X": "hunter2 # x", "C": "c", "D": "d", "E": "shop"})
}

func TestOnlyTheKeysInUseAreWarnedOf(t *testing.T) {
	file := write(t, t.TempDir()+"/.env", "A=$(cat hunter2)\nB=${hunter2}\n")
	app, c := appWith(config.Secret{EnvFile: file, Keys: keys{"X": {From: "B"}}})
	app.WarnOfLiterals(t.Context())
	if len(c.warnings) != 1 || !strings.Contains(c.warnings[0], ".env:2: B ") || strings.Contains(c.warnings[0], "hunter2") {
		t.Errorf("got %q", c.warnings)
	}
}

func TestEncryptedEnvFiles(t *testing.T) {
	key := useKey(t)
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
		app, c := appWith(config.Secret{EnvFile: write(t, t.TempDir()+"/secrets", key.Encrypt(test.format, test.plain))})
		equal(t, must(app.Values(t.Context(), "db", true)), map[string]string{"A": "one#1", "B": "two\nlines", "C": "5432"})
		app.WarnOfLiterals(t.Context())
		equal(t, len(c.warnings), test.warnings)
	}
}

func TestTheEnvironmentDoesNotStandInForAnEncryptedValue(t *testing.T) {
	file := write(t, t.TempDir()+"/secrets.env", sopstest.NewKey(t).Encrypt("dotenv", "A=hunter2\n"))
	useKey(t)
	t.Setenv("A", "stale")
	t.Setenv("B", "b")
	_, err := valuesOf(t, config.Secret{EnvFile: file, Keys: keys{"A": {From: "A"}, "B": {From: "B"}}})
	missing, ok := errors.AsType[*MissingKeysError](err)
	if !ok || !missing.SourcesAbsent || missing.noKey == nil {
		t.Fatalf("got %v", err)
	}
	equal(t, missing.found, map[string]string{"B": "b"})
}

func TestOnlyASingleLineLosesItsEnd(t *testing.T) {
	for value, want := range map[string]string{"a\n": "a", "a \r\n": "a ", "a\nb\n": "a\nb\n", "\xff\n": "\xff\n", "\x00\n": "\x00\n", "a": "a"} {
		equal(t, trimLineEnd(value), want)
	}
}

func TestMissingKeys(t *testing.T) {
	dir := t.TempDir()
	file := write(t, dir+"/.env", "A=hunter2\nB=\nc=hunter2\n")
	t.Setenv("EMPTY", "")
	listed := keys{"A": {From: "A"}, "B": {From: "B"}, "C": {From: "C"}}
	for _, test := range []struct {
		secret  config.Secret
		missing []string
		absent  bool
		want    string
	}{
		{config.Secret{EnvFile: file, Keys: listed}, []string{"B", "C"}, false, "B (it is empty), C (the file has c, in another letter case)"},
		{config.Secret{EnvFile: dir + "/none", Keys: listed}, []string{"A", "B", "C"}, true, "does not exist"},
		{config.Secret{EnvFile: dir + "/none"}, nil, true, "does not exist"},
		{config.Secret{EnvFile: write(t, dir+"/empty", "")}, nil, false, "sets no variable"},
		{config.Secret{Keys: listed}, []string{"A", "B", "C"}, true, "in the environment"},
		{config.Secret{Keys: keys{"A": {From: "EMPTY"}}}, []string{"A"}, false, "A from EMPTY (it is empty)"},
	} {
		_, err := valuesOf(t, test.secret)
		missing, ok := errors.AsType[*MissingKeysError](err)
		if !ok || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("got %v, want %q", err, test.want)
		}
		equal(t, missing.Keys, test.missing)
		equal(t, missing.SourcesAbsent, test.absent)
	}
	_, err := valuesOf(t, config.Secret{EnvFile: write(t, file, "A=1\nhunter2\n")})
	if invalid, ok := errors.AsType[*config.Error](err); !ok || invalid.File != file || invalid.Line != 2 {
		t.Errorf("got %v", err)
	}
}

func TestEachVersionIsDecryptedOnceAndEachCommandRunsOnce(t *testing.T) {
	key, file := useKey(t), filepath.Join(t.TempDir(), "token")
	app, c := appWith(config.Secret{Keys: keys{"A": {File: file}, "B": {Command: "echo from-command"}}})
	for _, value := range []string{"hunter2", "swordfish"} {
		content := key.Encrypt("binary", value)
		if _, _, err := app.WithoutPrompts().Decrypt(t.Context(), file, []byte(content)); !Unavailable(err) {
			t.Errorf("without prompts: got %v", err)
		}
		write(t, file, content)
		for range 2 {
			equal(t, must(app.Values(t.Context(), "db", true))["A"], value)
		}
	}
	equal(t, c.runs, 3)
	equal(t, app.Redact("hunter2 or swordfish"), "*** or ***")
	app.MaskLocal(t.Context(), nil)
	equal(t, c.masked, []string{"from-command", "hunter2", "swordfish"})
}

func TestAPreviewNeedsNoKeyAndNoProgram(t *testing.T) {
	content := []byte(sopstest.NewKey(t).Encrypt("yaml", "password: hunter2\nport: 5432\n"))
	useKey(t)
	for _, says := range []string{"no key for values.yaml", "needs the sops program"} {
		c := &console{}
		reader := NewReader(c)
		if _, _, err := reader.Decrypt(t.Context(), "values.yaml", content); !Unavailable(err) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
		got, _, err := reader.Preview().Decrypt(t.Context(), "values.yaml", content)
		if err != nil || !strings.HasSuffix(string(got), "\nport: 0\n") || len(c.warnings) != 1 {
			t.Errorf("got %q, %v and %q", got, err, c.warnings)
		}
		t.Setenv("PATH", t.TempDir())
	}
}
